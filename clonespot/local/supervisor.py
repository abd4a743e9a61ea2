"""Process supervision: start child processes, restart those that exit, and leave no orphans."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import psutil
from celery.platforms import set_pdeathsig  # type: ignore[attr-defined]

from clonespot.errors import USAGE_EXIT_STATUS, UserError

START_TIMEOUT_SECONDS = 120
STOP_TIMEOUT_SECONDS = 15
MIN_RESTART_INTERVAL_SECONDS = 2
MAX_LOG_BYTES = 10 * 2**20
LOG_TAIL_LINE_COUNT = 8


@dataclass(eq=False)
class ManagedProcess:
    """A restartable child process whose output is appended to `log_path`."""

    name: str
    command: Sequence[str]
    log_directory: Path
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    stop_signal: int = signal.SIGTERM
    fatal_exit_status: int | None = None
    """The exit status that indicates a permanent error, which a restart would not fix."""
    process: psutil.Popen = field(init=False)
    started_at: float = field(init=False)

    @classmethod
    def for_clonespot_command(
        cls, arguments: Sequence[str], log_directory: Path, env: Mapping[str, str], name: str = ""
    ) -> ManagedProcess:
        command = [sys.executable, "-P", "-m", "clonespot", *arguments]
        return cls(
            name or arguments[0], command, log_directory, env, fatal_exit_status=USAGE_EXIT_STATUS
        )

    @property
    def log_path(self) -> Path:
        return self.log_directory / f"{self.name}.log"

    def start(self) -> None:
        with self.log_path.open("ab") as log_file:
            self._log_offset = log_file.tell()
            self.process = psutil.Popen(
                self.command,
                env={**os.environ, **self.env},
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                # Ctrl-C must reach only the supervisor, which stops the children in order.
                start_new_session=True,
                preexec_fn=partial(set_pdeathsig, "SIGKILL"),
            )
        self.started_at = time.monotonic()

    def rotate_log(self) -> None:
        """Copy and truncate an oversized log; renaming would not work while it is open."""
        with suppress(OSError):
            if self.log_path.stat().st_size > MAX_LOG_BYTES:
                shutil.copyfile(self.log_path, self.log_path.with_suffix(".old.log"))
                os.truncate(self.log_path, 0)
                self._log_offset = 0

    def read_log_tail(self) -> str:
        """Return an error message with the last lines logged since the latest start."""
        output = self.log_path.read_bytes()[self._log_offset :].decode(errors="replace")
        tail = output.splitlines()[-LOG_TAIL_LINE_COUNT:]
        return "\n".join([f"{self.name} exited; the last lines of {self.log_path} are:", *tail])


def stop_processes(children: Sequence[ManagedProcess]) -> None:
    """Send each stop signal, wait up to `STOP_TIMEOUT_SECONDS`, then kill the process trees."""
    running = [child for child in children if child.process.poll() is None]
    process_trees = [process for child in running for process in _list_process_tree(child.process)]
    _send_signal(process_trees, signal.SIGCONT)
    for child in running:
        _send_signal([child.process], child.stop_signal)
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    for child in running:
        with suppress(psutil.TimeoutExpired):
            child.process.wait(max(0, deadline - time.monotonic()))
    _send_signal(process_trees, signal.SIGKILL)
    for child in running:
        child.process.wait()


class Supervisor:
    def __init__(self, pid_file: Path) -> None:
        """`pid_file` lists the children, so that the next run can kill them after a crash."""
        self._pid_file = pid_file
        self._groups: list[list[ManagedProcess]] = []
        self._children: list[ManagedProcess] = []

    def kill_orphans(self) -> None:
        """Kill the processes in `pid_file` that survived an earlier supervisor."""
        with suppress(FileNotFoundError, ValueError):
            for pid, create_time in json.loads(self._pid_file.read_text()):
                with suppress(psutil.Error):
                    if (process := psutil.Process(pid)).create_time() == create_time:
                        process_tree = _list_process_tree(process)
                        _send_signal(process_tree, signal.SIGKILL)
                        psutil.wait_procs(process_tree, timeout=1)

    def start(self, *children: ManagedProcess) -> None:
        """Start `children` as a group. Groups are stopped in reverse order of starting."""
        self._groups.append([])
        for child in children:
            child.start()
            self._groups[-1].append(child)
            self._children.append(child)
        self._write_pid_file()

    def wait_until(self, is_ready: Callable[[], bool], service_name: str) -> None:
        """Poll `is_ready`. Raise `UserError` if a child exits or the start timeout expires."""
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not is_ready():
            for child in self._children:
                if child.process.poll() is not None:
                    raise UserError(child.read_log_tail())
            if time.monotonic() > deadline:
                raise UserError(f"{service_name} was not ready within {START_TIMEOUT_SECONDS} s")
            time.sleep(0.05)

    def restart_exited(self) -> list[ManagedProcess]:
        """Restart and return the exited children. Raise `UserError` on a fatal exit status."""
        restarted = []
        for child in self._children:
            child.rotate_log()
            if (exit_status := child.process.poll()) is None:
                continue
            if exit_status == child.fatal_exit_status:
                raise UserError(child.read_log_tail())
            if time.monotonic() - child.started_at > MIN_RESTART_INTERVAL_SECONDS:
                with suppress(OSError):  # out of memory or disk space: retry on the next call
                    child.start()
                    restarted.append(child)
                    self._write_pid_file()
        return restarted

    def stop(self) -> None:
        for group in reversed(self._groups):
            stop_processes(group)
        self._pid_file.unlink(missing_ok=True)

    def _write_pid_file(self) -> None:
        entries = [(child.process.pid, child.process.create_time()) for child in self._children]
        with suppress(OSError):  # a full disk must not stop the supervisor
            self._pid_file.write_text(json.dumps(entries))


def _list_process_tree(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def _send_signal(processes: Sequence[psutil.Process], signal_number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(signal_number)
