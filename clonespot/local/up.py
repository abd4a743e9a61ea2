"""Starts every component in dependency order, supervises them, and stops them on a signal."""

import os
import signal
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from sqlalchemy import Engine

from clonespot.errors import UserError
from clonespot.local import discovery, ports, servers
from clonespot.local.data_directory import DataDirectory, InstanceState
from clonespot.local.gpus import build_workers
from clonespot.local.ports import LOOPBACK
from clonespot.local.restore import restore_database
from clonespot.local.supervisor import ManagedProcess, Supervisor
from clonespot.migrations import migrate
from clonespot.settings import Settings
from clonespot.storage import open_storage
from clonespot.store import database, keys

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
POLL_INTERVAL_SECONDS = 0.2
# These describe one worker's hardware, so a worker that joins from `env` must not inherit them.
PER_WORKER_SETTINGS = frozenset(["device", "threads", "concurrency"])


def run_service(
    data_directory: DataDirectory,
    settings: Settings,
    api_port: int,
    flower_port: int,
    on_ready: Callable[[Mapping[str, str]], None],
    dump_path: Path | None = None,
) -> None:
    """Run until a stop signal raises `SystemExit`.

    `on_ready` receives the variables written to `env`. `dump_path` is a backup to restore first.
    """
    if api_port == flower_port:
        raise UserError(f"the API and Flower cannot both use port {api_port}")
    _set_stop_signal_handler(lambda *_: sys.exit(0))
    with ExitStack() as cleanup:
        cleanup.enter_context(data_directory.lock())
        if data_directory.is_relocated():
            _detach_from_original(data_directory)
        supervisor = Supervisor(data_directory.pid_file)
        supervisor.kill_orphans()
        ports.require_free_port(LOOPBACK, api_port, "--port")
        ports.require_free_port(LOOPBACK, flower_port, "--flower-port")
        cleanup.callback(supervisor.stop)
        # Runs before `supervisor.stop`, so that a second Ctrl-C cannot interrupt the shutdown.
        cleanup.callback(_set_stop_signal_handler, lambda *_: None)

        env = {"CLONESPOT_URL": f"http://{LOOPBACK}:{api_port}"}
        env |= _start_backing_services(data_directory, settings, supervisor, dump_path)
        env = _get_shared_settings(settings) | env
        data_directory.write_env(env)
        cleanup.enter_context(discovery.register_instance(data_directory.path))
        logs = data_directory.logs
        supervisor.start(
            ManagedProcess.for_clonespot_command(["api", "--port", str(api_port)], logs, env),
            *build_workers(settings, logs, env),
            ManagedProcess.for_clonespot_command(["flower", "--port", str(flower_port)], logs, env),
        )
        supervisor.wait_until(lambda: ports.is_listening(api_port), "the API")
        supervisor.wait_until(lambda: ports.is_listening(flower_port), "Flower")
        on_ready(env)
        while True:
            time.sleep(POLL_INTERVAL_SECONDS)
            for child in supervisor.restart_exited():
                message = f"Restarted {child.name} after it exited; see {child.log_path}"
                with suppress(OSError):  # a closed stderr pipe must not stop the service
                    print(message, file=sys.stderr)


def _detach_from_original(data_directory: DataDirectory) -> None:
    """Discard the state that a copied data directory shares with its original."""
    data_directory.pid_file.unlink(missing_ok=True)  # it lists the original's processes
    # A shell may still hold the original's `env`. On the same ports, a worker started there would
    # pair this directory's database with the original's media.
    state = data_directory.load_state()
    state.postgres_port = state.redis_port = None
    data_directory.save_state(state)


def _get_shared_settings(settings: Settings) -> dict[str, str]:
    """Return the explicitly set variables that every component of the service must agree on."""
    variables = {}
    for field_name in sorted(settings.model_fields_set - PER_WORKER_SETTINGS):
        name = f"CLONESPOT_{field_name.upper()}"
        value = os.environ.get(name) or str(getattr(settings, field_name))
        is_weights_path = field_name in ("screen", "localizer") and os.path.isfile(value)
        variables[name] = os.path.abspath(value) if is_weights_path else value
    return variables


def _start_backing_services(
    data_directory: DataDirectory,
    settings: Settings,
    supervisor: Supervisor,
    dump_path: Path | None,
) -> dict[str, str]:
    """Start Postgres and Redis unless `settings` names external ones; return the variables."""
    state = data_directory.load_state()
    # A URL that contains this directory's password came from its `env`: it names the local server.
    database_url, redis_url = settings.database_url or "", settings.redis_url or ""
    is_local_database = not database_url or state.postgres_password in database_url
    if dump_path and not is_local_database:
        raise UserError("--restore needs CLONESPOT_DATABASE_URL unset; or run pg_restore yourself")
    storage_url = settings.storage_url
    if not storage_url or (is_local_database and data_directory.is_foreign_media(storage_url)):
        storage_url = data_directory.media.as_uri()
    storage = open_storage(storage_url)

    state.path = str(data_directory.path)
    state.postgres_port = postgres_port = ports.find_free_port(state.postgres_port)
    state.redis_port = redis_port = ports.find_free_port(state.redis_port)
    data_directory.save_state(state)

    if not redis_url or state.redis_password in redis_url:
        server, redis_url = servers.prepare_redis(data_directory, redis_port, state.redis_password)
        supervisor.start(server)
    if is_local_database:
        server, database_url = servers.prepare_postgres(
            data_directory, postgres_port, state.postgres_password
        )
        supervisor.start(server)
        engine = database.create_engine(database_url)
        supervisor.wait_until(lambda: database.is_reachable(engine), "Postgres")
    else:
        engine = database.create_engine(database_url)
    migrate(engine)  # also creates the role that a dump's grants refer to
    if dump_path:
        engine.dispose()
        restore_database(database_url, dump_path)
    api_key = _ensure_moderator_key(engine, data_directory, state)
    engine.dispose()
    return {
        "CLONESPOT_API_KEY": api_key,
        "CLONESPOT_DATABASE_URL": database_url,
        "CLONESPOT_REDIS_URL": redis_url,
        "CLONESPOT_STORAGE_URL": storage.url,
        "CLONESPOT_WEBHOOK_SECRET": settings.webhook_secret or state.webhook_secret,
        "CLONESPOT_FLOWER_AUTH": settings.flower_auth or f"admin:{state.flower_password}",
    }


def _ensure_moderator_key(
    engine: Engine, data_directory: DataDirectory, state: InstanceState
) -> str:
    """Return the saved API key, or a new one if it is missing or revoked."""
    with engine.begin() as db:
        if not (state.api_key and keys.authenticate(db, state.api_key)):
            state.api_key = keys.create_key(db, "local", keys.Role.MODERATE)
    data_directory.save_state(state)
    return state.api_key


def _set_stop_signal_handler(handler: Callable[..., None]) -> None:
    for signal_number in STOP_SIGNALS:
        # Under nohup, SIGHUP stays ignored.
        if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, handler)
