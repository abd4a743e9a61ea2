"""Submits the objects under an S3 prefix by URL, without downloading them.

A backfill keeps no local state. Each object's idempotency key derives from its URL, its ETag and
the options, so a repeated run gets the existing jobs back and creates only the missing ones.
"""

import hashlib
import json
import time
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from clonespot.cli.batch import to_reference
from clonespot.client import BatchItem, Client, Job, Options, Refusal
from clonespot.errors import UserError

BATCH_SIZE = 100
# Submissions run this many jobs ahead of the reports: enough to keep the workers busy, and a bound
# on memory.
MAX_UNREPORTED_JOBS = 2000
BACKLOG_RETRY_SECONDS = 1
# Failures that the object's content did not cause. A later run submits such an object again.
RETRYABLE_ERROR_CODES = frozenset(
    ["fetch_failed", "fetch_timed_out", "url_not_allowed", "worker_lost", "media_missing"]
)


class S3Object(NamedTuple):
    url: str
    etag: str


def submit_prefix(
    client: Client, prefix_url: str, options: Options
) -> Iterator[tuple[str, Job | Refusal]]:
    """Submit each object under `prefix_url`, and yield its URL and its job in key order."""
    unreported: deque[tuple[str, Job | Refusal]] = deque()
    for objects in batched(list_objects(prefix_url), BATCH_SIZE, strict=False):
        items = [_build_item(s3_object, options) for s3_object in objects]
        results = _submit_items(client, items)
        unreported.extend(zip((item["url"] for item in items), results, strict=True))
        while len(unreported) > MAX_UNREPORTED_JOBS:
            yield unreported.popleft()
    if not unreported:
        raise UserError(f"there are no objects under {prefix_url}")
    yield from unreported


def list_objects(prefix_url: str) -> Iterator[S3Object]:
    """Yield the object that `prefix_url` names, if any, and every object below it.

    The prefix matches whole path segments: `photos` does not match `photos-private/a.jpg`.
    This uses boto3, which reads the user's AWS profiles. obstore does not, and it aborts a
    listing at the first key that has an empty segment or a control character.
    """
    bucket, _, prefix = prefix_url.removeprefix("s3://").partition("/")

    def to_objects(page: dict[str, Any]) -> Iterator[S3Object]:
        for entry in page.get("Contents", ()):
            if not entry["Key"].endswith("/"):  # consoles create such keys as directory markers
                yield S3Object(f"s3://{bucket}/{entry['Key']}", entry["ETag"])

    try:
        s3 = boto3.Session().client("s3")
        if prefix and not prefix.endswith("/"):
            first_page = s3.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=1)
            yield from (match for match in to_objects(first_page) if match.url == prefix_url)
            prefix += "/"
        for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
            yield from to_objects(page)
    except (BotoCoreError, ClientError, ValueError) as error:
        raise OSError(f"cannot list {prefix_url}: {error}") from None


def _build_item(s3_object: S3Object, options: Options) -> BatchItem:
    return {
        **options,
        "url": s3_object.url,
        "reference": to_reference(s3_object.url),
        "idempotency_key": _derive_idempotency_key(s3_object, options),
    }


def _derive_idempotency_key(*values: object) -> str:
    return f"backfill-{hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()}"


def _submit_items(client: Client, items: Sequence[BatchItem]) -> list[Job | Refusal]:
    """Return a result per item. Waits while the backlog is full, and retries failed downloads."""
    results: dict[int, Job | Refusal] = {}
    pending = dict(enumerate(items))
    while pending:
        is_backlog_full = False
        responses = client.submit_batch(list(pending.values()))
        for index, response in zip(list(pending), responses, strict=True):
            if isinstance(response, Refusal) and response.error.code == "backlog_full":
                is_backlog_full = True
            elif isinstance(response, Job) and _is_retryable_failure(response):
                # A new job is never failed, so this one is from an earlier run. The next key
                # derives from its id, so that later runs follow the same chain of attempts.
                pending[index]["idempotency_key"] = _derive_idempotency_key(str(response.id))
            else:
                results[index] = response
                del pending[index]
        if is_backlog_full:
            time.sleep(BACKLOG_RETRY_SECONDS)
    return [results[index] for index in range(len(items))]


def _is_retryable_failure(job: Job) -> bool:
    return job.error is not None and job.error.code in RETRYABLE_ERROR_CODES
