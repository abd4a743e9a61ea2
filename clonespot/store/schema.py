"""Checks that the database's schema revision is the one that this code requires."""

from contextlib import suppress

from sqlalchemy import Connection, Engine, text
from sqlalchemy.exc import ProgrammingError

from clonespot.errors import UserError
from clonespot.store.database import CONNECTION_ERRORS

REVISION = "0002"
VERSION_TABLE = "clonespot_version"


def check_revision(db: Connection) -> None:
    try:
        revision = db.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    except ProgrammingError:
        raise UserError("the database has no tables yet; run `clonespot migrate`") from None
    if revision != REVISION:
        raise UserError(
            f"the database has schema {revision}, but this clonespot requires {REVISION}; "
            "run `clonespot migrate` from the newer release, and use that release everywhere"
        )


def check_revision_if_reachable(engine: Engine) -> None:
    """A process may start before Postgres does; its sweeper then checks the revision."""
    with suppress(*CONNECTION_ERRORS), engine.connect() as db:
        check_revision(db)
