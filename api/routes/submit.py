"""The endpoints that create jobs."""

from typing import Annotated, Any
from uuid import UUID

from fastapi import APIRouter, Header, Request, Response
from pydantic import ValidationError

from clonespot.api import submission
from clonespot.api.dependencies import get_api_key, get_services
from clonespot.api.errors import describe_errors, validation_error
from clonespot.api.schemas import BatchRequest, FormOptions, RecheckRequest, build_inline_schema
from clonespot.results import Batch, Job

router = APIRouter(responses=describe_errors(400, 403, 408, 413, 429))


def _describe_body(media_type: str, schema: dict[str, Any], required: bool) -> dict[str, Any]:
    return {"requestBody": {"required": required, "content": {media_type: {"schema": schema}}}}


def _build_form_schema() -> dict[str, Any]:
    schema, binary = build_inline_schema(FormOptions), {"type": "string", "format": "binary"}
    schema["properties"] = {
        "file": binary | {"description": "an image or a video; or send `url` or `frame`"},
        "frame": {"type": "array", "items": binary, "description": "frames extracted from a video"},
    } | schema["properties"]
    return schema


@router.post(
    "/jobs",
    status_code=202,
    responses=describe_errors(409, 415),
    openapi_extra=_describe_body("multipart/form-data", _build_form_schema(), required=True),
)
async def submit_job(
    request: Request,
    response: Response,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> Job:
    """Queue a file. The same `Idempotency-Key` with the same content gives the same job."""
    async with submission.parse_upload_form(request) as form:
        job = await submission.create_job_from_form(
            get_services(request), get_api_key(request).owner, form, idempotency_key
        )
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@router.post("/jobs/batch", status_code=202)
async def submit_batch(request: Request, batch: BatchRequest) -> Batch:
    """Queue up to 1,000 URLs. The response has a job or an error for each, in order."""
    owner = get_api_key(request).owner
    return Batch(
        items=await submission.create_jobs_from_batch(get_services(request), owner, batch.items)
    )


@router.post(
    "/jobs/{job_id}/recheck",
    status_code=202,
    responses=describe_errors(404, 410),
    openapi_extra=_describe_body(
        "application/json", RecheckRequest.model_json_schema(), required=False
    ),
)
async def recheck_job(request: Request, response: Response, job_id: UUID) -> Job:
    """Analyze the same media again with the current models. Options may be JSON, form or query."""
    body = await request.body()
    fields: dict[str, Any] = dict(await request.form(max_files=0))
    try:
        if body and not fields:
            fields = RecheckRequest.model_validate_json(body).model_dump(exclude_none=True)
        options = RecheckRequest.model_validate({**request.query_params, **fields})
    except ValidationError as error:
        raise validation_error(error) from None
    job = await submission.create_recheck_job(
        get_services(request), get_api_key(request), job_id, options
    )
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job
