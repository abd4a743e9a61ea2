"""The body of a stage's Celery task: claim work, run the pipeline, commit the outcomes."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from sqlalchemy import Connection

from clonespot.chunks import Chunk
from clonespot.media.errors import MediaError
from clonespot.media.sources import open_upload
from clonespot.models.stages import DeviceFull
from clonespot.pipeline import sampling
from clonespot.pipeline.batcher import LINGER_SECONDS
from clonespot.pipeline.pipeline import (
    AnalysisOptions,
    Pipeline,
    describe_crash,
)
from clonespot.pipeline.pixel_budget import DecodeTimeoutError
from clonespot.results import Failure, Models, Stage
from clonespot.store import database, lifecycle, reposts
from clonespot.store.scheduling import WeightedFairScheduler
from clonespot.store.work_items import Claim
from clonespot.workers.context import ProcessContext
from clonespot.workers.outcomes import (
    Completed,
    Deferred,
    Failed,
    NeedsLocalization,
    Split,
    TaskOutcome,
    write_outcomes,
)
from clonespot.workers.watchdog import TaskWatchdog

log = logging.getLogger(__name__)

# A task claims work for one time slice, then yields the process to the other stage. Work is claimed
# only when the model has a free slot, so an urgent job never waits behind prefetched ones.
TIME_SLICE_SECONDS, BATCHED_TIME_SLICE_SECONDS = 0.5, 2
MAX_CLAIMS_PER_SLOT = 24  # per task; this many job ids fit in the result that Flower displays
# While very large images occupy the decoders, the rest of a batch is deferred after this long.
DECODE_WAIT_TIMEOUT_SECONDS = 10


class TaskRunner:
    def __init__(
        self,
        context: ProcessContext,
        pipeline: Pipeline,
        watchdog: TaskWatchdog,
        stages: tuple[Stage, ...],
    ) -> None:
        self._context = context
        self._watchdog = watchdog
        self._pipeline = pipeline
        pipeline.on_frame = watchdog.record_progress
        pipeline.decode_wait_timeout = DECODE_WAIT_TIMEOUT_SECONDS
        self._schedulers: dict[Stage, WeightedFairScheduler] = defaultdict(WeightedFairScheduler)
        self._executor = ThreadPoolExecutor(pipeline.get_concurrency(*stages), "pipeline")
        self._outcomes: SimpleQueue[tuple[Claim, TaskOutcome]] = SimpleQueue()

    def run_task(self, stage: Stage, task_id: str) -> list[str]:
        """Process `stage`'s queue for one time slice, and return the ids of the claimed jobs."""
        in_flight: set[Claim] = set()
        with self._context.heartbeat.renew_task(task_id), self._watchdog.watch_task(task_id):
            try:
                return self._run_time_slice(stage, task_id, in_flight)
            except database.CONNECTION_ERRORS as error:
                log.warning("Postgres is unavailable: %s", database.describe_error(error))
                self._context.heartbeat.release_task(task_id)
                return []
            finally:
                while in_flight:  # discard their outcomes, which the next task must not receive
                    self._collect_outcomes(in_flight)

    def _run_time_slice(self, stage: Stage, task_id: str, in_flight: set[Claim]) -> list[str]:
        job_ids: list[str] = []
        outcomes: dict[Claim, TaskOutcome] = {}
        slot_count = self._pipeline.get_concurrency(stage)
        duration = TIME_SLICE_SECONDS if slot_count == 1 else BATCHED_TIME_SLICE_SECONDS
        deadline = time.monotonic() + duration
        while True:
            is_slice_over = (
                len(job_ids) >= MAX_CLAIMS_PER_SLOT * slot_count or time.monotonic() > deadline
            )
            claims = []
            with self._context.engine.begin() as db:  # one commit for outcomes and new claims
                messages = write_outcomes(db, outcomes)
                if not is_slice_over and not self._context.is_stopping():
                    claims = self._claim_work(db, stage, task_id, in_flight, slot_count)
            for claim in claims:
                job_ids.append(str(claim.job_id))
                if not (claim.may_be_repost and self._resolve_repost(claim)):
                    self._executor.submit(self._process_claim, claim)
                    in_flight.add(claim)
            for claim, outcome in outcomes.items():
                self._notify_and_log(claim, outcome, messages.get(claim))
            if not in_flight and not claims:
                break
            outcomes = self._collect_outcomes(in_flight) if in_flight else {}
        if is_slice_over:
            self._context.notifier.notify(stage)
        return job_ids

    def _claim_work(
        self,
        db: Connection,
        stage: Stage,
        task_id: str,
        in_flight: Collection[Claim],
        slot_count: int,
    ) -> list[Claim]:
        """Claim work for the slots that `in_flight` leaves free. An isolated claim runs alone."""
        scheduler = self._schedulers[stage]
        arguments = (db, stage, task_id, self._context.settings.lease_seconds)
        claims = []
        if not in_flight:
            if not (first := lifecycle.claim_next(*arguments, scheduler.rank_lanes())):
                return []
            claims.append(first)
        active = [*in_flight, *claims]
        free_slots = slot_count - sum(claim.batch_slots for claim in active)
        if free_slots > 0 and not active[0].isolated:
            claims += lifecycle.claim_batch(*arguments, scheduler.rank_lanes(), free_slots)
        for claim in claims:
            scheduler.charge(claim.lane, len(claim.chunk.sample_indices) if claim.chunk else 1)
        return claims

    def _resolve_repost(self, claim: Claim) -> bool:
        """Try to reuse an earlier job's result. Return False if the claim must be analyzed."""
        screen, localizer = self._pipeline.screen_model, self._pipeline.localizer_model
        models = Models(
            screen=screen.label if screen else None,
            localizer=localizer.label if localizer else None,
        )
        with self._context.engine.begin() as db:
            action = reposts.resolve_repost(db, claim, models)
        if action is reposts.RepostAction.ANALYZE:
            return False
        if action.next_stage:
            self._context.notifier.notify(action.next_stage)
        log.info(action.value, extra={"job_id": claim.job_id, "stage": claim.stage})
        return True

    def _collect_outcomes(self, in_flight: set[Claim]) -> dict[Claim, TaskOutcome]:
        """Wait for at least one outcome, and remove the finished claims from `in_flight`."""
        with self._watchdog.arm_timeout():
            finished = [self._outcomes.get()]
        with suppress(Empty):
            while len(finished) < len(in_flight):
                finished.append(self._outcomes.get(timeout=LINGER_SECONDS))
        outcomes = dict(finished)
        in_flight.difference_update(outcomes)
        return outcomes

    def _notify_and_log(self, claim: Claim, outcome: TaskOutcome, message: str | None) -> None:
        log_fields = {"job_id": claim.job_id, "stage": claim.stage}
        if message is None:
            log.warning("the lease expired; the outcome was discarded", extra=log_fields)
            return
        match outcome:
            case NeedsLocalization():
                self._context.notifier.notify(Stage.LOCALIZE)
            case Split():
                self._context.notifier.notify(Stage.SCREEN)
        seconds = round(time.monotonic() - claim.claimed_at, 3)
        log.info(message, extra=log_fields | {"seconds": seconds})

    def _process_claim(self, claim: Claim) -> None:
        """Run on an executor thread: queue the outcome of `claim`, or exit the process."""
        log_fields = {"job_id": claim.job_id}
        try:
            outcome = self._run_pipeline(claim)
        except MediaError as error:
            outcome = Failed(Failure(code=error.code, message=error.message))
        except OSError as error:
            log.warning("the media storage is unavailable: %s", error, extra=log_fields)
            outcome = Deferred()
        except (DecodeTimeoutError, DeviceFull) as error:
            log.warning("insufficient resources: %r", error, extra=log_fields)
            outcome = Deferred()
        except BaseException as error:  # the executor would swallow a model's `sys.exit`
            log.exception("the pipeline raised an exception", extra=log_fields)
            self._watchdog.report_crash_and_exit(claim.task_id, describe_crash(error))
        self._outcomes.put((claim, outcome))

    def _run_pipeline(self, claim: Claim) -> TaskOutcome:
        options = AnalysisOptions(claim.threshold, claim.thorough, claim.sample_fps)
        open_part = partial(self._context.storage.open, claim.job_id)
        with open_upload(open_part, claim.timestamps) as source:
            if (chunk := claim.chunk) is None:
                chunks = sampling.plan_chunks(source.read_timeline(), claim.sample_fps)
                if len(chunks) > 1:
                    return Split(chunks)
                chunk = chunks[0]
            output = self._pipeline.run_chunk(source, chunk, options, (claim.stage,))
        return NeedsLocalization(output) if isinstance(output, Chunk) else Completed(output)
