import asyncio
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import psutil

from clonespot.api.executors import DATABASE_THREADS
from tests.support.images import CLEAN_PNG, FORGED_PNG
from tests.support.stack import (
    build_auth_headers,
    make_unique,
    open_long_poll,
    read_long_poll,
    run_clonespot,
    wait_until,
)


def get_completion_order(service):
    wait_until(lambda: not service.execute_sql("SELECT FROM work"))
    return [
        row[0] for row in service.execute_sql("SELECT reference FROM jobs ORDER BY finished_at")
    ]


def test_stages_run_on_separate_workers_and_only_suspects_reach_the_localizer(cluster):
    cluster.start_api()
    screen_worker = cluster.start("worker", "--queues", "screen", concurrency=1, localizer="unused")
    suspect, cleared = cluster.submit_job(FORGED_PNG), cluster.submit_job(CLEAN_PNG)
    assert cluster.wait_for_job(cleared)["localized"] is False
    assert cluster.http.get(f"/v1/jobs/{suspect['id']}").json()["status"] == "localizing"

    localize_worker = cluster.start(
        "worker", "--queues", "localize", concurrency=1, screen="unused"
    )
    labels = cluster.wait_for_job(suspect)["models"].values()
    parents = [psutil.Process(int(label.partition("@")[2])).ppid() for label in labels]
    assert parents == [screen_worker.pid, localize_worker.pid]


def test_scheduling_is_fair_across_owners_and_does_not_starve_bulk(cluster):
    cluster.start_api()
    flooding_owner, other = (
        build_auth_headers(cluster.create_key()),
        build_auth_headers(cluster.create_key()),
    )
    for _ in range(20):
        cluster.submit_job(
            make_unique(CLEAN_PNG), flooding_owner, priority="bulk", reference="bulk"
        )
    for _ in range(30):
        cluster.submit_job(make_unique(CLEAN_PNG), flooding_owner, reference="flood")
    for _ in range(2):
        cluster.submit_job(make_unique(CLEAN_PNG), other, reference="other")
    cluster.start("worker", concurrency=1)
    order = get_completion_order(cluster)
    assert order[:5].count("other") == 2
    assert [index for index, name in enumerate(order[:35]) if name == "bulk"] == [9, 19, 29]


def test_concurrent_requests_with_one_idempotency_key_create_one_job(up):
    headers = build_auth_headers(up.create_key()) | {"Idempotency-Key": "once"}
    stored = len(list(up.data_directory.glob("media/*/*")))
    with ThreadPoolExecutor(16) as pool:
        jobs = list(pool.map(lambda _: up.submit_job(FORGED_PNG, headers), range(16)))
    assert len({job["id"] for job in jobs}) == 1
    assert len(list(up.data_directory.glob("media/*/*"))) == stored + 1
    finished = up.wait_for_job(jobs[0])
    assert up.submit_job(FORGED_PNG, headers) == finished


def test_idempotency_key_is_scoped_to_owner_and_content(up):
    owner, key_header = uuid.uuid4().hex, {"Idempotency-Key": "once"}
    headers = build_auth_headers(up.create_key(owner)) | key_header
    job = up.submit_job(FORGED_PNG, headers, metadata='{"a": 1, "b": 2}')
    with_new_key = up.submit_job(
        FORGED_PNG, build_auth_headers(up.create_key(owner)) | key_header, metadata='{"b":2,"a":1}'
    )
    assert with_new_key["id"] == job["id"]
    assert (
        up.submit_job(FORGED_PNG, build_auth_headers(up.create_key()) | key_header)["id"]
        != job["id"]
    )
    for other in (
        up.post_job(CLEAN_PNG, headers, metadata='{"a": 1, "b": 2}'),
        up.post_job(FORGED_PNG, headers),
    ):
        assert (other.status_code, other.json()["code"]) == (409, "idempotency_conflict")


def test_full_backlog_returns_429_per_owner_and_priority(cluster):
    cluster.start_api(max_backlog=2)
    first = cluster.submit_job(CLEAN_PNG, {"Idempotency-Key": "a"})
    cluster.submit_job(CLEAN_PNG)
    rejected = cluster.post_job(CLEAN_PNG)
    assert (rejected.status_code, rejected.json()["code"]) == (429, "backlog_full")
    assert int(rejected.headers["Retry-After"]) > 0
    assert cluster.submit_job(CLEAN_PNG, {"Idempotency-Key": "a"})["id"] == first["id"]
    cluster.submit_job(CLEAN_PNG, priority="bulk")
    cluster.submit_job(CLEAN_PNG, build_auth_headers(cluster.create_key()))
    assert (
        len(cluster.execute_sql("SELECT id FROM jobs"))
        == len(list(cluster.directory.glob("media/*/*")))
        == 4
    )


def test_rate_limit_returns_429_per_owner(cluster):
    cluster.start_api(rate_per_second=0.01, rate_burst=2)
    *accepted, rejected = (cluster.post_job(CLEAN_PNG) for _ in range(3))
    assert [response.status_code for response in accepted] == [202, 202]
    assert (rejected.status_code, rejected.json()["code"]) == (429, "rate_limited")
    assert 1 < int(rejected.headers["Retry-After"]) <= 100
    cluster.submit_job(CLEAN_PNG, build_auth_headers(cluster.create_key()))


def test_submit_command_retries_after_429(cluster, tmp_path):
    cluster.start_api(rate_per_second=2, rate_burst=1, max_backlog=2, log_level="DEBUG")
    cluster.start("worker", concurrency=1)
    (directory := tmp_path / "in").mkdir()
    for index in range(4):
        (directory / f"{index}.png").write_bytes(FORGED_PNG)
    done = run_clonespot("submit", directory, "--json", env=cluster.env)
    assert [json.loads(line)["verdict"] for line in done.stdout.splitlines()] == ["forged"] * 4
    assert '" 429' in (tmp_path / "api.log").read_text()
    assert len(cluster.execute_sql("SELECT id FROM jobs")) == 4


def test_default_limits_accept_a_burst_of_1000_jobs(cluster):
    cluster.start_api()
    with ThreadPoolExecutor(32) as pool:
        assert len({job["id"] for job in pool.map(cluster.submit_job, [CLEAN_PNG] * 1000)}) == 1000


def test_500_long_polls_share_threads_and_connections(cluster):
    api = cluster.start_api()
    job = cluster.submit_job(FORGED_PNG)

    async def poll():
        polls = [await open_long_poll(cluster, job) for _ in range(500)]
        await asyncio.to_thread(cluster.submit_job, CLEAN_PNG)
        sessions = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
        assert len(cluster.execute_sql(sessions)) < 2 * DATABASE_THREADS + 5
        assert api.num_threads() < 50
        cluster.start("worker", concurrency=1)
        return [await read_long_poll(*connection) for connection in polls]

    assert {response["verdict"] for response in asyncio.run(poll())} == {"forged"}
