"""The data directory: all state that `up` persists between runs."""

import base64
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from clonespot.errors import UserError
from clonespot.local.env_file import EnvFile

SECRET_BYTES = 24


def _generate_password() -> str:
    return secrets.token_hex(SECRET_BYTES)


def _generate_webhook_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(SECRET_BYTES)).decode()}"


class InstanceState(BaseModel):
    """The contents of `state.json`: generated credentials and the most recently used ports."""

    postgres_password: str = Field(default_factory=_generate_password)
    postgres_port: int | None = None
    redis_password: str = Field(default_factory=_generate_password)
    redis_port: int | None = None
    flower_password: str = Field(default_factory=_generate_password)
    webhook_secret: str = Field(default_factory=_generate_webhook_secret)
    api_key: str | None = None
    path: str | None = None
    """The data directory's path on the latest start."""
    generated_env_lines: list[str] | None = None


class DataDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.env = self.path / "env"
        self.postgres = self.path / "postgres"
        self.media = self.path / "media"
        self.logs = self.path / "logs"
        self.redis_config = self.path / "redis.conf"
        self.pid_file = self.path / "processes.json"
        self._state_file = self.path / "state.json"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the directory if necessary, and hold its exclusive lock."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            acquired_lock = FileLock(self.path / "lock", mode=0o600).acquire(timeout=0.5)
        except Timeout:
            raise UserError(f"another `clonespot up` is already running on {self.path}") from None
        with acquired_lock:
            self.logs.mkdir(mode=0o700, exist_ok=True)
            yield

    def load_state(self) -> InstanceState:
        if self._state_file.exists():
            return InstanceState.model_validate_json(self._state_file.read_bytes())
        if self.postgres.exists():
            raise UserError(f"{self._state_file}, which holds the database password, is missing")
        return InstanceState(generated_env_lines=[])

    def save_state(self, state: InstanceState) -> None:
        write_private_file(self._state_file, state.model_dump_json(indent=2))

    def read_env(self) -> EnvFile:
        return EnvFile(self.env, self.load_state().generated_env_lines)

    def write_env(self, variables: Mapping[str, str]) -> None:
        """Replace the generated lines of `env` with `variables`, and keep the user's lines."""
        text, generated_lines = self.read_env().render(dict(sorted(variables.items())))
        state = self.load_state()
        if state.generated_env_lines is not None:
            # Record both versions first, so that a crash cannot turn either into the user's lines.
            state.generated_env_lines += generated_lines
            self.save_state(state)
        write_private_file(self.env, text)
        state.generated_env_lines = generated_lines
        self.save_state(state)

    def is_relocated(self) -> bool:
        """Return whether this directory was copied or moved since its latest start."""
        if recorded_path := self.load_state().path:
            return recorded_path != str(self.path)
        storage_url = self.read_env().generated_variables.get("CLONESPOT_STORAGE_URL")
        return storage_url is not None and self.is_foreign_media(storage_url)

    def is_foreign_media(self, storage_url: str) -> bool:
        """Return whether `storage_url` is the media of another data directory.

        That includes this directory's former location, where nothing is left after a move.
        """
        url = urlsplit(storage_url)
        path = Path(unquote(url.path) if url.scheme else storage_url).absolute()
        if url.scheme not in ("", "file") or path.name != self.media.name or path == self.media:
            return False
        was_moved = not path.exists() and self.media.exists()
        return was_moved or path.with_name(self._state_file.name).exists()


def write_private_file(path: Path, text: str) -> None:
    """Replace `path` atomically with a file that has mode 0600 from its creation."""
    temporary_path = path.with_name(f"{path.name}.new")
    with open(temporary_path, "wb", opener=partial(os.open, mode=0o600)) as file:
        file.write(text.encode(errors="surrogateescape"))
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)
