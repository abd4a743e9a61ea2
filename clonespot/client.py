"""The Python client of the API."""

import json
import shutil
from collections.abc import Buffer, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from io import BytesIO, TextIOBase
from os import PathLike
from tempfile import TemporaryFile
from typing import IO, Any, Literal, TypedDict, Unpack
from uuid import UUID, uuid4

from pydantic import BaseModel, JsonValue
from pydantic_core import to_jsonable_python

from clonespot.connection import ApiError, Connection
from clonespot.results import Batch, Frame, Job, Page, Refusal, Review

__all__ = ["ApiError", "Client", "Frame", "Job", "Refusal", "Review"]

type FileSource = str | PathLike[str] | Buffer | IO[bytes]
"""A path, the content as bytes, or a binary file object."""


class Options(TypedDict, total=False):
    reference: str | None
    metadata: JsonValue
    priority: Literal["normal", "bulk"]
    thorough: bool
    threshold: float | None
    sample_fps: float | None
    webhook_url: str | None
    idempotency_key: str
    """Random by default, so that the client's own retries do not create a second job."""


class BatchItem(Options):
    url: str


class Filters(TypedDict, total=False):
    order: Literal["newest", "score"]
    owner: str
    status: Literal["queued", "screening", "localizing", "done", "failed"]
    verdict: Literal["clean", "forged"]
    kind: Literal["image", "video"]
    decision: Literal["confirmed", "dismissed", "none"]
    duplicate_of: UUID | str
    """A job's id, or "none" for jobs that are not duplicates."""
    reference: str
    sha256: str
    min_score: float
    created_after: datetime
    created_before: datetime


class Client(Connection):
    """Thread-safe. An error response raises `ApiError`."""

    def submit(self, file: FileSource, **options: Unpack[Options]) -> Job:
        """Upload `file`. A seekable file object is read from its start, and is left open."""
        with _open_source(file) as content:
            return self._submit_job([("file", ("upload", content))], {}, options)

    def submit_url(self, url: str, **options: Unpack[Options]) -> Job:
        return self._submit_job([("url", (None, url))], {}, options)

    def submit_frames(self, frames: Mapping[int, FileSource], **options: Unpack[Options]) -> Job:
        """`frames` maps each timestamp, in milliseconds, to an image."""
        with ExitStack() as stack:
            files = [stack.enter_context(_open_source(file)) for file in frames.values()]
            parts = [("frame", ("upload", file)) for file in files]
            return self._submit_job(parts, {"timestamp_ms": list(frames)}, options)

    def submit_batch(self, items: Sequence[BatchItem]) -> list[Job | Refusal]:
        keyed_items = [{"idempotency_key": str(uuid4()), **item} for item in items]
        return self._request_model(
            Batch, "POST", "/v1/jobs/batch", json={"items": keyed_items}
        ).items

    def get(self, job_id: UUID | str, wait: float = 0) -> Job:
        return self._request_model(Job, "GET", _build_job_path(job_id), params={"wait": wait})

    def wait(self, job: Job, on_progress: Callable[[float], None] | None = None) -> Job:
        """Long-poll until `job` is done or failed, and return it."""
        while not job.status.ended:
            job = self.get(job.id, wait=2 if on_progress else 30)
            if on_progress:
                on_progress(job.progress)
        return job

    def jobs(self, **filters: Unpack[Filters]) -> Iterator[Job]:
        return self._iterate_pages(Page[Job], "/v1/jobs", to_jsonable_python(filters))

    def frames(self, job_id: UUID | str) -> Iterator[Frame]:
        return self._iterate_pages(Page[Frame], f"{_build_job_path(job_id)}/frames", {})

    def picture(self, job_id: UUID | str, frame: int = 0, name: str = "mask.png") -> bytes:
        return self.request("GET", f"{_build_job_path(job_id)}/frames/{frame}/{name}").content

    def review(
        self,
        job_id: UUID | str,
        decision: Literal["confirmed", "dismissed"],
        note: str | None = None,
        reviewer: str | None = None,
        expected_decision: Literal["none", "confirmed", "dismissed"] | None = None,
    ) -> Job:
        """Raises `review_conflict` if the latest decision differs from `expected_decision`."""
        body = {"decision": decision, "note": note, "reviewer": reviewer}
        if expected_decision:
            body["expected_decision"] = expected_decision
        return self._request_model(Job, "POST", f"{_build_job_path(job_id)}/review", json=body)

    def list_reviews(self, job_id: UUID | str) -> list[Review]:
        return self._request_model(Page[Review], "GET", f"{_build_job_path(job_id)}/reviews").items

    def get_report(self, job_id: UUID | str) -> str:
        """Return the evidence report, a self-contained HTML document."""
        return self.request("GET", f"{_build_job_path(job_id)}/report.html").text

    def recheck(
        self, job_id: UUID | str, thorough: bool | None = None, threshold: float | None = None
    ) -> Job:
        body = {"thorough": thorough, "threshold": threshold}
        return self._request_model(Job, "POST", f"{_build_job_path(job_id)}/recheck", json=body)

    def set_hold(self, job_id: UUID | str) -> Job:
        """Set a legal hold, which blocks erasure and retention."""
        return self._request_model(Job, "PUT", f"{_build_job_path(job_id)}/hold")

    def lift_hold(self, job_id: UUID | str) -> Job:
        return self._request_model(Job, "DELETE", f"{_build_job_path(job_id)}/hold")

    def erase(self, job_id: UUID | str) -> None:
        self.request("DELETE", _build_job_path(job_id))

    def _submit_job(self, parts: list[Any], fields: dict[str, Any], options: Options) -> Job:
        form_fields: dict[str, Any] = {
            name: value for name, value in options.items() if value is not None
        }
        headers = {"Idempotency-Key": form_fields.pop("idempotency_key", str(uuid4()))}
        if "metadata" in form_fields:
            form_fields["metadata"] = json.dumps(form_fields["metadata"], ensure_ascii=False)
        return self._request_model(
            Job, "POST", "/v1/jobs", files=parts, data=fields | form_fields, headers=headers
        )

    def _iterate_pages[Model: BaseModel](
        self, model: type[Page[Model]], url: str, params: dict[str, Any]
    ) -> Iterator[Model]:
        while True:
            page = self._request_model(model, "GET", url, params=params | {"limit": 200})
            yield from page.items
            if page.next_cursor is None:
                return
            params = params | {"cursor": page.next_cursor}

    def _request_model[Model: BaseModel](
        self, model: type[Model], method: str, url: str, **options: Any
    ) -> Model:
        return model.model_validate_json(self.request(method, url, **options).content)


def _build_job_path(job_id: UUID | str) -> str:
    return f"/v1/jobs/{UUID(str(job_id))}"


@contextmanager
def _open_source(source: FileSource) -> Iterator[IO[bytes]]:
    """Yield `source` as a file of known length that a retry can read again."""
    if isinstance(source, str | PathLike):
        with open(source, "rb") as file:
            yield file
    elif isinstance(source, Buffer):
        yield BytesIO(source)
    elif isinstance(source, TextIOBase):
        raise TypeError("the file object is in text mode; open it with mode 'rb'")
    else:
        if source.seekable():
            source.seek(0)
        # Copy it: a stream can be read only once, and a GzipFile reports its compressed length.
        with TemporaryFile() as copy:
            shutil.copyfileobj(source, copy)
            copy.seek(0)
            yield copy
