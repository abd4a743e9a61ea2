"""Submitting a file from the review pages."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import FormData, UploadFile

from clonespot.api import submission
from clonespot.api.dependencies import get_api_key, get_services
from clonespot.api.errors import Problem
from clonespot.api.review import auth

router = APIRouter()

MAX_FILE_NAME_LENGTH = 500


@router.post("/try")
async def submit_file(request: Request) -> Response:
    """Create a job. A script gets 202, so that it does not follow a redirect and claim the case."""
    async with submission.parse_upload_form(request) as form:
        auth.check_csrf(request, form)
        if not isinstance(file := form.get("file"), UploadFile):
            raise Problem(422, "invalid_request", "the form has no `file`")
        name = "".join(filter(str.isprintable, file.filename or ""))[:MAX_FILE_NAME_LENGTH]
        fields = FormData([("file", file), ("reference", name)])
        owner = get_api_key(request).owner
        job = await submission.create_job_from_form(get_services(request), owner, fields)
    status = 202 if request.headers.get("accept") == "application/json" else 303
    return RedirectResponse(f"{auth.REVIEW_PATH}/jobs/{job.id}", status)
