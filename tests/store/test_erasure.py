from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import text

from clonespot.store import erasure
from tests.support.jobs import claim_next, complete_chunk, enqueue_job
from tests.support.stack import wait_until


def test_retention_skips_job_until_its_legal_hold_is_lifted(engine):
    with engine.begin() as db:
        held_id, other_id = enqueue_job(db), enqueue_job(db)
        for _ in range(2):
            complete_chunk(db, claim_next(db))
        assert not erasure.set_legal_hold(db, held_id, ("other owner",), True)
        assert erasure.set_legal_hold(db, held_id, None, True)
    with engine.begin() as db:
        erasure.expire_media(db, "clean", 0)
        assert erasure.claim_due_erasures(db) == [other_id]
        erasure.set_legal_hold(db, held_id, None, False)
        erasure.expire_media(db, "clean", 0)
        assert erasure.claim_due_erasures(db) == [held_id]


def test_erasure_includes_recheck_that_commits_concurrently(engine):
    def erase_job():
        with engine.begin() as db:
            return erasure.erase_job(db, job_id, None)

    with engine.begin() as db:
        job_id = enqueue_job(db)
    with ThreadPoolExecutor() as pool, engine.connect() as db:
        recheck_id = enqueue_job(db, recheck_of=job_id)
        erased_ids = pool.submit(erase_job)
        wait_until(lambda: db.scalar(text("SELECT count(*) FROM pg_locks WHERE NOT granted")))
        db.commit()
        assert set(erased_ids.result()) == {job_id, recheck_id}
