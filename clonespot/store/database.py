"""Connections to Postgres, directly or through a connection pooler."""

import re
from typing import Any

import psycopg2
import sqlalchemy
from psycopg2 import errorcodes
from psycopg2.extensions import parse_dsn
from sqlalchemy import URL, Connection, Engine, event, exc, make_url
from sqlalchemy.engine import ExceptionContext

from clonespot.errors import UserError

CONNECTION_ERRORS = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)
"""Raised while Postgres is down, out of disk space, read-only or unreachable."""

# A frozen process keeps its locks; Postgres terminates its session after this timeout.
IDLE_TRANSACTION_SECONDS = 5
# Below the API's own timeout, so that Postgres stops a query whose response nobody waits for.
STATEMENT_TIMEOUT_MS = 1250

_LIBPQ_DEFAULTS = {
    # During a failover, the address may lead to a standby, which would reject every write.
    "target_session_attrs": "read-write",
    # Detect within about 15 s a server that disappeared without closing the connection.
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
}
_SETTINGS = (
    f"idle_in_transaction_session_timeout = '{IDLE_TRANSACTION_SECONDS}s'",
    "plan_cache_mode = force_generic_plan",
    "jit = off",
)
_MULTI_HOST_URL = re.compile(r"(?P<prefix>[^/]+//(?:[^/]*@)?)(?P<hosts>[^/?@]+,[^/?@]+)(?=[/?]|$)")

# FOR UPDATE fails on a read-only server. The array exceeds `work_mem`, so Postgres writes it to
# a temporary file of 1 MB, which fails on a full disk and leaves no dead rows or WAL.
_WRITE_PROBE = """
    SELECT FROM work WHERE false FOR UPDATE;
    SET LOCAL work_mem = '64kB';
    SELECT count(*) FROM unnest(array_fill(repeat('x', 1000), ARRAY[1000]))"""


def create_engine(
    database_url: str, pool_size: int = 2, application_name: str = "clonespot", **options: Any
) -> Engine:
    """There is no pre-ping: the first failure after an outage invalidates the whole pool."""
    url = _parse_url(database_url)
    engine = sqlalchemy.create_engine(
        url.set(drivername="postgresql+psycopg2", query={**_LIBPQ_DEFAULTS, **url.query}),
        connect_args={"application_name": application_name},
        pool_size=pool_size,
        hide_parameters=True,
        **options,
    )
    event.listen(engine, "connect", _configure_session)
    event.listen(engine, "begin", _configure_transaction)
    event.listen(engine, "handle_error", _disconnect_if_read_only)
    return engine


def is_behind_pooler(db: Connection) -> bool:
    """A pooler may run each transaction in another session, so session state is unusable."""
    return db.info["is_behind_pooler"]


def is_reachable(engine: Engine) -> bool:
    try:
        engine.connect().close()
    except CONNECTION_ERRORS:
        return False
    return True


def check_writable(db: Connection) -> None:
    """Raise one of `CONNECTION_ERRORS` if Postgres is read-only or out of disk space."""
    db.exec_driver_sql(_WRITE_PROBE)


def has_free_space(db: Connection) -> bool:
    """Run `check_writable` without aborting the current transaction."""
    try:
        with db.begin_nested():
            check_writable(db)
    except exc.OperationalError as error:
        if not is_out_of_space(error):
            raise
        return False
    return True


def set_statement_timeout(db: Connection) -> None:
    """Limit each statement of the current transaction to `STATEMENT_TIMEOUT_MS`."""
    db.exec_driver_sql(f"SET LOCAL statement_timeout = {STATEMENT_TIMEOUT_MS}")


def get_sqlstate(error: BaseException) -> str | None:
    return getattr(getattr(error, "orig", error), "pgcode", None)


def is_out_of_space(error: BaseException) -> bool:
    return get_sqlstate(error) in (errorcodes.DISK_FULL, errorcodes.CONFIGURATION_LIMIT_EXCEEDED)


def describe_error(error: BaseException) -> str:
    """Return the first line of the driver's message, which omits the SQL statement."""
    return str(getattr(error, "orig", error)).strip().partition("\n")[0] or type(error).__name__


def _parse_url(database_url: str) -> URL:
    """Parse a libpq URL. SQLAlchemy accepts several hosts only as query parameters."""
    hosts = {}
    try:
        if match := _MULTI_HOST_URL.match(database_url):
            hosts = parse_dsn(f"postgresql://{match['hosts']}")
            ports = hosts.get("port", "," * match["hosts"].count(",")).split(",")
            hosts["port"] = ",".join(str(int(port)) if port else "" for port in ports)
            database_url = match["prefix"] + database_url[match.end() :]
        url = make_url(database_url).update_query_dict(hosts)
    except exc.ArgumentError, ValueError, psycopg2.ProgrammingError:
        url = None
    if url is None or url.get_backend_name() not in ("postgres", "postgresql"):
        raise UserError("CLONESPOT_DATABASE_URL must be postgresql://USER:PASSWORD@HOST:PORT/NAME")
    return url


def _configure_session(connection: Any, record: Any) -> None:
    with connection, connection.cursor() as cursor:
        # Poolers keep the time zone per client, and report a process id of their own at login.
        cursor.execute("SET TIME ZONE 'UTC'; SELECT pg_backend_pid()")
        record.info["is_behind_pooler"] = cursor.fetchone()[0] != connection.get_backend_pid()
        if not record.info["is_behind_pooler"]:
            cursor.execute(";".join(f"SET {setting}" for setting in _SETTINGS))


def _configure_transaction(db: Connection) -> None:
    if is_behind_pooler(db) and not db.connection.autocommit:
        db.exec_driver_sql(";".join(f"SET LOCAL {setting}" for setting in _SETTINGS))


def _disconnect_if_read_only(context: ExceptionContext) -> None:
    """Invalidate the pool when its server was demoted, so that new connections find the primary."""
    if get_sqlstate(context.original_exception) == errorcodes.READ_ONLY_SQL_TRANSACTION:
        context.is_disconnect = True
