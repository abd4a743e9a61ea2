"""Request latency with a thousand and a million stored jobs, and with 500 open long-polls.

usage: python -m benchmarks.scale [--jobs 1000000]
"""

import argparse
import asyncio
import time
from statistics import median
from uuid import UUID, uuid4

from benchmarks.common import measure_repeatedly, print_timings, start_local_service
from clonespot.results import Models, Stage
from clonespot.store import comparison, erasure, keys, lifecycle, reposts
from tests.support.images import CLEAN_PNG
from tests.support.jobs import claim_next, complete_chunk, enqueue_job
from tests.support.stack import (
    FAKE_MODELS,
    build_auth_headers,
    make_unique,
    open_long_poll,
    suspend_component,
)

INSERT_JOBS = """
WITH inserted AS (
    INSERT INTO jobs (id, owner, status, kind, priority, thorough, sha256, reference, width, height,
        verdict, score, screen_score, frame, created_at, finished_at, finished_by, media, decision,
        decided_at)
    SELECT gen_random_uuid(), CASE WHEN n <= 100 THEN 'small' ELSE 'owner ' || n % 10 END,
        'done', 'image', 'normal', false,
        encode(sha256(n::text::bytea), 'hex'), n, 1, 1,
        CASE WHEN n % 19 = 0 THEN 'forged' ELSE 'clean' END,
        CASE WHEN n % 19 = 0 THEN 0.5 + random() / 2 ELSE 0 END, 0.5, 0,
        now() - make_interval(secs => 10000000 - n), now() - make_interval(secs => 9999999 - n), 1,
        CASE WHEN n % 19 = 0 THEN 'flagged' ELSE 'clean' END,
        CASE WHEN n % 19 = 0 AND n % 100 > 2 THEN (ARRAY['confirmed', 'dismissed'])[n % 2 + 1] END,
        CASE WHEN n % 19 = 0 AND n % 100 > 2 THEN now() - make_interval(secs => 9999998 - n) END
    FROM generate_series(:first, :last) AS n RETURNING *)
INSERT INTO frames (job_id, index, independent, width, height, verdict, score, screen_score,
    localized)
SELECT id, 0, true, 1, 1, verdict, score, screen_score, false FROM inserted"""
INSERT_BACKLOG = """
INSERT INTO work (job_id, stage, owner, lane, virtual_time)
SELECT id, 'screen', 'owner 1', 'normal', row_number() OVER () FROM jobs
WHERE status = 'done' LIMIT 9000"""
LIST_QUERIES = (
    *("", "verdict=forged", "status=failed", "min_score=0.9", "reference=501", f"sha256={0:064}"),
    *("decision=dismissed", "decision=none&verdict=forged", "created_before=2001-01-01"),
    *("order=score", "order=score&verdict=clean", "order=score&status=failed"),
    *("order=score&decision=none&verdict=forged", "order=score&decision=dismissed"),
    *("kind=video", "order=score&kind=video", "order=score&created_before=2001-01-01"),
    *("owner=small", "owner=small&order=score", "owner=small&verdict=forged"),
    *("order=score&decision=none&verdict=forged&duplicate_of=none", f"duplicate_of={UUID(int=0)}"),
)
SCOPE = ("owner 1", "owner 2", "small")


def measure_transitions(up):
    """Time the store's calls for reposts, legal holds and retention."""

    def run_in_transaction(function, *args):
        with up.engine.begin() as db:
            return function(db, *args)

    def resolve_next_repost():
        claim = run_in_transaction(claim_next)
        action = run_in_transaction(reposts.resolve_repost, claim, Models(screen="benchmark"))
        assert action is reposts.RepostAction.REUSED

    sha256, models = uuid4().hex, Models(screen="benchmark")
    with up.engine.begin() as db:
        job_ids = [enqueue_job(db, "owner 1", sha256=sha256)]
        complete_chunk(db, claim_next(db), models=models)
        job_ids += [enqueue_job(db, "owner 1", sha256=sha256) for _ in range(20)]
    print_timings("  claim and reuse a repost", measure_repeatedly(20, resolve_next_repost))
    hold_url = f"/v1/jobs/{job_ids[0]}/hold"
    for name, request in (("set", up.http.put), ("lift", up.http.delete)):
        times = measure_repeatedly(5, lambda send=request: send(hold_url).raise_for_status())
        print_timings(f"  {name} a legal hold", times)
    times = measure_repeatedly(10, run_in_transaction, erasure.expire_media, "clean", 365)
    print_timings("  retention pass", times)
    times = measure_repeatedly(5, run_in_transaction, comparison.select_jobs, 20, 50)
    print_timings("  select jobs for `compare`", times)
    times = measure_repeatedly(
        20, lambda: up.http.delete(f"/v1/jobs/{job_ids.pop(0)}").raise_for_status()
    )
    print_timings("  erase a job that has duplicates", times)


def submit_unique_job(up, headers=None):
    return up.submit_job(make_unique(CLEAN_PNG), headers)


def measure_requests(up, owner, scoped_moderator):
    job = up.submit_job(CLEAN_PNG, owner)

    def get(url, headers=owner):
        up.http.get(url, headers=headers).raise_for_status()

    def claim_work():
        with up.engine.begin() as db:
            assert lifecycle.claim_next(db, Stage.SCREEN, "benchmark", 3600)

    print_timings("  submit", measure_repeatedly(50, submit_unique_job, up, owner))
    print_timings("  claim", measure_repeatedly(50, claim_work))
    print_timings("  poll", measure_repeatedly(50, get, f"/v1/jobs/{job['id']}"))
    medians = {
        f"{key_name}: {query}": median(measure_repeatedly(3, get, f"/v1/jobs?{query}", headers))
        for query in LIST_QUERIES
        for key_name, headers in (
            ("one owner", owner),
            ("scoped", scoped_moderator),
            ("moderator", None),
        )
    }
    print_timings("  lists, each by its median", list(medians.values()))
    for name in sorted(medians, key=medians.get)[-6:]:
        print_timings(f"    {name}", [medians[name]])
    print_timings("  metrics", measure_repeatedly(5, get, "/metrics"))
    print_timings("  readiness", measure_repeatedly(5, get, "/readyz"))
    up.execute_sql("DELETE FROM work")
    measure_transitions(up)


async def measure_with_long_polls(up):
    job = up.submit_job(CLEAN_PNG)
    print_timings("submit, idle", measure_repeatedly(100, submit_unique_job, up))
    polls = [await open_long_poll(up, job) for _ in range(500)]
    time.sleep(2)
    print_timings("submit, beside 500 long-polls", measure_repeatedly(100, submit_unique_job, up))
    for _, writer in polls:
        writer.close()
    up.execute_sql("TRUNCATE jobs CASCADE")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    job_count = parser.parse_args().jobs
    with start_local_service(FAKE_MODELS) as service, suspend_component(service, "worker"):
        asyncio.run(measure_with_long_polls(service))
        key = build_auth_headers(service.create_key("owner 1"))
        with service.engine.begin() as db:
            scoped_key = build_auth_headers(keys.create_key(db, "m", keys.Role.MODERATE, SCOPE))
        for first, last in ((1, 1000), (1001, job_count)):
            service.execute_sql(INSERT_JOBS, first=first, last=last)
            service.execute_sql("ANALYZE; CHECKPOINT")  # as autovacuum and the checkpointer would
            print(f"{last:,} jobs stored")
            measure_requests(service, key, scoped_key)
        service.execute_sql(INSERT_BACKLOG)
        print("and 9,000 of the owner's waiting")
        measure_requests(service, key, scoped_key)
