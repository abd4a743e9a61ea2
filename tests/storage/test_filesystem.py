import io
import shutil
from types import SimpleNamespace
from uuid import uuid4

import pytest

from clonespot.storage import open_storage
from clonespot.storage.errors import StorageFullError
from clonespot.storage.filesystem import compute_reserved_bytes

MIB = 2**20


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


@pytest.fixture
def storage(tmp_path, monkeypatch):
    """Storage on a simulated 8 MiB filesystem, of which 2 MiB are reserved."""

    def get_disk_usage(_):
        used_bytes = sum(path.stat().st_size for path in list_files(tmp_path))
        return SimpleNamespace(total=8 * MIB, free=8 * MIB - used_bytes)

    monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)
    return open_storage(str(tmp_path))


@pytest.mark.parametrize(("total_mib", "expected_mib"), [(400, 100), (4096, 1024), (10**6, 1024)])
def test_compute_reserved_bytes(total_mib, expected_mib):
    assert compute_reserved_bytes(total_mib * MIB) == expected_mib * MIB


def test_save_keeps_the_reserve_and_delete_frees_space(storage, tmp_path):
    job_id = uuid4()
    storage.save(job_id, 0, io.BytesIO(bytes(5 * MIB)))
    with pytest.raises(StorageFullError, match="must leave 2 MiB"):
        storage.save(uuid4(), 0, io.BytesIO(bytes(2 * MIB)))
    assert len(list_files(tmp_path)) == 1

    storage.delete(job_id)
    storage.save(job_id, 0, io.BytesIO(bytes(2 * MIB)))
    with storage.open(job_id, 0) as file:
        assert file.read() == bytes(2 * MIB)


def test_save_stops_when_another_writer_takes_the_space(storage, tmp_path):
    other_path = tmp_path / "other"

    class RacingFile(io.BytesIO):
        def read(self, size):
            other_path.write_bytes(bytes(4 * MIB))
            return super().read(size)

    with pytest.raises(StorageFullError):
        storage.save(uuid4(), 0, RacingFile(bytes(4 * MIB)))
    assert list_files(tmp_path) == [other_path]


def test_check_writable_fails_once_uploads_have_filled_the_disk(storage):
    storage.check_writable()
    storage.save(uuid4(), 0, io.BytesIO(bytes(6 * MIB - 1000)))
    with pytest.raises(StorageFullError):
        storage.check_writable()
