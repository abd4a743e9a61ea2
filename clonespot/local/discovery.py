"""Service discovery for `up`: each instance symlinks its data directory under its pid."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from dotenv import dotenv_values


@contextmanager
def register_instance(data_directory: Path) -> Iterator[None]:
    """Make this process discoverable by other commands for the duration of the context."""
    link = _get_registry_directory() / str(os.getpid())
    with suppress(OSError):  # `up` must still serve without a writable home directory
        link.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(data_directory)
    try:
        yield
    finally:
        with suppress(OSError):
            link.unlink()


def read_running_settings() -> list[dict[str, str | None]]:
    """Return the parsed `env` file of each running `up`, most recently started first."""
    instances = []
    for link in _get_registry_directory().glob("[0-9]*"):
        with suppress(OSError, ValueError):
            os.kill(int(link.name), 0)  # raises if the process has exited
            settings = dotenv_values(link / "env", interpolate=False)
            instances.append((link.lstat().st_mtime, settings))
    instances.sort(key=lambda instance: instance[0], reverse=True)
    return [settings for _, settings in instances if settings]


def _get_registry_directory() -> Path:
    return platformdirs.user_state_path("clonespot") / "running"
