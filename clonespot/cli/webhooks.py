"""`webhooks`: manage each owner's signing secret, directly in the database."""

import sys
from datetime import timedelta
from typing import Annotated

import typer

from clonespot.cli.keys import begin_transaction, validate_owner
from clonespot.errors import UserError
lazy from clonespot.store import webhook_secrets

app = typer.Typer(help="Manage each owner's webhook signing secret.", no_args_is_help=True)

OwnerOption = Annotated[str, typer.Option(help="The owner, as in `keys create`.")]


@app.command("rotate-secret")
def rotate_secret(
    owner: OwnerOption,
    overlap_hours: Annotated[
        int, typer.Option(min=0, max=8760, help="How long the owner's previous secret also signs.")
    ] = 24,
) -> None:
    """Print a new secret, which replaces CLONESPOT_WEBHOOK_SECRET for this owner."""
    validate_owner(owner)
    with begin_transaction() as db:
        is_rotation = webhook_secrets.has_secret(db, owner)
        secret = webhook_secrets.rotate_secret(db, owner, timedelta(hours=overlap_hours))
    print(secret)
    if is_rotation:
        print(f"The previous secret also signs for {overlap_hours} hours.", file=sys.stderr)
    else:
        print("It replaces CLONESPOT_WEBHOOK_SECRET for this owner from now on.", file=sys.stderr)


@app.command("delete-secret")
def delete_secret(owner: OwnerOption) -> None:
    """Sign this owner's webhooks with CLONESPOT_WEBHOOK_SECRET again."""
    validate_owner(owner)
    with begin_transaction() as db:
        if not webhook_secrets.delete_secrets(db, owner):
            raise UserError("that owner has no webhook secret")
    print("Deleted.")
