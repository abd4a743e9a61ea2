from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from sqlalchemy import text

from clonespot.chunks import Chunk, ChunkResult, FrameResult
from clonespot.results import Clone, Decision, Models, Priority, Region, Repetition, Stage
from clonespot.store import erasure, frames, jobs, keys, lifecycle, reviews
from clonespot.store.reposts import RepostAction, resolve_repost
from clonespot.store.scheduling import Lane
from tests.support.jobs import FAILURE, claim_next, enqueue_job, expire_leases

MODELS = Models(screen="screen@1", localizer="localizer@1")
SOURCE, TARGET = Region(box=(0, 0, 2, 2), area=4), Region(box=(4, 4, 2, 2), area=4)
CLONE = Clone(
    source=SOURCE,
    target=TARGET,
    score=0.9,
    direction_confidence=0.8,
    rotation_degrees=0,
    scale=1,
    mirrored=False,
)
REPETITION = Repetition(category="panel", score=0.75, regions=[SOURCE, TARGET])
FRAME = FrameResult(
    *(0, None, None, True, 8, 8, 0.9, 0.7, True, [CLONE], b"mask"),
    repetitions=[REPETITION],
    analysis_scale=0.5,
)
PER_JOB_FIELDS = {"id", "duplicate_of", "created_at", "finished_at", "mask_url", "overlay_url"}


@pytest.fixture
def db(engine):
    with engine.connect() as connection:
        yield connection


def enqueue_copy(db, **fields):
    return enqueue_job(db, **{"sha256": "same"} | fields)


def complete(db, claim, models=MODELS):
    assert lifecycle.complete_chunks(db, [(claim, ChunkResult("image", [FRAME], 0.5, models))])


def run_next(db, models=MODELS):
    """Process one screen claim as a worker with both models does."""
    claim = claim_next(db)
    action = resolve_repost(db, claim, models) if claim.may_be_repost else RepostAction.ANALYZE
    if action is RepostAction.ANALYZE:
        complete(db, claim, models)
    return action


def run_copy(db, models=MODELS, **fields):
    job_id = enqueue_copy(db, **fields)
    run_next(db, models)
    return jobs.get_job(db, job_id, None)


def requeue_deferred(db):
    expire_leases(db)
    lifecycle.requeue_expired(db, count_expirations=False)


def test_duplicate_has_the_originals_result_decision_and_its_own_webhooks(db):
    original = run_copy(db)
    key = keys.authenticate(db, keys.create_key(db, "moderator", keys.Role.MODERATE))
    reviews.record_decision(db, original.id, key, Decision.DISMISSED, "tiles", None)
    original, duplicate = jobs.get_job(db, original.id, None), run_copy(db)

    assert (original.duplicate_of, duplicate.duplicate_of) == (None, original.id)
    assert duplicate.model_dump(exclude=PER_JOB_FIELDS) == original.model_dump(
        exclude=PER_JOB_FIELDS
    )
    assert (duplicate.clones, duplicate.review.note) == ([CLONE], "tiles")
    frame, mask = frames.get_frame(db, duplicate.id, 0)
    assert (frame.repetitions, frame.analysis_scale, mask) == ([REPETITION], 0.5, b"mask")
    query = text("SELECT frame, index, category, score, regions FROM moderation.repetitions")
    regions = REPETITION.model_dump(mode="json")["regions"]
    assert db.execute(query).all() == [(0, 0, "panel", 0.75, regions)] * 2

    with_webhook = run_copy(db, webhook_url="http://127.0.0.1/hook")
    assert [webhook.type for webhook in with_webhook.webhooks] == ["job.finished", "job.reviewed"]


def test_result_is_reused_only_for_same_owner_options_and_models(db):
    original = run_copy(db)
    for difference in (
        {"owner": "other"},
        {"sha256": "other"},
        {"thorough": True},
        {"threshold": 0.6},
        {"sample_fps": 2},
        {"timestamps": [0]},
        {"recheck_of": original.id},
        {"models": Models(screen="screen@2", localizer=MODELS.localizer)},
        {"models": Models(screen=MODELS.screen, localizer="localizer@2")},
    ):
        job = run_copy(db, **difference)
        assert (job.status, job.duplicate_of) == ("done", None), difference
    same_fields = {"threshold": 0.5, "priority": Priority.BULK, "reference": "other"}
    assert run_copy(db, **same_fields).duplicate_of == original.id


@pytest.mark.parametrize("localizer", ["localizer@1", "localizer@2"])
def test_workers_with_one_model_each_compare_both_labels(db, localizer):
    original, job_id = run_copy(db), enqueue_copy(db)
    action = resolve_repost(db, claim_next(db), Models(screen=MODELS.screen))
    assert action.next_stage is Stage.LOCALIZE
    action = resolve_repost(db, claim_next(db, Stage.LOCALIZE), Models(localizer=localizer))
    if localizer == MODELS.localizer:
        assert jobs.get_job(db, job_id, None).duplicate_of == original.id
    else:
        assert action.next_stage is Stage.SCREEN
        assert not claim_next(db).may_be_repost


@pytest.mark.parametrize("outcome", ["done", "failed", "erased"])
def test_repost_waits_for_the_running_job(db, outcome):
    first_id, claim = enqueue_copy(db), claim_next(db)
    enqueue_copy(db)
    assert run_next(db) is RepostAction.WAITING
    if outcome == "done":
        complete(db, claim)
    elif outcome == "failed":
        lifecycle.fail_job(db, claim, FAILURE)
    else:
        erasure.erase_job(db, first_id, None)
    requeue_deferred(db)
    assert run_next(db) is (RepostAction.REUSED if outcome == "done" else RepostAction.ANALYZE)


def test_normal_repost_promotes_the_bulk_job_that_it_waits_for(db):
    enqueue_copy(db, priority=Priority.BULK)
    lifecycle.advance_to_localizer(db, claim_next(db), Chunk())
    enqueue_copy(db)
    assert run_next(db) is RepostAction.WAITING
    assert claim_next(db, Stage.LOCALIZE).lane is Lane.NORMAL


def test_stale_claim_reuses_nothing(db):
    run_copy(db)
    job_id, claim = enqueue_copy(db), claim_next(db)
    requeue_deferred(db)
    assert resolve_repost(db, claim, MODELS) is RepostAction.LEASE_LOST
    assert jobs.get_job(db, job_id, None).verdict is None


def test_concurrent_reposts_are_analyzed_once(engine):
    def resolve(claim):
        with engine.begin() as db:
            return resolve_repost(db, claim, MODELS)

    with engine.begin() as db:
        for _ in range(12):
            enqueue_copy(db)
        claims = [claim_next(db, task_id=uuid4().hex) for _ in range(12)]
    with ThreadPoolExecutor(6) as pool:
        actions = list(pool.map(resolve, claims))
    assert (actions.count(RepostAction.ANALYZE), actions.count(RepostAction.WAITING)) == (1, 11)


def test_erasing_the_original_promotes_the_oldest_duplicate(db):
    created_jobs = []
    for _ in range(3):
        created_jobs.append(run_copy(db))
        db.commit()  # so that `created_at` differs
    original, oldest, newest = created_jobs
    assert erasure.erase_job(db, original.id, None) == [original.id]
    assert jobs.get_job(db, oldest.id, None) == oldest.model_copy(update={"duplicate_of": None})
    assert jobs.get_job(db, newest.id, None).duplicate_of == oldest.id
    assert run_copy(db).duplicate_of == oldest.id
