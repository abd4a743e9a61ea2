"""One command for each server component, and database and storage maintenance."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
lazy from sqlalchemy.exc import DBAPIError

from clonespot.cli.terminal import print_error
from clonespot.errors import UserError
lazy from clonespot import migrations
lazy from clonespot.api.server import run_api
lazy from clonespot.local.ports import require_free_port
lazy from clonespot.logs import configure_logging
lazy from clonespot.process import clear_celery_environment
lazy from clonespot.results import MODEL_STAGES
lazy from clonespot.settings import Settings, load_settings
lazy from clonespot.storage import open_storage
lazy from clonespot.store import database, erasure
lazy from clonespot.workers.flower.server import run_flower
lazy from clonespot.workers.worker import Worker

HostOption = Annotated[str, typer.Option(help="The address to listen on.")]
PortOption = Annotated[int, typer.Option(min=1, max=65535)]

MIN_ORPHAN_AGE_SECONDS = 24 * 3600
_UNDEFINED_TABLE = "42P01"  # SQLSTATE


def api(host: HostOption = "127.0.0.1", port: PortOption = 8000) -> None:
    """Serve the HTTP API."""
    require_free_port(host, port, "--port")
    run_api(_configure_process(), host, port)


def worker(
    queues: Annotated[str, typer.Option(help="The stages to run.")] = "screen,localize",
    alive_file: Annotated[
        Path | None, typer.Option(help="Touch this file every few seconds, for a liveness probe.")
    ] = None,
) -> None:
    """Run a Celery worker."""
    names = {name.strip() for name in queues.split(",")}
    stages = tuple(stage for stage in MODEL_STAGES if stage in names)
    if len(stages) < len(names):
        raise UserError("--queues must be screen, localize or screen,localize")

    raise typer.Exit(Worker(_configure_process(), stages, alive_file).run())


def flower(host: HostOption = "127.0.0.1", port: PortOption = 5555) -> None:
    """Serve Flower, which shows the workers, the backlog, and failed and forged jobs."""
    require_free_port(host, port, "--port")
    run_flower(_configure_process(), host, port)


def migrate() -> None:
    """Create or update the database's tables."""
    with exit_on_database_error():
        migrations.migrate(database.create_engine(_configure_process().require("database_url")))
    print("The database is up to date.")


def orphans(
    delete: Annotated[bool, typer.Option("--delete", help="Delete them too.")] = False,
) -> None:
    """List uploads, over a day old, that belong to no job. A crash during a request leaves one."""
    settings = _configure_process()
    engine = database.create_engine(settings.require("database_url"))
    storage = open_storage(settings.require("storage_url"))
    for job_ids in storage.list_jobs_stored_before(time.time() - MIN_ORPHAN_AGE_SECONDS):
        with exit_on_database_error(), engine.begin() as db:
            referenced = erasure.filter_jobs_with_media(db, job_ids)
        for job_id in set(job_ids) - referenced:
            print(job_id)
            if delete:
                storage.delete(job_id)


@contextmanager
def exit_on_database_error() -> Iterator[None]:
    """Print a Postgres error as one line, and exit with status 1."""
    try:
        yield
    except DBAPIError as error:
        if getattr(error.orig, "pgcode", None) == _UNDEFINED_TABLE:
            print_error("run `clonespot migrate` first")
        else:
            print_error(f"Postgres: {database.describe_error(error)}")
        raise typer.Exit(1) from None


def _configure_process() -> Settings:
    """Load the settings and apply the process-wide configuration of a server command."""
    settings = load_settings()
    configure_logging(settings.log_level)
    clear_celery_environment()
    return settings
