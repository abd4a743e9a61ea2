"""Private Postgres and Redis servers, bound to loopback and password-protected."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from clonespot.errors import UserError
from clonespot.local.data_directory import DataDirectory, write_private_file
from clonespot.local.install import install_servers
from clonespot.local.ports import LOOPBACK
from clonespot.local.supervisor import ManagedProcess
from clonespot.storage.filesystem import compute_reserved_bytes

MIN_WAL_MIB = 32  # two segments, the minimum that Postgres accepts

# Postgres refuses to run as root. This prefix runs it as `nobody` with CAP_DAC_OVERRIDE, so that it
# can access directories under root's home. Unlike a user namespace, it works in an unprivileged
# container.
_DROP_ROOT_COMMAND = (
    "setpriv --reuid=65534 --regid=65534 --clear-groups --securebits=+no_setuid_fixup "
    "--inh-caps=+dac_override --ambient-caps=+dac_override --pdeathsig=keep"
)


def prepare_postgres(
    data_directory: DataDirectory, port: int, password: str
) -> tuple[ManagedProcess, str]:
    """Create the cluster if necessary. Return the server, not yet started, and its URL."""
    cluster_directory = data_directory.postgres
    if not cluster_directory.exists():
        _create_cluster(cluster_directory, password)
    _remove_stale_pid_file(cluster_directory / "postmaster.pid")
    reserved_bytes = compute_reserved_bytes(shutil.disk_usage(cluster_directory).total)
    options = {
        "listen_addresses": LOOPBACK,
        "port": port,
        "unix_socket_directories": "",
        "max_connections": 300,  # enough for a worker on each of eight GPUs
        # The WAL must fit in the space that uploads leave free.
        "max_wal_size": f"{max(MIN_WAL_MIB, reserved_bytes // 2 // 2**20)}MB",
        "min_wal_size": f"{MIN_WAL_MIB}MB",
        "log_checkpoints": "off",
        "log_min_error_statement": "panic",
    }
    command = _build_postgres_command("postgres", cluster_directory)
    command += [f"--{name}={value}" for name, value in options.items()]
    # SIGINT requests a fast shutdown; SIGTERM would wait for every client to disconnect.
    server = ManagedProcess("postgres", command, data_directory.logs, stop_signal=signal.SIGINT)
    return server, f"postgresql://clonespot:{password}@{LOOPBACK}:{port}/clonespot"


def prepare_redis(
    data_directory: DataDirectory, port: int, password: str
) -> tuple[ManagedProcess, str]:
    """Write the configuration file. Return the server, not yet started, and its URL."""
    # Persistence is off: Redis holds only notifications, which the sweeper resends.
    lines = (f"bind {LOOPBACK}", f"port {port}", f"requirepass {password}", 'save ""')
    write_private_file(data_directory.redis_config, "\n".join(lines) + "\n")
    command = [str(install_servers() / "redis-server"), str(data_directory.redis_config)]
    server = ManagedProcess("redis", command, data_directory.logs)
    return server, f"redis://:{password}@{LOOPBACK}:{port}/0"


def _build_postgres_command(program: str, cluster_directory: Path, *arguments: str) -> list[str]:
    launcher = _DROP_ROOT_COMMAND.split() if os.geteuid() == 0 else []
    return [*launcher, str(install_servers() / program), *arguments, "-D", str(cluster_directory)]


def _create_cluster(cluster_directory: Path, password: str) -> None:
    """Initialize the cluster in a temporary directory, then rename it atomically."""
    temporary_directory = cluster_directory.with_suffix(".new")
    shutil.rmtree(temporary_directory, ignore_errors=True)
    options = "--username=clonespot --pwfile=/dev/stdin --auth=scram-sha-256 --locale=C -E UTF8"
    initdb = _build_postgres_command("initdb", temporary_directory, *options.split())
    single_user = _build_postgres_command("postgres", temporary_directory, "--single")
    for command, stdin in (
        (initdb, password),
        ([*single_user, "postgres"], "CREATE DATABASE clonespot"),
    ):
        result = subprocess.run(
            command, input=f"{stdin}\n", capture_output=True, text=True, cwd="/"
        )
        if result.returncode:
            raise UserError(
                f"cannot create the database in {cluster_directory}: {result.stderr.strip()}"
            )
    temporary_directory.rename(cluster_directory)


def _remove_stale_pid_file(pid_file: Path) -> None:
    """Postgres would mistake a zombie, or a process that reuses the pid, for a running server."""
    with suppress(FileNotFoundError, ValueError, psutil.Error):
        process = psutil.Process(int(pid_file.read_text().partition("\n")[0]))
        if process.status() != psutil.STATUS_ZOMBIE and process.name() == "postgres":
            return
    pid_file.unlink(missing_ok=True)
