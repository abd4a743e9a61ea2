"""Workers whose models process batches, as on a GPU."""

import json

import pytest

from tests.support import images
from tests.support.images import CLEAN_PNG, FORGED_PNG
from tests.support.stack import FAKE_BATCH_MODELS, make_unique, run_clonespot, wait_until


@pytest.fixture
def cluster(cluster, barrier):
    cluster.env |= FAKE_BATCH_MODELS
    cluster.start_api()
    return cluster


def test_out_of_memory_halves_the_batch_and_preserves_results(cluster, barrier, http_server):
    contents = [FORGED_PNG, CLEAN_PNG, CLEAN_PNG, FORGED_PNG[:-200]] * 10
    jobs = [cluster.submit_job(make_unique(content)) for content in contents]
    frames_job = cluster.post_frames({1000 * second: FORGED_PNG for second in range(10)}).json()
    webhook_job = cluster.submit_job(
        make_unique(FORGED_PNG), webhook_url=f"{http_server.origin}/allowed/hook"
    )
    cluster.env["TEST_MAX_BATCH_SIZE"] = "3"
    cluster.start("worker", concurrency=1)

    assert [cluster.wait_for_job(job)["verdict"] for job in jobs] == [
        "forged",
        "clean",
        "clean",
        None,
    ] * 10
    assert (
        cluster.wait_for_job(frames_job)["verdict"] == "forged"
        and len(cluster.list_frames(frames_job)) == 10
    )
    assert len(cluster.wait_for_job(webhook_job)["webhooks"]) == 1
    sizes = barrier.read_batch_sizes()
    assert max(sizes) > 3 and {2, 3} & set(sizes)
    assert "out of memory" in cluster.read_log("worker")
    query = (
        "SELECT event, sum(count) FROM counters WHERE event IN ('completion', 'retry') GROUP BY 1"
    )
    assert cluster.execute_sql(query) == [("completion", 42)]


def test_full_device_defers_jobs_without_counting_a_retry(cluster):
    jobs = [cluster.submit_job(make_unique(FORGED_PNG)) for _ in range(3)]
    cluster.env["TEST_MAX_BATCH_SIZE"] = "0"
    cluster.start("worker", concurrency=1)
    wait_until(lambda: cluster.read_log("worker").count("insufficient resources") > 3)
    assert cluster.execute_sql("SELECT crashes, lease_expirations FROM work") == [(0, 0)] * 3

    del cluster.env["TEST_MAX_BATCH_SIZE"]
    cluster.start("worker", concurrency=1)
    assert {cluster.wait_for_job(job)["verdict"] for job in jobs} == {"forged"}


def test_crashing_image_fails_without_failing_its_batch(cluster):
    healthy_jobs, poison_jobs = [], []
    for fault in ("raise", "die"):
        healthy_jobs += [cluster.submit_job(make_unique(FORGED_PNG)) for _ in range(4)]
        poison_jobs.append(cluster.submit_job(images.make_fault_png(fault)))
    cluster.start("worker", concurrency=1, lease_seconds=5)

    assert [cluster.wait_for_job(job)["error"]["code"] for job in poison_jobs] == ["crashed"] * 2
    assert {cluster.wait_for_job(job)["verdict"] for job in healthy_jobs} == {"forged"}


def test_sigterm_releases_all_leases_of_a_blocked_batch(cluster, barrier):
    for _ in range(5):
        cluster.submit_job(make_unique(images.make_fault_png("hold")))
    worker = cluster.start("worker", concurrency=1)
    barrier.wait_for_blocked_process()
    wait_until(lambda: len(cluster.execute_sql("SELECT FROM work WHERE lease IS NOT NULL")) == 5)
    worker.terminate()  # the batch stays blocked for several lease periods

    assert worker.wait(60) == 0
    assert (
        cluster.execute_sql("SELECT lease, crashes, lease_expirations FROM work")
        == [(None, 0, 0)] * 5
    )


def test_check_preserves_order_and_isolates_an_exception(fake_env, barrier, tmp_path):
    contents = [FORGED_PNG, CLEAN_PNG, images.make_fault_png("raise"), CLEAN_PNG] * 6
    for index, content in enumerate(contents):
        (tmp_path / f"{index:02}.png").write_bytes(content)

    process = run_clonespot("check", tmp_path, "--json", env=fake_env | FAKE_BATCH_MODELS)

    verdicts = [json.loads(line)["verdict"] for line in process.stdout.splitlines()]
    assert verdicts == ["forged", "clean", None, "clean"] * 6
    assert max(barrier.read_batch_sizes()) > 1
