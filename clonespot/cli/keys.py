"""`keys`: create, list and revoke API keys, directly in the database."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

import typer
lazy from sqlalchemy import Connection

from clonespot.cli.serve import exit_on_database_error
from clonespot.cli.terminal import escape_unprintable
from clonespot.errors import UserError
lazy from clonespot import settings
lazy from clonespot.local.discovery import read_running_settings
lazy from clonespot.store import database, keys

MAX_OWNER_LENGTH = 200

app = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)


@app.command("create")
def create_key(
    owner: Annotated[str, typer.Option(help="Jobs and limits belong to the owner, not the key.")],
    role: Annotated[
        Literal["submit", "moderate"],
        typer.Option(
            help="A moderator sees and reviews every owner's jobs, unless --scope is given."
        ),
    ] = "submit",
    scope: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OWNER", help="Restrict a moderator to this owner's jobs. Repeatable."
        ),
    ] = None,
) -> None:
    """Print a new key. It is not stored, so it cannot be shown again."""
    validate_owner(owner)
    for name in scope or ():
        validate_owner(name, "--scope")
    if scope and role != "moderate":
        raise UserError("--scope needs --role moderate; a submit key sees only its owner's jobs")
    with begin_transaction() as db:
        secret = keys.create_key(db, owner, keys.Role(role), scope or ())
    print(secret)
    print(f"Its id is {keys.parse_key_id(secret)}. The key cannot be shown again.", file=sys.stderr)


@app.command("list")
def list_keys() -> None:
    """Print each key's id, role, date, state and owner, and a moderator's scope."""
    with begin_transaction() as db:
        api_keys = keys.list_keys(db)
    for key in api_keys:
        state = "revoked" if key.revoked_at else "active"
        owner = escape_unprintable(key.owner)
        if key.role is keys.Role.MODERATE and key.scope:
            owner += f"  (scope: {escape_unprintable(', '.join(key.scope))})"
        print(f"{key.id}  {key.role:<8}  {key.created_at:%Y-%m-%d}  {state:<7}  {owner}")


@app.command("revoke")
def revoke_key(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="From `keys list`.")],
) -> None:
    """Revoke a key. Its owner's jobs are kept."""
    key_id = escape_unprintable(keys.parse_key_id(key_id))
    with begin_transaction() as db:
        if not keys.revoke_key(db, key_id):
            raise UserError("no key has that id; `clonespot keys list` shows them")
    time.sleep(keys.KEY_CACHE_SECONDS)  # until every API's key cache has expired
    print(f"Revoked {key_id}.")


def validate_owner(name: str, option: str = "--owner") -> None:
    if not (name.strip() and name.isprintable() and len(name) <= MAX_OWNER_LENGTH):
        raise UserError(f"{option} must be 1 to {MAX_OWNER_LENGTH} printable characters")


@contextmanager
def begin_transaction() -> Iterator[Connection]:
    config = settings.load_settings()
    if not config.database_url and (local := read_running_settings()):
        config.database_url = local[0]["CLONESPOT_DATABASE_URL"]
    with (
        exit_on_database_error(),
        database.create_engine(config.require("database_url")).begin() as db,
    ):
        yield db
