"""Media storage in a directory, laid out as `SHARD/JOB_ID/PART_INDEX`."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO
from uuid import UUID, uuid4

from clonespot.media.errors import MediaError
from clonespot.storage.errors import StorageFullError

COPY_BUFFER_BYTES = 2**20
MAX_RESERVED_BYTES = 2**30


def compute_reserved_bytes(filesystem_bytes: int) -> int:
    """Return the free space that uploads must leave on a filesystem of size `filesystem_bytes`.

    Postgres may share the filesystem. It needs that space to finish accepted jobs, and to commit
    the erasures that free more.
    """
    return min(MAX_RESERVED_BYTES, filesystem_bytes // 4)


class FilesystemStorage:
    def __init__(self, root_path: str) -> None:
        self._root = Path(root_path).absolute()
        self.url = self._root.as_uri()

    def create(self) -> None:
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def check_writable(self) -> None:
        if not os.access(self._root, os.W_OK):
            raise OSError("the media directory is missing or read-only")
        # Uploads stop just short of the reserve, so without a margin this check would never fail.
        self.check_free_space(compute_reserved_bytes(shutil.disk_usage(self._root).total) // 4)

    def check_free_space(self, byte_count: int = 0) -> None:
        usage = shutil.disk_usage(self._root)
        reserved_bytes = compute_reserved_bytes(usage.total)
        if usage.free - byte_count < reserved_bytes:
            raise StorageFullError(
                f"the media filesystem is full: it has {usage.free // 2**20} MiB free, "
                f"and uploads must leave {reserved_bytes // 2**20} MiB"
            )

    def save(self, job_id: UUID, part_index: int, file: IO[bytes]) -> None:
        self.check_free_space(file.seek(0, os.SEEK_END))
        job_directory = self._get_job_directory(job_id)
        shard_directory = job_directory.parent
        if not shard_directory.exists():
            # No `parents=True`: a missing root is how workers detect an unmounted volume.
            shard_directory.mkdir(exist_ok=True)
            _fsync_path(self._root)
        job_directory.mkdir(exist_ok=True)
        temporary_path = job_directory / uuid4().hex
        file.seek(0)
        try:
            with temporary_path.open("xb") as destination:
                while block := file.read(COPY_BUFFER_BYTES):
                    self.check_free_space(len(block))  # concurrent uploads share the free space
                    destination.write(block)
        except OSError:
            temporary_path.unlink(missing_ok=True)
            raise
        part_path = temporary_path.rename(job_directory / str(part_index))
        for path in (part_path, job_directory, shard_directory):
            _fsync_path(path)

    def open(self, job_id: UUID, part_index: int) -> IO[bytes]:
        try:
            return (self._get_job_directory(job_id) / str(part_index)).open("rb")
        except FileNotFoundError:
            self._check_mounted()
            raise MediaError(
                "media_missing", "the upload is missing from the media directory"
            ) from None

    def delete(self, job_id: UUID) -> None:
        try:
            shutil.rmtree(self._get_job_directory(job_id))
        except FileNotFoundError:
            self._root.stat()  # raises if the root itself is missing, which is an outage

    def list_jobs_stored_before(self, timestamp: float) -> Iterator[Sequence[UUID]]:
        for shard_directory in self._root.glob("[0-9a-f][0-9a-f]"):
            job_ids = []
            for job_directory in shard_directory.iterdir():
                with suppress(ValueError, FileNotFoundError):
                    if job_directory.stat().st_mtime < timestamp:
                        job_ids.append(UUID(job_directory.name))
            yield job_ids

    def _check_mounted(self) -> None:
        if not any(self._root.iterdir()):
            raise OSError(f"{self._root} is empty; its volume may not be mounted")

    def _get_job_directory(self, job_id: UUID) -> Path:
        return self._root / job_id.hex[:2] / str(job_id)


def _fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
