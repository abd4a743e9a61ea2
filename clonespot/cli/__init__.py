"""The command line. Heavy imports are lazy, so that every command starts fast."""

import sys

import typer

from clonespot.cli import (
    check,
    compare,
    evaluate,
    export,
    keys,
    models,
    remote,
    serve,
    submit,
    train,
    up,
    webhooks,
)
from clonespot.cli.terminal import print_error
from clonespot.errors import USAGE_EXIT_STATUS, UserError

app = typer.Typer(
    help="Find regions of an image that were copied from elsewhere in it.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they print local variables, which can hold secrets
)
for command in (
    *(up.up, submit.submit, remote.status, check.check, export.export),
    *(serve.api, serve.worker, serve.flower, serve.migrate, serve.orphans),
    *(models.models, train.train, evaluate.evaluate, compare.compare),
):
    app.command()(command)
app.add_typer(keys.app, name="keys")
app.add_typer(webhooks.app, name="webhooks")


def main() -> None:
    """The console entry point. Reports expected errors without a traceback."""
    try:
        app(prog_name="clonespot")
    except UserError as error:
        print_error(error)
        sys.exit(USAGE_EXIT_STATUS)
    except OSError as error:
        print_error(error)
        sys.exit(1)
