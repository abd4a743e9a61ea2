"""Fault injection: an accepted job completes exactly once, whichever process fails."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from redis import Redis

from tests.conftest import LEASE_SECONDS
from tests.support import images
from tests.support.images import FORGED_PNG
from tests.support.outages import fail_over
from tests.support.stack import (
    is_alive,
    kill_component,
    list_process_tree,
    make_unique,
    submit_with_retries,
    suspend_component,
    suspend_processes,
    wait_until,
)


def assert_completed_once(service, *jobs):
    for job in jobs:
        finished = service.wait_for_job(job)
        assert finished["verdict"] == "forged", finished["error"]
        assert [clone["target"]["box"] for clone in finished["clones"]] == [images.TARGET_BOX]
        counts = service.execute_sql(
            "SELECT (SELECT count(*) FROM frames WHERE job_id = :id),"
            "       (SELECT count(*) FROM work WHERE job_id = :id)",
            id=job["id"],
        )
        assert counts == [(1, 0)]


def assert_retryable_503(response, code):
    assert (response.status_code, response.json()["code"]) == (503, code)
    assert int(response.headers["Retry-After"]) > 0


def test_job_is_retried_after_its_child_process_is_killed(up, barrier):
    job, child = barrier.submit_blocked_job(up)
    child.kill()
    assert barrier.wait_for_blocked_process() != child
    barrier.release()
    assert_completed_once(up, job)


def test_killed_worker_is_restarted_and_its_job_is_retried(up, barrier):
    job, child = barrier.submit_blocked_job(up)
    worker = up.get_process("worker")
    worker.kill()
    assert barrier.wait_for_blocked_process().parent() == up.get_process("worker") != worker
    assert not is_alive(child)
    barrier.release()
    assert_completed_once(up, job)


def test_heartbeat_renews_the_lease_of_a_long_job(up, barrier):
    job, child = barrier.submit_blocked_job(up)
    time.sleep(LEASE_SECONDS * 2)
    barrier.release()
    assert up.wait_for_job(job)["models"]["screen"].endswith(f"@{child.pid}")


def test_outcome_is_discarded_after_the_lease_expires(up, barrier):
    job, child = barrier.submit_blocked_job(up)
    with suspend_processes([child]):
        successor = barrier.wait_for_blocked_process()
        barrier.release()
        result = up.wait_for_job(job)
    log = up.data_directory / "logs" / "worker.log"
    wait_until(lambda: re.search(f"the outcome was discarded.*{job['id']}", log.read_text()))
    assert result["models"]["screen"].endswith(f"@{successor.pid}")
    assert up.wait_for_job(job) == result
    assert_completed_once(up, job)


def test_suspended_workers_job_moves_to_another_worker(cluster, barrier):
    cluster.start_api()
    suspended_worker = cluster.start("worker")
    job, _ = barrier.submit_blocked_job(cluster)
    with suspend_processes(list_process_tree(suspended_worker)):
        other = cluster.start("worker")
        assert barrier.wait_for_blocked_process().ppid() == other.pid
        barrier.release()
        result = cluster.wait_for_job(job)
    wait_until(lambda: "the outcome was discarded" in cluster.read_log("worker"))
    assert cluster.wait_for_job(job) == result
    assert_completed_once(cluster, job)


@pytest.mark.parametrize("outage", [kill_component, suspend_component])
def test_jobs_complete_during_an_api_outage(up, barrier, outage):
    job, _ = barrier.submit_blocked_job(up)
    with outage(up, "api"):
        barrier.release()
        wait_until(
            lambda: up.execute_sql("SELECT verdict FROM jobs WHERE id = :id", id=job["id"])[0][0]
        )
    assert_completed_once(up, job)


@pytest.mark.parametrize("outage", [kill_component, suspend_component])
def test_jobs_are_accepted_during_a_redis_outage_and_complete_after_it(up, barrier, outage):
    running, _ = barrier.submit_blocked_job(up)
    with outage(up, "redis"):
        accepted = [up.submit_job(make_unique(FORGED_PNG)) for _ in range(3)]
        barrier.release()
        assert up.http.get("/readyz").is_success
        time.sleep(LEASE_SECONDS)
    assert_completed_once(up, running, *accepted)


def test_jobs_complete_after_redis_is_flushed(up):
    with Redis.from_url(up.env["CLONESPOT_REDIS_URL"]) as redis, suspend_component(up, "worker"):
        jobs = [up.submit_job(make_unique(FORGED_PNG)) for _ in range(5)]
        wait_until(lambda: redis.llen("screen"))
        redis.flushall()
    assert_completed_once(up, *jobs)


@pytest.mark.parametrize("outage", [kill_component, suspend_component])
def test_postgres_outage_returns_503_and_counts_no_retry(up, barrier, outage):
    job, _ = barrier.submit_blocked_job(up)
    with outage(up, "postgres"):
        with ThreadPoolExecutor(20) as pool:  # more than the API has connections
            responses = list(pool.map(up.post_job, [FORGED_PNG] * 20))
        for response in (*responses, up.http.get(f"/v1/jobs/{job['id']}"), up.http.get("/readyz")):
            assert_retryable_503(response, "database_unavailable")
        assert up.http.get("/healthz").is_success
        time.sleep(LEASE_SECONDS)
    barrier.wait_for_blocked_process()
    assert up.execute_sql(
        "SELECT crashes, lease_expirations FROM work WHERE job_id = :id", id=job["id"]
    ) == [(0, 0)]
    barrier.release()
    assert_completed_once(up, job, up.submit_job(make_unique(FORGED_PNG)))


def test_postgres_recovers_after_its_main_process_is_killed(up, barrier):
    job, _ = barrier.submit_blocked_job(up)
    up.get_process("postgres").kill()
    barrier.release()
    assert_completed_once(up, job)


@pytest.mark.parametrize("padding", [0, 2**21], ids=["small", "spooled to disk"])
def test_full_disk_returns_503_and_loses_no_job(up, barrier, padding):
    running, _ = barrier.submit_blocked_job(up)
    api, stored = up.get_process("api"), set(up.data_directory.glob("media/*/*"))
    limits = api.rlimit(psutil.RLIMIT_FSIZE)
    api.rlimit(psutil.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        assert_retryable_503(up.post_job(FORGED_PNG + bytes(padding)), "storage_unavailable")
        barrier.release()
        assert_completed_once(up, running)
    finally:
        api.rlimit(psutil.RLIMIT_FSIZE, limits)
    assert set(up.data_directory.glob("media/*/*")) == stored
    assert_completed_once(up, up.submit_job(FORGED_PNG + bytes(padding)))


def test_unavailable_storage_defers_jobs_but_a_missing_file_fails(cluster):
    cluster.start_api()
    job, lost = (
        cluster.submit_job(make_unique(FORGED_PNG)),
        cluster.submit_job(make_unique(FORGED_PNG)),
    )
    media = cluster.directory / "media"
    next(media.glob(f"*/{lost['id']}/*")).unlink()
    unmounted = media.rename(cluster.directory / "unmounted")
    cluster.start("worker")
    wait_until(lambda: cluster.read_log("worker").count("is unavailable") >= 4)
    assert_retryable_503(cluster.post_job(FORGED_PNG), "storage_unavailable")
    assert cluster.execute_sql("SELECT crashes, lease_expirations FROM work") == [(0, 0)] * 2
    unmounted.rename(media)
    assert_completed_once(cluster, job)
    assert cluster.wait_for_job(lost)["error"]["code"] == "media_missing"


def test_image_that_crashes_or_hangs_the_model_fails_only_its_job(cluster):
    cluster.start_api()
    healthy_jobs, poison_jobs = [], {}
    for fault in ("die", "raise", "hang"):
        healthy_jobs.append(cluster.submit_job(make_unique(FORGED_PNG)))
        poison_jobs[fault] = cluster.submit_job(images.make_fault_png(fault))
    healthy_jobs.append(cluster.submit_job(make_unique(FORGED_PNG)))
    cluster.start("worker", deadline_seconds=1, lease_seconds=5)

    finished = {fault: cluster.wait_for_job(job) for fault, job in poison_jobs.items()}
    assert {(job["status"], job["verdict"]) for job in finished.values()} == {("failed", None)}
    codes = [job["error"]["code"] for job in finished.values()]
    assert codes == ["crashed", "crashed", "timed_out"]
    assert "SIGKILL" in finished["die"]["error"]["message"]
    assert "the model broke" in finished["raise"]["error"]["message"]
    assert_completed_once(cluster, *healthy_jobs, cluster.submit_job(make_unique(FORGED_PNG)))


def test_sigterm_finishes_the_current_job_and_claims_no_more(cluster, barrier):
    cluster.start_api()
    worker = cluster.start("worker", concurrency=1)
    job, _ = barrier.submit_blocked_job(cluster)
    later = cluster.submit_job(make_unique(FORGED_PNG))
    worker.terminate()
    wait_until(lambda: "stopping" in cluster.read_log("worker"))
    barrier.release()
    assert worker.wait(60) == 0
    remaining = dict(
        cluster.execute_sql("SELECT job_id::text, stage FROM work WHERE lease IS NULL")
    )
    assert remaining == {job["id"]: "localize", later["id"]: "screen"}


def test_sigterm_releases_the_lease_of_a_long_job(cluster, barrier):
    cluster.start_api()
    worker = cluster.start("worker", concurrency=1)
    barrier.submit_blocked_job(cluster)
    worker.terminate()
    assert worker.wait(60) == 0
    rows = cluster.execute_sql("SELECT lease, crashes, lease_expirations FROM work")
    assert rows == [(None, 0, 0)]


def test_jobs_wait_without_a_counted_retry_while_results_cannot_be_written(cluster):
    cluster.execute_sql("""
        CREATE SEQUENCE failed_writes;
        CREATE FUNCTION raise_disk_full() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM nextval(''failed_writes''); RAISE disk_full; END';
        CREATE TRIGGER disk_full BEFORE INSERT ON frames EXECUTE FUNCTION raise_disk_full()""")
    cluster.start_api()
    job = cluster.submit_job(make_unique(FORGED_PNG))
    cluster.start("worker", concurrency=1, lease_seconds=3600)  # only a release frees the job
    wait_until(lambda: cluster.execute_sql("SELECT FROM failed_writes WHERE last_value > 1"))
    assert cluster.execute_sql("SELECT crashes, lease_expirations FROM work") == [(0, 0)]
    cluster.execute_sql("DROP TRIGGER disk_full ON frames")
    assert_completed_once(cluster, job)


def test_workers_recover_after_reconnecting_to_a_standby(up, barrier):
    job, _ = barrier.submit_blocked_job(up)
    with fail_over(up):
        barrier.release()
        time.sleep(LEASE_SECONDS)
    assert_completed_once(up, job, submit_with_retries(up, make_unique(FORGED_PNG), job["id"]))
