"""Named SQL statements, prepared once per connection.

Planning a queue statement costs Postgres more than executing it. psycopg2 has no protocol-level
prepared statements, so this module uses SQL's PREPARE and EXECUTE. Those are session state, so
behind a connection pooler it sends the statement's text instead.
"""

import re
import time
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from sqlalchemy import Connection, CursorResult

from clonespot.store.database import is_behind_pooler

# A plan for an empty queue is wrong for a burst, and autovacuum analyzes only once a minute.
PLAN_LIFETIME_SECONDS = 2

_PARAMETER = re.compile(r"(?<!:):(\w+)")
_NAME_HEADER = re.compile(r"^-- name: (\w+)$", re.MULTILINE)
_COMMENT = re.compile(r"--.*")


class _Command(NamedTuple):
    """SQL with psycopg2's `%s` placeholders, and the parameter name of each."""

    sql: str
    parameters: list[str]

    @classmethod
    def parse(cls, sql: str) -> _Command:
        return cls(_PARAMETER.sub("%s", sql), _PARAMETER.findall(sql))


class Statement:
    """SQL with `:name` parameters, whose types Postgres must be able to infer."""

    def __init__(self, name: str, sql: str) -> None:
        parameters = list(dict.fromkeys(_PARAMETER.findall(sql)))
        sql = sql.replace("%", "%%")
        numbered = _PARAMETER.sub(lambda match: f"${parameters.index(match[1]) + 1}", sql)
        arguments = f"(:{', :'.join(parameters)})" if parameters else ""
        self.prepare_sql = f"PREPARE {name} AS {numbered}"
        self.prepared_command = _Command.parse(f"EXECUTE {name}{arguments}")
        self.plain_command = _Command.parse(sql)

    def bind(self, params: Mapping[str, Any]) -> BoundStatement:
        """`params` may contain more than this statement's parameters."""
        return BoundStatement(self, params)

    def execute(self, db: Connection, **params: Any) -> CursorResult[Any]:
        return execute(db, self.bind(params))


class BoundStatement(NamedTuple):
    statement: Statement
    params: Mapping[str, Any]


def load_statements(file_name: str) -> dict[str, Statement]:
    """Parse `sql/<file_name>`, in which a `-- name: ...` line precedes each statement."""
    source = files("clonespot.store").joinpath("sql", file_name).read_text()
    _, *sections = _NAME_HEADER.split(source)
    return {
        name: Statement(name, _COMMENT.sub("", sql).strip().removesuffix(";"))
        for name, sql in zip(sections[::2], sections[1::2], strict=True)
    }


def build_insert(table: str, columns: Sequence[str]) -> Statement:
    sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES (:{', :'.join(columns)})"
    return Statement(f"insert_into_{table}", sql)


def execute(db: Connection, *bound_statements: BoundStatement) -> CursorResult[Any]:
    """Execute all statements in one round trip, and return the result of the last."""
    sql, values, is_plain = [], [], is_behind_pooler(db)
    if not is_plain and (now := time.monotonic()) > db.info.get("plans_expire_at", 0):
        db.info["plans_expire_at"] = now + PLAN_LIFETIME_SECONDS
        sql.append("DISCARD PLANS")
    for statement, params in bound_statements:
        command = statement.plain_command if is_plain else _prepare_statement(db, statement)
        sql.append(command.sql)
        values += [params[name] for name in command.parameters]
    return db.exec_driver_sql(";".join(sql), tuple(values))


def _prepare_statement(db: Connection, statement: Statement) -> _Command:
    prepared = db.info.setdefault("prepared_statements", set())
    if statement not in prepared:
        db.exec_driver_sql(statement.prepare_sql)  # PREPARE survives a rollback
        prepared.add(statement)
    return statement.prepared_command
