"""Restores a `pg_dump` archive into the Postgres server of a data directory."""

import os
import subprocess
from pathlib import Path

from sqlalchemy import make_url, text

from clonespot.errors import UserError
from clonespot.local.install import install_servers
from clonespot.migrations import migrate
from clonespot.store import database

STAGING_DATABASE = "clonespot_restore"


def restore_database(database_url: str, dump_path: Path) -> None:
    """Replace the migrated database at `database_url`, which must have no jobs, with a dump.

    The dump is loaded and migrated in a staging database, so a failure changes nothing.
    """
    server_url, _, database_name = database_url.rpartition("/")
    engine = database.create_engine(database_url)
    with engine.connect() as db:
        has_jobs = db.scalar(text("SELECT EXISTS (SELECT FROM jobs)"))
    engine.dispose()
    if has_jobs:
        raise UserError("--restore would replace existing jobs; give --data a new directory")

    admin_engine = database.create_engine(f"{server_url}/postgres")
    with admin_engine.connect() as db:
        db.execution_options(isolation_level="AUTOCOMMIT")
        drop_staging_database = text(f"DROP DATABASE IF EXISTS {STAGING_DATABASE} (FORCE)")
        db.execute(drop_staging_database)
        db.execute(text(f"CREATE DATABASE {STAGING_DATABASE}"))
        try:
            _load_dump(f"{server_url}/{STAGING_DATABASE}", dump_path)
            db.execute(text(f"DROP DATABASE {database_name} (FORCE)"))
            db.execute(text(f"ALTER DATABASE {STAGING_DATABASE} RENAME TO {database_name}"))
        finally:
            db.execute(drop_staging_database)
    admin_engine.dispose()


def _load_dump(database_url: str, dump_path: Path) -> None:
    url = make_url(database_url)
    command = [str(install_servers() / "pg_restore"), "--no-owner", "--single-transaction"]
    # The password goes in the environment, because other users can read a command line.
    command += [f"--dbname={url._replace(password=None)}", str(dump_path.absolute())]
    env = os.environ | {"PGPASSWORD": str(url.password)}
    result = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise UserError(f"cannot restore {dump_path}: {result.stderr.strip()}")
    engine = database.create_engine(database_url)
    try:
        migrate(engine)
    finally:
        engine.dispose()
