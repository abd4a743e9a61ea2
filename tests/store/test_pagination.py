import random

import pytest

from clonespot.store.pagination import JobFilters, list_jobs
from tests.support.jobs import claim_next, complete_chunk, enqueue_job


@pytest.mark.parametrize("order", ["newest", "score"])
def test_concurrent_writes_cause_no_skipped_or_repeated_job(engine, order):
    def complete_next_job(db):
        complete_chunk(db, claim_next(db), score=rng.choice([0.1, 0.2, 0.3, 0.4]))

    rng = random.Random(0)
    with engine.begin() as db:
        initial_ids = [enqueue_job(db) for _ in range(60)]
        for _ in range(25):
            complete_next_job(db)
    listed_jobs, cursor = [], None
    with engine.connect() as slow_transaction:
        complete_next_job(slow_transaction)  # begins before the first page, commits after it
        while cursor or not listed_jobs:
            with engine.begin() as db:
                jobs, cursor = list_jobs(db, None, JobFilters(order=order), 7, cursor)
            listed_jobs += jobs
            slow_transaction.commit()
            with engine.begin() as db:
                for _ in range(3):
                    enqueue_job(db)
                    complete_next_job(db)
    ids = [job.id for job in listed_jobs]
    assert len(ids) == len(set(ids)) and set(initial_ids) <= set(ids)
    keys = [job.score if order == "score" else job.created_at for job in listed_jobs[:25]]
    assert keys == sorted(keys, reverse=True)
