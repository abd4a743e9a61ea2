import uuid
from datetime import UTC, datetime, timedelta

import pytest

from clonespot.store.comparison import select_jobs
from clonespot.store.tables import jobs


@pytest.fixture
def db(engine):
    with engine.connect() as connection:
        yield connection


def insert_job(db, decision=None, age_minutes=0, **columns):
    timestamp = datetime.now(UTC) - timedelta(minutes=age_minutes)
    values = {
        "id": uuid.uuid4(),
        "owner": "shop",
        "status": "done",
        "priority": "normal",
        "thorough": False,
        "sha256": uuid.uuid4().hex,
        "verdict": "forged" if decision else "clean",
        "media": "flagged" if decision else "clean",
        "decision": decision,
        "decided_at": timestamp if decision else None,
        "created_at": timestamp,
        "finished_at": timestamp,
    } | columns
    db.execute(jobs.insert().values(values))
    return values["id"]


def select_job_ids(db, max_cases=100, clean_count=100):
    return [job.id for job in select_jobs(db, max_cases, clean_count)]


def test_each_file_of_an_owner_is_selected_once(db):
    insert_job(db, "confirmed", age_minutes=9, sha256="a")
    rechecked_id = insert_job(db, "dismissed", age_minutes=5, sha256="a")
    insert_job(db, "dismissed", sha256="a", duplicate_of=rechecked_id)
    insert_job(db, sha256="a")  # a recheck that was clean
    other_owner_id = insert_job(db, sha256="a", owner="other")
    insert_job(db, sha256="b", media="deleted")
    assert select_job_ids(db) == [rechecked_id, other_owner_id]


def test_case_with_expired_media_uses_its_duplicate(db):
    root_id = insert_job(db, "confirmed", age_minutes=9, sha256="a", media="deleted")
    duplicate_id = insert_job(db, "confirmed", sha256="a", duplicate_of=root_id)
    expired_id = insert_job(db, "confirmed", age_minutes=20, media="deleted")
    selected = [(job.id, job.media_deleted) for job in select_jobs(db, 10, 10)]
    assert selected == [(duplicate_id, False), (expired_id, True)]


def test_limits_select_latest_cases_and_a_reproducible_clean_sample(db):
    confirmed_ids = [insert_job(db, "confirmed", age_minutes=age) for age in (1, 2, 3)]
    dismissed_id = insert_job(db, "dismissed", age_minutes=50)
    clean_ids = [insert_job(db, age_minutes=age) for age in range(130)]
    insert_job(
        db, status="failed", verdict=None, error_code="crashed", error_message="", age_minutes=200
    )

    selected_ids = select_job_ids(db, max_cases=2, clean_count=10)

    assert selected_ids[:3] == [*confirmed_ids[:2], dismissed_id]
    sample = set(selected_ids[3:])
    assert len(sample) == 10 and sample < set(clean_ids[:100]) and sample != set(clean_ids[:10])
    assert select_job_ids(db, max_cases=2, clean_count=10) == selected_ids
    assert set(select_job_ids(db, max_cases=0, clean_count=1000)) == set(clean_ids)
