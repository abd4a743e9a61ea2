"""Polling, listing, reviewing, holding and erasing jobs."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy.exc import OperationalError

from clonespot.api.dependencies import Services, get_api_key, get_services, get_visible_job
from clonespot.api.errors import HANDLED_ERRORS, Problem, describe_errors, job_not_found_error
from clonespot.api.schemas import JobQuery, ReviewRequest, encode_cursor
from clonespot.results import Job, Page, Review
from clonespot.store import database, erasure, jobs, pagination, reviews
from clonespot.store.keys import ApiKey, Role

log = logging.getLogger(__name__)
router = APIRouter()

MAX_WAIT_SECONDS = 60


@router.get("/jobs/{job_id}", responses=describe_errors(404))
async def get_job(
    request: Request, job_id: UUID, wait: Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS)] = 0
) -> Job:
    """Return the job. With `wait`, long-poll until it finishes or that many seconds pass."""
    listener, clock = get_services(request).completion_listener, asyncio.get_running_loop().time
    deadline = clock() + wait
    with listener.subscribe(job_id) as may_have_finished:
        while True:
            job = await get_visible_job(request, job_id)
            if job.status.ended or clock() >= deadline or listener.is_closed:
                return job
            with suppress(TimeoutError):
                await asyncio.wait_for(may_have_finished.wait(), deadline - clock())
            may_have_finished.clear()


@router.get("/jobs")
async def list_jobs(request: Request, query: Annotated[JobQuery, Query()]) -> Page[Job]:
    """A `submit` key sees its owner's jobs; a `moderate` key sees those in its scope."""
    items, next_cursor = await get_services(request).database.run_in_transaction(
        pagination.list_jobs, get_api_key(request).scope, query, query.limit, query.parse_cursor()
    )
    return Page(items=items, next_cursor=encode_cursor(next_cursor))


@router.post("/jobs/{job_id}/review", responses=describe_errors(400, 403, 404, 408, 409, 413))
async def review_job(request: Request, job_id: UUID, review: ReviewRequest) -> Job:
    """Record whether the file is forged (`confirmed`) or not. Earlier decisions are kept."""
    try:
        await record_review(request, job_id, review)
    except reviews.ReviewConflictError as error:
        raise Problem(409, "review_conflict", str(error)) from None
    return await get_visible_job(request, job_id)


async def record_review(request: Request, job_id: UUID, review: ReviewRequest) -> int:
    """Return the new review's id. Raises `ReviewConflictError` if `expected_decision` is stale."""
    key = _require_moderator(request, "review")
    review_id = await get_services(request).database.run_in_transaction(
        reviews.record_decision, job_id, key, **dict(review)
    )
    if review_id is None:
        await get_visible_job(request, job_id)
        raise Problem(409, "no_verdict", "the job has no verdict to review")
    log.info(review.decision, extra={"job_id": job_id, "key_id": key.id})
    return review_id


@router.get("/jobs/{job_id}/reviews", responses=describe_errors(404))
async def list_reviews(request: Request, job_id: UUID) -> Page[Review]:
    """List the job's reviews, oldest first."""
    await get_visible_job(request, job_id)
    items = await get_services(request).database.run(jobs.list_reviews, job_id)
    return Page(items=items, next_cursor=None)


@router.put("/jobs/{job_id}/hold", responses=describe_errors(403, 404))
async def set_legal_hold(request: Request, job_id: UUID) -> Job:
    """Set a legal hold, which blocks the job's erasure and the deletion of its media."""
    return await _update_legal_hold(request, job_id, is_held=True)


@router.delete("/jobs/{job_id}/hold", responses=describe_errors(403, 404))
async def lift_legal_hold(request: Request, job_id: UUID) -> Job:
    """Lift the job's legal hold."""
    return await _update_legal_hold(request, job_id, is_held=False)


@router.delete(
    "/jobs/{job_id}",
    status_code=204,
    responses=describe_errors(404, 409)
    | {202: {"description": "Erased; a worker will delete its media"}},
)
async def erase_job(request: Request, job_id: UUID) -> Response:
    """Cancel the job, and erase its media, masks and rows, and those of its rechecks."""
    services, key = get_services(request), get_api_key(request)
    try:
        job_ids = await _erase_rows(services, job_id, key)
    except erasure.LegalHoldError as error:
        raise Problem(409, "legal_hold", str(error)) from None
    if not job_ids:
        raise job_not_found_error(job_id)
    for erased_id in job_ids:
        log.info("erased", extra={"job_id": erased_id, "key_id": key.id})
    try:
        await _delete_media(services, job_ids)
        await services.database.run(erasure.complete_erasures, job_ids, only_if_due=True)
    except HANDLED_ERRORS:  # a worker will delete the media
        return Response(status_code=202)
    return Response(status_code=204)


async def _erase_rows(services: Services, job_id: UUID, key: ApiKey) -> Sequence[UUID]:
    run_in_transaction = services.database.run_in_transaction
    try:
        return await run_in_transaction(erasure.erase_job, job_id, key.scope)
    except OperationalError as error:
        if not database.is_out_of_space(error):
            raise
    # There is no space for a tombstone, so delete the media first, which may free some too.
    job_ids = await run_in_transaction(erasure.lock_for_erasure, job_id, key.scope)
    await _delete_media(services, job_ids)
    return await run_in_transaction(erasure.erase_job, job_id, key.scope, is_media_deleted=True)


async def _delete_media(services: Services, job_ids: Sequence[UUID]) -> None:
    for job_id in job_ids:
        await services.storage_executor.call(partial(services.storage.delete, job_id))


async def _update_legal_hold(request: Request, job_id: UUID, is_held: bool) -> Job:
    key = _require_moderator(request, "set or lift a legal hold")
    if await get_services(request).database.run(erasure.set_legal_hold, job_id, key.scope, is_held):
        message = "legal hold set" if is_held else "legal hold lifted"
        log.info(message, extra={"job_id": job_id, "key_id": key.id})
    return await get_visible_job(request, job_id)


def _require_moderator(request: Request, action: str) -> ApiKey:
    key = get_api_key(request)
    if key.role is not Role.MODERATE:
        raise Problem(403, "forbidden", f"only a `moderate` key can {action}")
    return key
