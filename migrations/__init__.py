"""The database's schema, as Alembic migrations."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Engine, func, select, text

from clonespot.errors import UserError

_MIGRATION_LOCK_ID = 0x636C6F6E_0002


def migrate(engine: Engine) -> None:
    """Upgrade to the latest revision in one transaction. Concurrent calls are serialized."""
    with engine.begin() as db:
        db.execute(text("SET LOCAL idle_in_transaction_session_timeout = '60s'"))
        db.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK_ID)))
        config = Config(attributes={"connection": db})
        config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise UserError(f"the database is from a newer clonespot: {error}") from error
