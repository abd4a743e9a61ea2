"""State transitions on a real Postgres: model-based, concurrent and scheduling tests."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    invariant,
    multiple,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import text

from clonespot.chunks import Chunk
from clonespot.results import Priority, Stage
from clonespot.store import erasure, lifecycle
from tests.support.jobs import (
    FAILURE,
    claim_batch,
    claim_next,
    complete_chunk,
    enqueue_job,
    expire_leases,
    make_chunk_result,
)


@dataclass
class ExpectedJob:
    priority: Priority
    stage: Stage = Stage.SCREEN
    # claimable, leased, deferred, lease_expired, deferral_expired, done or failed
    state: str = "claimable"
    task_id: str | None = None
    crashes: int = 0
    lease_expirations: int = 0


class LifecycleMachine(RuleBasedStateMachine):
    claims = Bundle("claims")  # stale claims stay in the bundle, as in a frozen worker

    def __init__(self, engine):
        super().__init__()
        self.db, self.jobs, self.job_ids_by_key = engine.connect(), {}, {}

    def teardown(self):
        try:
            self.expire_all_leases()
            self.sweep(count_expirations=False)
            for stage in Stage:
                while claim := claim_next(self.db, stage):
                    assert complete_chunk(self.db, claim)
            assert not self.db.execute(text("SELECT 1 FROM jobs WHERE finished_at IS NULL")).all()
        finally:
            self.db.close()

    @rule(owner=st.sampled_from("ab"), priority=st.sampled_from(Priority), has_key=st.booleans())
    def submit_job(self, owner, priority, has_key):
        job_id = enqueue_job(self.db, owner, priority, priority.value if has_key else None)
        if has_key:
            assert self.job_ids_by_key.setdefault((owner, priority), job_id) == job_id
        self.jobs.setdefault(job_id, ExpectedJob(priority))

    @rule(target=claims, stage=st.sampled_from(Stage))
    def claim_work(self, stage):
        claimable_priorities = {
            job.priority
            for job in self.jobs.values()
            if (job.stage, job.state) == (stage, "claimable")
        }
        claim = claim_next(self.db, stage, uuid4().hex)
        assert bool(claim) == bool(claimable_priorities)
        if not claim:
            return multiple()
        job = self.jobs[claim.job_id]
        assert (job.stage, job.state) == (stage, "claimable")
        assert job.priority is Priority.NORMAL or claimable_priorities == {Priority.BULK}
        job.state, job.task_id = "leased", claim.task_id
        return claim

    @rule(
        claim=claims,
        action=st.sampled_from(["renew", "advance", "complete", "fail", "defer", "crash", "crash"]),
    )
    def apply_transition(self, claim, action):
        db, job = self.db, self.jobs[claim.job_id]
        transition, next_state = {
            "renew": (lambda: lifecycle.renew_lease(db, claim, 3600), "leased"),
            "advance": (lambda: lifecycle.advance_to_localizer(db, claim, Chunk()), "claimable"),
            "complete": (lambda: complete_chunk(db, claim), "done"),
            "fail": (lambda: lifecycle.fail_job(db, claim, FAILURE), "failed"),
            "defer": (lambda: lifecycle.defer_work(db, claim), "deferred"),
            "crash": (lambda: lifecycle.record_crash(db, claim.task_id, FAILURE), "claimable"),
        }[action]
        holds_lease = (job.state, job.task_id) == ("leased", claim.task_id)
        assert bool(transition()) == holds_lease
        if holds_lease:
            job.state = next_state
            if action == "advance":
                job.stage, job.crashes, job.lease_expirations = Stage.LOCALIZE, 0, 0
            job.crashes += action == "crash"
            if job.crashes == lifecycle.MAX_CRASHES:
                job.state = "failed"

    @rule()
    def expire_all_leases(self):
        expire_leases(self.db)
        expired_states = {"leased": "lease_expired", "deferred": "deferral_expired"}
        for job in self.jobs.values():
            job.state = expired_states.get(job.state, job.state)

    @rule(count_expirations=st.booleans())
    def sweep(self, count_expirations):
        expired = {key: job for key, job in self.jobs.items() if job.state.endswith("_expired")}
        rows = lifecycle.requeue_expired(self.db, count_expirations)
        assert {row.job_id for row in rows} == set(expired)
        for job in expired.values():
            job.lease_expirations += count_expirations and job.state == "lease_expired"
            is_exhausted = job.lease_expirations == lifecycle.MAX_LEASE_EXPIRATIONS
            job.state = "failed" if is_exhausted else "claimable"

    @invariant()
    def check_job_has_work_or_one_result(self):
        rows = self.db.execute(
            text("""SELECT jobs.id, status, crashes, lease_expirations, frames.index AS frame
                    FROM jobs LEFT JOIN work ON work.job_id = jobs.id
                    LEFT JOIN frames ON frames.job_id = jobs.id""")
        ).all()
        assert sorted(row.id for row in rows) == sorted(self.jobs)
        for row in rows:
            job = self.jobs[row.id]
            assert (row.frame is not None) == (job.state == "done")
            if job.state in ("done", "failed"):
                assert (row.status, row.crashes) == (job.state, None)
            else:
                assert row.status not in ("done", "failed")
                assert (row.crashes, row.lease_expirations) == (job.crashes, job.lease_expirations)


def test_each_job_finishes_exactly_once_in_any_event_order(engine, monkeypatch):
    monkeypatch.setattr(lifecycle, "MAX_CRASHES", 2)
    monkeypatch.setattr(lifecycle, "MAX_LEASE_EXPIRATIONS", 2)
    seeded_settings = settings(
        derandomize=True,
        max_examples=100,
        stateful_step_count=50,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: LifecycleMachine(engine), settings=seeded_settings)


def test_concurrent_claims_never_share_a_job(engine):
    def claim_job_id(_):
        with engine.begin() as db:
            return claim_next(db).job_id

    with engine.begin() as db:
        job_ids = [enqueue_job(db, owner) for owner in "abc" * 30]
    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(claim_job_id, job_ids)) == sorted(job_ids)


def test_new_owner_alternates_with_backlogged_owner_in_both_stages(engine):
    with engine.begin() as db:
        owners = {enqueue_job(db, "backlogged"): "backlogged" for _ in range(40)}
        for _ in range(20):
            lifecycle.advance_to_localizer(db, claim_next(db), Chunk())
        owners |= {enqueue_job(db, "new"): "new" for _ in range(3)}
        for _ in range(7):
            lifecycle.advance_to_localizer(db, claim_next(db), Chunk())
        order = [owners[claim_next(db, Stage.LOCALIZE).job_id] for _ in range(7)]
    assert order == ["backlogged", *["backlogged", "new"] * 3]


@pytest.mark.parametrize("action", ["complete", "fail", "erase"])
def test_concurrent_chunks_finish_their_job_once_without_deadlock(engine, action):
    with engine.begin() as db:
        job_id = enqueue_job(db)
        assert lifecycle.split_job(db, claim_next(db), [Chunk(first_index=i) for i in range(12)])
        claims = [claim_next(db) for _ in range(12)]

    def finish_chunk(claim):
        with engine.begin() as db:
            if claim.chunk.first_index % 4 != 3 or action == "complete":
                return complete_chunk(db, claim)
            if action == "fail":
                return lifecycle.fail_job(db, claim, FAILURE)
            return erasure.erase_job(db, job_id, None)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(finish_chunk, claims))
    with engine.begin() as db:
        expected = {"complete": ["done"], "fail": ["failed"], "erase": []}[action]
        assert db.scalars(text("SELECT status FROM jobs")).all() == expected
        assert db.scalar(text("SELECT count(*) FROM work")) == 0
        query = "SELECT coalesce(sum(count), 0) FROM counters WHERE event = 'completion'"
        assert db.scalar(text(query)) == len(expected)


def test_job_fails_after_max_lease_expirations(engine):
    with engine.begin() as db:
        enqueue_job(db)
        for _ in range(lifecycle.MAX_LEASE_EXPIRATIONS):
            assert claim_next(db)
            expire_leases(db)
            lifecycle.requeue_expired(db, count_expirations=True)
        assert db.execute(text("SELECT error_code FROM jobs")).scalar_one() == "worker_lost"


def test_expirations_do_not_count_while_postgres_cannot_write_to_disk(engine):
    with engine.begin() as db:
        enqueue_job(db)
        db.execute(text("SET LOCAL temp_file_limit = 0"))
        for _ in range(lifecycle.MAX_LEASE_EXPIRATIONS + 1):
            assert claim_next(db)
            expire_leases(db)
            lifecycle.requeue_expired(db, count_expirations=True)
        assert complete_chunk(db, claim_next(db))


def test_claim_skips_excluded_owners_and_has_the_threshold_of_acceptance(engine):
    with engine.begin() as db:
        enqueue_job(db, "busy")
        enqueue_job(db, "other", threshold=0.9)
        claim = lifecycle.claim_next(db, Stage.SCREEN, "task", 60, excluded_owners=["busy"])
        assert (claim.owner, claim.threshold, claim_next(db).threshold) == ("other", 0.9, 0.5)


def test_recheck_of_erased_job_is_not_enqueued(engine):
    with pytest.raises(lifecycle.OriginalErasedError), engine.begin() as db:
        enqueue_job(db, recheck_of=uuid4())


def test_batch_claims_lane_heads_and_skips_isolated_work(engine):
    with engine.begin() as db:
        crashed = {enqueue_job(db) for _ in range(2)}
        claim_batch(db, 2, "crashing")
        assert set(lifecycle.record_crash(db, "crashing", FAILURE)) == crashed
        bulk = [enqueue_job(db, priority=Priority.BULK) for _ in range(3)]
        normal = [enqueue_job(db) for _ in range(3)]

        assert {claim.job_id for claim in claim_batch(db, 4)} == {*normal, bulk[0]}
        claim = claim_next(db)
        assert claim.isolated and claim.job_id in crashed


def test_video_chunks_take_many_batch_slots(engine):
    with engine.begin() as db:
        for _ in range(10):
            enqueue_job(db, kind="video")
        assert len(claim_batch(db, 40)) == 2


def test_overlapping_batches_neither_deadlock_nor_store_stale_results(engine):
    def complete_batch(db, claims):
        outcomes = [(claim, make_chunk_result(claim)) for claim in claims]
        return lifecycle.complete_chunks(db, outcomes)

    def commit_batch(claims):
        with engine.begin() as db:
            return complete_batch(db, claims)

    with engine.begin() as db:
        for _ in range(6):
            enqueue_job(db)
        for claim in claim_batch(db, 6):
            lifecycle.split_job(db, claim, [Chunk(first_index=index) for index in range(8)])
        stale_claims = claim_batch(db, 48)
        expire_leases(db)
        lifecycle.requeue_expired(db, count_expirations=False)
        claims = [claim_next(db) for _ in range(48)]
        assert not complete_batch(db, stale_claims)
    random.Random(0).shuffle(claims)

    with ThreadPoolExecutor(6) as pool:
        assert sum(map(len, pool.map(commit_batch, batched(claims, 4, strict=True)))) == 48
    with engine.begin() as db:
        assert db.scalars(text("SELECT status FROM jobs")).all() == ["done"] * 6
