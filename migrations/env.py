"""Run by Alembic: through `migrate`, or through `alembic revision` with the settings' database."""

from alembic import context

from clonespot import settings
from clonespot.store import database, schema, tables

connection = context.config.attributes.get("connection")
if connection is None:
    connection = database.create_engine(settings.load_settings().require("database_url")).connect()
context.configure(connection, target_metadata=tables.metadata, version_table=schema.VERSION_TABLE)
with context.begin_transaction():
    context.run_migrations()
