"""A case: claiming it, deciding it, undoing the decision, and moving on to the next one."""

from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from clonespot.api.dependencies import get_api_key, get_services, get_visible_job
from clonespot.api.errors import Problem
from clonespot.api.review import auth, navigation
from clonespot.api.review.images import TILE_SIZE
from clonespot.api.review.templating import render_page
from clonespot.api.routes.jobs import get_job, record_review
from clonespot.api.schemas import MAX_INDEX, ReviewRequest, encode_cursor, validate_fields
from clonespot.api.stored_frame import StoredFrame
from clonespot.media.viewing.alignment import DIFFERENCE_GAIN
from clonespot.results import Job
from clonespot.store import cases, claims, reviews

router = APIRouter()


class UndoForm(BaseModel):
    review_id: int = Field(ge=0, lt=2**63)


@router.get("/jobs/{job_id}")
async def show_case(
    request: Request,
    job_id: UUID,
    frame: Annotated[int | None, Query(ge=0, le=MAX_INDEX)] = None,
    decided: navigation.ReviewId = None,
    undone: navigation.ReviewId = None,
) -> Response:
    """`decided` and `undone` are ids of reviews to acknowledge."""
    return await _render_case(request, job_id, frame, decided=decided, undone=undone)


@router.post("/jobs/{job_id}")
async def submit_decision(request: Request, job_id: UUID) -> Response:
    auth.check_csrf(request, form := await request.form(max_files=0))
    fields = {name: form.get(name) for name in ("decision", "note", "expected_decision")}
    try:
        review_id = await record_review(request, job_id, validate_fields(ReviewRequest, fields))
    except reviews.ReviewConflictError as conflict:
        return await _render_case(request, job_id, conflict=conflict)
    return await _redirect_to_next_case(request, decided=review_id)


@router.post("/jobs/{job_id}/undo")
async def undo_decision(request: Request, job_id: UUID) -> Response:
    auth.check_csrf(request, form := await request.form(max_files=0))
    review_id = validate_fields(UndoForm, dict(form)).review_id
    await get_visible_job(request, job_id)
    try:
        is_undone = await get_services(request).database.run_in_transaction(
            reviews.undo_decision, job_id, get_api_key(request), review_id
        )
    except reviews.ReviewConflictError as conflict:
        return await _render_case(request, job_id, conflict=conflict)
    if not is_undone:
        raise Problem(403, "forbidden", "only the key that recorded a decision can undo it")
    query = navigation.build_query(navigation.parse_filters(request), undone=review_id)
    return RedirectResponse(f"{auth.REVIEW_PATH}/jobs/{job_id}{query}", 303)


@router.post("/jobs/{job_id}/claim")
async def renew_claim(request: Request, job_id: UUID) -> dict[str, str | None]:
    auth.check_csrf(request, await request.form(max_files=0))
    return {"message": await _claim_case(request, await get_visible_job(request, job_id))}


@router.get("/next")
async def open_next_case(request: Request) -> Response:
    """Open the case after `cursor`. The job that the cursor names need not exist anymore."""
    return await _redirect_to_next_case(request, decided=None)


async def _redirect_to_next_case(request: Request, decided: int | None) -> Response:
    filters = navigation.parse_filters(request)
    after = navigation.parse_position(request, is_score=not filters.lists_decided_cases)
    scope, session_digest = get_api_key(request).scope, auth.get_session_digest(request)
    job_id = await get_services(request).database.run(
        cases.claim_next_case, scope, filters, session_digest, after
    )
    path = f"{auth.REVIEW_PATH}/jobs/{job_id}" if job_id else auth.REVIEW_PATH
    query = navigation.build_query(filters, decided=decided, exhausted=None if job_id else 1)
    return RedirectResponse(path + query, 303)


async def _claim_case(request: Request, job: Job) -> str | None:
    """Claim an undecided case. Return a message if another moderator holds it."""
    run, case_id = get_services(request).database.run, job.duplicate_of or job.id
    session_digest = auth.get_session_digest(request)
    if await run(claims.try_claim_case, case_id, session_digest):
        return None
    claimants = await run(claims.get_claimants, [case_id], session_digest)
    return f"{claimants[case_id]} is reviewing this case." if claimants else None


async def _render_case(
    request: Request,
    job_id: UUID,
    frame_index: int | None = None,
    *,
    decided: int | None = None,
    undone: int | None = None,
    conflict: reviews.ReviewConflictError | None = None,
) -> Response:
    filters, job = navigation.parse_filters(request), await get_job(request, job_id, wait=1)
    if job.frame is None:
        return render_page(request, "waiting", job=job)
    index = job.frame if frame_index is None else frame_index
    stored = await StoredFrame.load(request, job_id, index)
    case = await get_services(request).database.run(cases.load_case_details, job)
    cursor = encode_cursor(filters.get_position(job))
    return render_page(
        request,
        "case",
        409 if conflict else 200,
        **await navigation.load_navigation_context(request, filters, decided),
        job=job,
        frame=stored.frame,
        case=case,
        review=reviews.find_current_review(case.history),
        undone=next((row for row in case.history if row.id == undone and row.undone_at), None),
        conflict=conflict,
        claim_message=await _claim_case(request, job),
        position_query=navigation.build_query(filters, cursor=cursor),
        max_count=cases.MAX_COUNT,
        tile_size=TILE_SIZE,
        difference_gain=DIFFERENCE_GAIN,
    )
