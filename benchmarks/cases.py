"""Latency of the review pages' queries with ten thousand and a million stored jobs.

usage: python -m benchmarks.cases

A tenth of the jobs are cases, and a quarter of those are undecided.
"""

from statistics import median

from benchmarks.common import measure_repeatedly, start_local_service
from clonespot.store import keys
from tests.support.review import ReviewSession
from tests.support.stack import FAKE_MODELS, suspend_component

INSERT_JOBS = """
INSERT INTO jobs (id, owner, status, kind, priority, thorough, reference, verdict, score,
    created_at, decision, decided_at)
SELECT gen_random_uuid(), 'owner-' || n % 7, 'done', 'image', 'normal', false,
    'listings/' || n || '/' || left(md5(n::text), 12) || '.jpg',
    CASE WHEN n % 10 = 0 THEN 'forged' ELSE 'clean' END,
    CASE WHEN n % 10 = 0 THEN 0.5 + random() / 2 ELSE 0 END, created_at,
    CASE WHEN n % 40 = 10 THEN 'dismissed' WHEN n % 40 IN (20, 30) THEN 'confirmed' END,
    CASE WHEN n % 40 IN (10, 20, 30) THEN created_at END
FROM generate_series(:first, :last) AS n,
    LATERAL (SELECT now() - make_interval(secs => 2000000 - n) AS created_at) AS timestamps"""
PATHS = (
    *("", "?decision=dismissed", "?decision=any", "?owner=owner-3", "?owner=nobody"),
    *("?kind=video", "?decision=confirmed&min_score=0.99"),
    *("?reference=ings/5000/", "?reference=listings", "?reference=absent", "?reference=0123abcd"),
    *("?reference=zz", "/next", "/next?reference=ings/4000/"),
)


def measure_milliseconds(session, path):
    def request_page():
        assert not session.get(f"/review{path}", follow_redirects=False).is_error

    return 1000 * median(measure_repeatedly(5, request_page))


def main():
    with start_local_service(FAKE_MODELS) as up, suspend_component(up, "worker"):
        with up.engine.begin() as db:
            scoped_key = keys.create_key(db, "scoped", keys.Role.MODERATE, ("owner-2", "owner-3"))
        sessions = [ReviewSession(up, key) for key in (up.env["CLONESPOT_API_KEY"], scoped_key)]
        for first, last in ((1, 10_000), (10_001, 1_000_000)):
            up.execute_sql(INSERT_JOBS, first=first, last=last)
            up.execute_sql("ANALYZE jobs")
            print(f"{last:,} jobs; median ms for an unscoped key, and for a scope of two owners")
            for path in PATHS:
                timings = (f"{measure_milliseconds(session, path):8.1f}" for session in sessions)
                print(f"  /review{path:<40}", *timings, flush=True)


if __name__ == "__main__":
    main()
