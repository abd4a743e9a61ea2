"""Every error as an RFC 9457 problem document with a stable `code`."""

import json
import logging
import os
from http import HTTPStatus
from typing import Any
from uuid import UUID

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from psycopg2 import errorcodes
from pydantic import BaseModel, ValidationError
from sqlalchemy.exc import ProgrammingError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from clonespot.media.errors import MediaError
from clonespot.store.database import (
    CONNECTION_ERRORS,
    describe_error,
    get_sqlstate,
    is_out_of_space,
)

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
RETRY_SECONDS = 2
_STATUS_BY_MEDIA_ERROR = {
    "file_too_large": 413,
    "too_many_pixels": 413,
    "unsupported_format": 415,
    "not_a_still": 415,
    "no_video": 415,
    "too_long": 413,
    "media_missing": 404,
}


class ProblemDocument(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str


class Problem(HTTPException):
    """An HTTPException, because FastAPI turns any other error during body parsing into a 400."""

    def __init__(
        self, status: int, code: str, detail: str, headers: dict[str, str] | None = None
    ) -> None:
        self.document = ProblemDocument(
            title=HTTPStatus(status).phrase, status=status, code=code, detail=detail
        )
        retry_header = {"Retry-After": str(RETRY_SECONDS)} if status in (429, 503) else {}
        super().__init__(status, detail, retry_header | (headers or {}))

    def to_response(self) -> Response:
        body = json.dumps(self.document.model_dump())
        return Response(body, self.document.status, self.headers, MEDIA_TYPE)


def unavailable_error(backend: str) -> Problem:
    return Problem(503, f"{backend}_unavailable", f"the {backend} is unavailable; try again")


def job_not_found_error(job_id: UUID) -> Problem:
    return Problem(404, "not_found", f"there is no job {job_id}")


def media_deleted_error() -> Problem:
    return Problem(410, "media_deleted", "the job's media is past its retention, and was deleted")


HANDLED_ERRORS = (
    MediaError,
    RequestValidationError,
    HTTPException,
    ClientDisconnect,
    OSError,
    ProgrammingError,
    *CONNECTION_ERRORS,
)


def to_problem(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case MediaError():
            return Problem(_STATUS_BY_MEDIA_ERROR.get(error.code, 422), error.code, error.message)
        case RequestValidationError():
            return validation_error(error)
        case HTTPException():
            code = HTTPStatus(error.status_code).phrase.lower().replace(" ", "_")
            return Problem(error.status_code, code, error.detail, dict(error.headers or {}))
        case ClientDisconnect():
            return Problem(400, "bad_request", "the client disconnected during the request")
        case OSError():
            log.warning("the media storage failed: %s", error)
            cause = (
                os.strerror(error.errno) if error.errno else error
            )  # omits the host and the path
            return Problem(503, "storage_unavailable", f"the storage failed ({cause}); try again")
        case ProgrammingError():
            log.error("has `clonespot migrate` run? %s", describe_error(error))
            return unavailable_error("database")
        case _ if get_sqlstate(error) == errorcodes.QUERY_CANCELED:
            return Problem(503, "query_timeout", "the query timed out; narrow it, or try again")
        case _ if is_out_of_space(error):
            log.warning("Postgres is out of disk space: %s", describe_error(error))
            return Problem(503, "database_unavailable", "the database's disk is full; try again")
        case _ if isinstance(error, CONNECTION_ERRORS):
            return unavailable_error("database")
    return Problem(500, "internal_error", "the server failed; its log has the cause")


def validation_error(error: RequestValidationError | ValidationError) -> Problem:
    messages = (
        f"{'.'.join(map(str, item['loc']))[:80]}: {item['msg']}" for item in error.errors()[:5]
    )
    return Problem(422, "invalid_request", "; ".join(messages))


def describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` of a route that can fail with `statuses`."""
    content = {MEDIA_TYPE: {"schema": ProblemDocument.model_json_schema()}}
    return {code: {"description": HTTPStatus(code).phrase, "content": content} for code in statuses}
