"""Media storage in an S3-compatible bucket, configured by the standard `AWS_*` variables."""

import errno
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from uuid import UUID

from obstore.exceptions import BaseError
from obstore.store import S3Store

from clonespot.errors import UserError
from clonespot.media.errors import MediaError

if TYPE_CHECKING:
    from obstore.store import ClientConfig

# The size of a range request. Most images take one request, and a span of a long video downloads
# little beyond its own byte range.
BLOCK_BYTES = 4 * 2**20
LIST_PAGE_SIZE = 1000
MAX_ERROR_LENGTH = 300
# A crash during a multipart upload leaves parts that only a bucket lifecycle rule removes. A single
# PUT leaves nothing but buffers the whole file, so it is used up to this size.
MAX_SINGLE_PUT_BYTES = 16 * 2**20
WRITE_PROBE_KEY = ".write-probe"


def create_s3_store(url: str) -> S3Store:
    """Return a client for `s3://BUCKET/PREFIX`. It also trusts the CAs in `AWS_CA_BUNDLE`."""
    client_options: ClientConfig = {"allow_http": True, "connect_timeout": "3s", "timeout": "20s"}
    if ca_bundle_path := os.environ.get("AWS_CA_BUNDLE"):
        try:
            client_options["root_certificate"] = Path(ca_bundle_path).expanduser().read_bytes()
        except OSError as error:
            raise UserError(f"cannot read AWS_CA_BUNDLE: {error}") from None
    return S3Store.from_url(
        url,
        client_options=client_options,
        retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
    )


class S3Storage:
    """Stores each part at the key `PREFIX/JOB_ID/PART_INDEX`."""

    def __init__(self, url: str) -> None:
        self.url = url
        try:
            self._store = create_s3_store(url)
        except (BaseError, ValueError) as error:
            raise UserError(f"CLONESPOT_STORAGE_URL: {summarize_error(error)}") from None

    def create(self) -> None:
        """Do nothing: the operator creates the bucket."""

    def check_writable(self) -> None:
        """Exercise each permission that uploads and erasure need: put, delete and list."""
        with _translate_s3_errors():
            self._store.put(WRITE_PROBE_KEY, b"", use_multipart=False)
            with suppress(FileNotFoundError):  # another API's probe may have deleted it
                self._store.delete(WRITE_PROBE_KEY)
        self._has_objects()

    def check_free_space(self, byte_count: int = 0) -> None:
        """Do nothing: S3 does not report capacity."""

    def save(self, job_id: UUID, part_index: int, file: IO[bytes]) -> None:
        use_multipart = file.seek(0, os.SEEK_END) > MAX_SINGLE_PUT_BYTES
        file.seek(0)
        with _translate_s3_errors():
            self._store.put(
                f"{job_id}/{part_index}", file, use_multipart=use_multipart, max_concurrency=2
            )

    def open(self, job_id: UUID, part_index: int) -> IO[bytes]:
        with _translate_s3_errors(), suppress(FileNotFoundError):
            return io.BufferedReader(_RangeReader(self._store, f"{job_id}/{part_index}"))
        if not self._has_objects():
            raise OSError(errno.EIO, f"{self.url} is empty; is it the storage that the API uses?")
        raise MediaError("media_missing", "the upload is missing from the media bucket")

    def delete(self, job_id: UUID) -> None:
        with _translate_s3_errors():
            for page in self._store.list(str(job_id), chunk_size=LIST_PAGE_SIZE):
                self._store.delete([entry["path"] for entry in page])

    def list_jobs_stored_before(self, timestamp: float) -> Iterator[Sequence[UUID]]:
        with _translate_s3_errors():
            for page in self._store.list(chunk_size=LIST_PAGE_SIZE):
                job_ids = set()
                for entry in page:
                    with suppress(ValueError):
                        if entry["last_modified"].timestamp() < timestamp:
                            job_ids.add(UUID(entry["path"].rpartition("/")[0]))
                yield list(job_ids)

    def _has_objects(self) -> bool:
        with _translate_s3_errors():
            return bool(next(self._store.list(chunk_size=1), None))


class _RangeReader(io.RawIOBase):
    """A seekable object reader that caches the first block and the most recent one.

    Unlike obstore's reader, it fails with `EIO`, which no decoder mistakes for a damaged file.
    """

    def __init__(self, store: S3Store, key: str) -> None:
        self._store, self._key, self._position = store, key, 0
        response = store.get(key, options={"range": (0, BLOCK_BYTES)})
        self._size = response.meta["size"]
        self._first_block = memoryview(response.bytes())
        self._cached_index, self._cached_block = 0, self._first_block

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        block_index, offset = divmod(self._position, BLOCK_BYTES)
        content = self._read_block(block_index)[offset:][: len(buffer)]
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def _read_block(self, block_index: int) -> memoryview:
        if block_index == 0:
            return self._first_block
        if block_index != self._cached_index:
            with _translate_s3_errors():
                block = self._store.get_range(
                    self._key, start=block_index * BLOCK_BYTES, length=BLOCK_BYTES
                )
            self._cached_index, self._cached_block = block_index, memoryview(block)
        return self._cached_block


@contextmanager
def _translate_s3_errors() -> Iterator[None]:
    """Re-raise any obstore error as `OSError(EIO)`, which callers treat as an outage."""
    try:
        yield
    except (BaseError, OSError) as error:
        raise OSError(errno.EIO, summarize_error(error)) from None


def summarize_error(error: Exception) -> str:
    return str(error).partition("\n")[0][:MAX_ERROR_LENGTH]
