"""Job creation. A job is returned only after its upload and its rows are durable."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from itertools import batched
from typing import IO, Any
from uuid import UUID, uuid4

from anyio import to_thread
from fastapi import Request
from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError
from starlette.datastructures import FormData, UploadFile

from clonespot.api.dependencies import Services
from clonespot.api.errors import Problem, job_not_found_error, media_deleted_error
from clonespot.api.schemas import (
    MAX_METADATA_BYTES,
    BatchItem,
    FormOptions,
    JobOptions,
    RecheckRequest,
    validate_fields,
)
from clonespot.media import limits
from clonespot.media.sources import inspect_upload
from clonespot.results import Failure, Job, Refusal, Stage
from clonespot.store import jobs, lifecycle, webhook_secrets
from clonespot.store.database import is_out_of_space
from clonespot.store.keys import ApiKey
from clonespot.store.work_items import Submission

log = logging.getLogger(__name__)

# Added to the storage executor's timeout when it saves an upload.
SECONDS_PER_BYTE, SECONDS_PER_PART = 1 / 2**21, 0.1
ITEMS_PER_TRANSACTION = 25
_REPEATABLE_FIELDS = ("frame", "timestamp_ms")


def parse_upload_form(request: Request) -> AbstractAsyncContextManager[FormData]:
    """Parse the multipart body with limits that FastAPI's form parameters cannot set."""
    return request.form(
        max_files=limits.MAX_STILLS,
        max_fields=limits.MAX_STILLS + 16,
        max_part_size=2 * MAX_METADATA_BYTES,
    )


async def create_job_from_form(
    services: Services, owner: str, form: FormData, idempotency_key: str | None = None
) -> Job:
    files, options = _validate_form(form)
    _check_urls(services, options)
    job_id, submission = uuid4(), Submission(**dict(options))
    if options.timestamp_ms:
        files_by_time = dict(sorted(zip(options.timestamp_ms, files, strict=True)))
        submission.timestamps, files = list(files_by_time), list(files_by_time.values())
    if files:
        # Parsing is CPU-bound and can take seconds, so it is outside the storage's timeout.
        submission.kind, submission.sha256 = await to_thread.run_sync(
            inspect_upload, files, submission.timestamps
        )
        byte_count = sum(file.seek(0, os.SEEK_END) for file in files)
        extra_seconds = byte_count * SECONDS_PER_BYTE + len(files) * SECONDS_PER_PART
        await services.storage_executor.call(
            lambda: _save_parts(services, job_id, files), extra_seconds
        )
    else:
        await _check_free_space(services)
    return await _enqueue_saved_job(services, job_id, owner, submission, idempotency_key)


async def create_jobs_from_batch(
    services: Services, owner: str, items: Sequence[Any]
) -> list[Job | Refusal]:
    def enqueue_item(db: Connection, item: Any) -> Job | Refusal:
        try:
            options = validate_fields(BatchItem, item)
            _check_urls(services, options)
            submission = Submission(**dict(options))
            return _enqueue_job(db, services, uuid4(), owner, submission, options.idempotency_key)
        except Problem as problem:
            failure = Failure(code=problem.document.code, message=problem.document.detail)
            return Refusal(status=problem.document.status, error=failure)

    def enqueue_items(db: Connection, group: Sequence[Any]) -> list[Job | Refusal]:
        lifecycle.lock_owner_batches(db, owner)
        return [enqueue_item(db, item) for item in group]

    services.rate_limiter.acquire(owner, len(items))
    await _check_free_space(services)
    results = []
    for group in batched(items, ITEMS_PER_TRANSACTION, strict=False):
        results += await services.database.run_in_transaction(enqueue_items, group)
    for result in results:
        if isinstance(result, Job):
            log.info("accepted", extra={"job_id": result.id, "owner": owner})
    return results


async def create_recheck_job(
    services: Services, key: ApiKey, job_id: UUID, options: RecheckRequest
) -> Job:
    """Create a job for the same owner on a copy of the media, since jobs never share files."""
    services.rate_limiter.acquire(key.owner)
    row = await services.database.run(jobs.get_job_row, job_id, key.scope)
    if row is None:
        raise job_not_found_error(job_id)
    if row.media == "deleted":
        raise media_deleted_error()
    inherited = row._asdict() | {"recheck_of": job_id, "threshold": row.requested_threshold}
    recheck_id, submission = (
        uuid4(),
        Submission(**inherited | options.model_dump(exclude_none=True)),
    )

    def open_original_parts() -> Iterator[IO[bytes]]:
        for part_index in range(len(row.timestamps or [0])):
            with services.storage.open(job_id, part_index) as file:
                yield file

    if row.sha256:
        extra_seconds = 5 + (0 if row.kind == "image" else limits.MAX_BYTES * SECONDS_PER_BYTE)
        await services.storage_executor.call(
            lambda: _save_parts(services, recheck_id, open_original_parts()), extra_seconds
        )
    else:  # its URL was never fetched, so the recheck fetches it
        _check_urls(services, JobOptions(url=row.url))
        await _check_free_space(services)
    return await _enqueue_saved_job(services, recheck_id, row.owner, submission, None)


def _validate_form(form: FormData) -> tuple[list[IO[bytes]], FormOptions]:
    single_items = [item for item in form.multi_items() if item[0] not in _REPEATABLE_FIELDS]
    fields: dict[str, Any] = dict(single_items)
    if len(fields) < len(single_items):
        raise _invalid_form_error("a field is given twice; send one file for each job")
    frames, timestamps = map(form.getlist, _REPEATABLE_FIELDS)
    if ("file" in fields) + ("url" in fields) + bool(frames) != 1:
        detail = "send, as multipart/form-data, one of `file`, `url` or some `frame` parts"
        raise _invalid_form_error(detail)
    parts = [fields.pop("file")] if "file" in fields else frames
    files: list[IO[bytes]] = [part.file for part in parts if isinstance(part, UploadFile)]
    has_only_text = all(isinstance(value, str) for value in [*fields.values(), *timestamps])
    if len(files) < len(parts) or not has_only_text:
        detail = "`file` and `frame` parts must have a file name, and no other part may"
        raise _invalid_form_error(detail)
    options = validate_fields(FormOptions, fields | {"timestamp_ms": timestamps})
    if not len(frames) == len(timestamps) == len(set(options.timestamp_ms)):
        detail = "send a different `timestamp_ms` for each `frame`, and none without one"
        raise _invalid_form_error(detail)
    return files, options


def _invalid_form_error(detail: str) -> Problem:
    return Problem(422, "invalid_request", detail)


def _check_urls(services: Services, options: JobOptions) -> None:
    policy = services.url_policy
    for name, url, get_rejection_reason in (
        ("url", options.url, policy.get_rejection_reason),
        ("webhook_url", options.webhook_url, policy.get_http_rejection_reason),
    ):
        if url is not None and (reason := get_rejection_reason(url)):
            raise Problem(422, "url_not_allowed", f"`{name}` {reason}")


async def _check_free_space(services: Services) -> None:
    """Apply the storage's reserve to jobs without an upload: Postgres may share its disk."""
    await services.storage_executor.call(services.storage.check_free_space)


def _save_parts(services: Services, job_id: UUID, files: Iterable[IO[bytes]]) -> None:
    try:
        for part_index, file in enumerate(files):
            services.storage.save(job_id, part_index, file)
    except Exception:
        with suppress(OSError):
            services.storage.delete(job_id)
        raise


async def _enqueue_saved_job(
    services: Services,
    job_id: UUID,
    owner: str,
    submission: Submission,
    idempotency_key: str | None,
) -> Job:
    """Enqueue a job whose upload is saved. The upload is kept if the commit may have succeeded."""

    async def discard_upload() -> None:
        with suppress(OSError, Problem):
            await services.storage_executor.call(lambda: services.storage.delete(job_id))

    try:
        job = await services.database.run(
            _enqueue_job, services, job_id, owner, submission, idempotency_key
        )
    except Problem as problem:
        if problem.document.status < 500:
            await discard_upload()
        raise
    except OperationalError as error:
        if is_out_of_space(error):
            await discard_upload()
        raise
    if job.id != job_id:
        await discard_upload()
    elif job.sha256:
        call_count = services.storage_executor.in_flight_count + services.database.in_flight_count
        services.notifier.notify(Stage.SCREEN, coalesce=call_count > 1)
    log.info("accepted", extra={"job_id": job.id, "owner": owner})
    return job


def _enqueue_job(
    db: Connection,
    services: Services,
    job_id: UUID,
    owner: str,
    submission: Submission,
    idempotency_key: str | None,
) -> Job:
    if submission.webhook_url and not (
        services.settings.webhook_secret or webhook_secrets.has_secret(db, owner)
    ):
        detail = "the server has no CLONESPOT_WEBHOOK_SECRET, and this owner has no webhook secret"
        raise Problem(422, "webhooks_unavailable", detail)
    max_backlog, threshold = services.settings.max_backlog, services.settings.threshold
    try:
        row = lifecycle.enqueue_job(
            db, job_id, owner, submission, idempotency_key, max_backlog, threshold
        )
    except lifecycle.IdempotencyConflictError:
        detail = "this idempotency key was used with another file or other options"
        raise Problem(409, "idempotency_conflict", detail) from None
    except lifecycle.OriginalErasedError:
        raise job_not_found_error(submission.recheck_of or job_id) from None
    except lifecycle.BacklogFullError:
        detail = f"{max_backlog} of your {submission.priority} jobs are unfinished"
        raise Problem(429, "backlog_full", detail) from None
    return jobs.load_jobs(db, [row])[0]
