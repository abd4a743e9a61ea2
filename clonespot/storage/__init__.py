"""Media storage. Each job's upload is stored under a prefix that no other job shares."""

from collections.abc import Iterator, Sequence
from typing import IO, Protocol
from urllib.parse import unquote, urlsplit
from uuid import UUID

from clonespot.errors import UserError
lazy from clonespot.storage.filesystem import FilesystemStorage
lazy from clonespot.storage.s3 import S3Storage


class MediaStorage(Protocol):
    """Stores uploads by job id and part index. A file has one part; a frame set has one per frame.

    An `OSError` from any method is a storage outage, and must not count against a job.
    """

    url: str

    def create(self) -> None:
        """Create the storage root, if the backend manages it."""

    def check_writable(self) -> None:
        """Raise `OSError` if the storage cannot accept an upload. May write a probe object."""

    def check_free_space(self, byte_count: int = 0) -> None:
        """Raise `StorageFullError` if `byte_count` more bytes do not fit. Makes no request."""

    def save(self, job_id: UUID, part_index: int, file: IO[bytes]) -> None:
        """Store `file` atomically and durably. Raise `StorageFullError` if it does not fit."""

    def open(self, job_id: UUID, part_index: int) -> IO[bytes]:
        """Open a part. Raise `MediaError` if the storage is available but the part is missing."""

    def delete(self, job_id: UUID) -> None:
        """Delete every part of `job_id`. Idempotent."""

    def list_jobs_stored_before(self, timestamp: float) -> Iterator[Sequence[UUID]]:
        """Yield batches of ids of the jobs whose uploads predate the Unix time `timestamp`."""


def open_storage(storage_url: str) -> MediaStorage:
    """Return the backend for `storage_url`: a path, a `file://` URL or an `s3://` URL."""
    url = urlsplit(storage_url)
    if url.scheme == "s3" and url.netloc and "@" not in url.netloc:
        return S3Storage(storage_url)
    if url.scheme in ("", "file") and url.netloc in ("", "localhost"):
        return FilesystemStorage(unquote(url.path) if url.scheme else storage_url)
    raise UserError("CLONESPOT_STORAGE_URL must be a path, file:///PATH or s3://BUCKET/PREFIX")
