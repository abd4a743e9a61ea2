"""`status`, and the API connection that `submit` and `export` share with it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

import typer
lazy from httpx2 import InvalidURL

from clonespot.cli import batch
from clonespot.cli.terminal import DETAIL_INDENT, escape_unprintable, format_result, print_error
from clonespot.errors import UserError
lazy from clonespot.connection import ApiError, Connection
lazy from clonespot.local.discovery import read_running_settings

RETRY_TIMEOUT_SECONDS = 120


def status(job_id: UUID, as_json: batch.JsonOption = False) -> None:
    """Print one job."""
    with open_api_connection(Connection) as connection:
        job = connection.request("GET", f"/v1/jobs/{job_id}").json()
    if as_json:
        print(json.dumps(job))
        return
    print(*format_result(str(job_id), job), sep="\n")
    for field_name in ("reference", "created_at", "finished_at", "mask_url", "overlay_url"):
        if job[field_name]:
            print(f"{DETAIL_INDENT}{field_name} {escape_unprintable(job[field_name])}")


@contextmanager
def open_api_connection[T: Connection](connection_class: type[T]) -> Iterator[T]:
    """Yield a connection with retries disabled. Exit with status 1 on an uncaught `ApiError`."""
    try:
        with connection_class(*_resolve_url_and_key(), patience=0) as connection:
            yield connection
    except InvalidURL as error:
        raise UserError(f"CLONESPOT_URL: {error}") from None
    except ApiError as error:
        print_error(error)
        raise typer.Exit(1) from None


def _resolve_url_and_key() -> tuple[str, str]:
    """Read the API URL and key from the environment, defaulting to those of a running `up`.

    The key of a running `up` is used only with that instance's URL.
    """
    url, key = (os.environ.get(f"CLONESPOT_{name}", "").strip() for name in ("URL", "API_KEY"))
    if not (url and key):
        requested_url = url.rstrip("/").replace("//localhost:", "//127.0.0.1:")
        for instance in read_running_settings():
            if requested_url in ("", instance["CLONESPOT_URL"]):
                url, key = str(instance["CLONESPOT_URL"]), key or str(instance["CLONESPOT_API_KEY"])
                break
    if not url:
        raise UserError("start `clonespot up`, or set CLONESPOT_URL and CLONESPOT_API_KEY")
    if not url.startswith(("http://", "https://")):
        raise UserError("CLONESPOT_URL must begin with http:// or https://")
    if not (key and key.isascii() and key.isprintable()):
        raise UserError("set CLONESPOT_API_KEY to a key from `clonespot keys create`")
    return url, key
