"""`up`: runs the whole service on one host."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer
lazy import platformdirs

from clonespot.cli.serve import PortOption, exit_on_database_error
from clonespot.cli.terminal import escape_unprintable
lazy from clonespot.local.data_directory import DataDirectory
lazy from clonespot.local.up import run_service
lazy from clonespot.logs import configure_logging
lazy from clonespot.settings import load_settings


def up(
    data_path: Annotated[
        Path | None,
        typer.Option(
            "--data", file_okay=False, help="The data directory. [default: the per-user one]"
        ),
    ] = None,
    port: PortOption = 8000,
    flower_port: PortOption = 5555,
    dump_path: Annotated[
        Path | None,
        typer.Option(
            "--restore",
            exists=True,
            dir_okay=False,
            help="First load this archive from `pg_dump --format=custom`.",
        ),
    ] = None,
) -> None:
    """Run Postgres, Redis, the API, a worker and Flower on this machine."""
    data_directory = DataDirectory(data_path or platformdirs.user_data_path("clonespot"))
    env_file = data_directory.read_env()
    env_file.warn_about_unparsed_lines()
    for name, value in env_file.user_variables.items():
        os.environ[name] = os.environ.get(name) or value
    settings = load_settings()
    configure_logging(settings.log_level)
    on_ready = partial(_print_banner, data_directory, flower_port)
    with exit_on_database_error():
        run_service(data_directory, settings, port, flower_port, on_ready, dump_path)


def _print_banner(data_directory: DataDirectory, flower_port: int, env: Mapping[str, str]) -> None:
    def get_address(name: str) -> str:
        return urlsplit(env[f"CLONESPOT_{name}"]).netloc.rpartition("@")[2]

    script_path = Path(sys.executable).with_name("clonespot")
    is_on_path = shutil.which("clonespot") == str(script_path) or not script_path.exists()
    program = "clonespot" if is_on_path else shlex.quote(str(script_path))
    lines = (
        "clonespot is up. Ctrl-C stops it.",
        f"  API       {env['CLONESPOT_URL']}  (try it at /docs)",
        f"  Review    {env['CLONESPOT_URL']}/review  (sign in with CLONESPOT_API_KEY)",
        f"  Flower    http://127.0.0.1:{flower_port}  (log in with CLONESPOT_FLOWER_AUTH)",
        f"  Postgres  {get_address('DATABASE_URL')}",
        f"  Redis     {get_address('REDIS_URL')}",
        f"  Media     {env['CLONESPOT_STORAGE_URL']}",
        f"  Settings  {data_directory.env}  (the API key and passwords)",
        f"  Logs      {data_directory.logs}",
        "Next, in another terminal:",
        f"  {program} submit PHOTO --out results",
    )
    print(*map(escape_unprintable, lines), sep="\n", flush=True)
