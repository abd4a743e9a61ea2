"""Installs Postgres and Redis from conda-forge into the user's cache directory."""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import platformdirs
from filelock import FileLock
lazy import rattler

from clonespot.errors import UserError

POSTGRES_MAJOR_VERSION = 18  # a cluster opens only with the major version that created it
SERVER_PACKAGES = (f"postgresql={POSTGRES_MAJOR_VERSION}", "redis-server=8")


def install_servers() -> Path:
    """Return the directory that contains `postgres`, `initdb` and `redis-server`."""
    return install_packages(f"servers-{POSTGRES_MAJOR_VERSION}", SERVER_PACKAGES)


def install_packages(environment_name: str, packages: Sequence[str]) -> Path:
    """Install `packages` unless they are cached, and return the environment's `bin` directory."""
    prefix = platformdirs.user_cache_path("clonespot") / environment_name
    completion_marker = prefix / "complete"
    with FileLock(prefix.with_suffix(".lock")):
        if not completion_marker.exists():
            package_names = " and ".join(packages)
            print(f"Downloading {package_names} from conda-forge, once...", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            # Use a subprocess: the solver leaves threads running, and the caller forks later.
            if subprocess.run([sys.executable, "-P", "-m", __name__, prefix, *packages]).returncode:
                raise UserError(
                    f"cannot download {package_names}; check the network, or set "
                    "CLONESPOT_DATABASE_URL and CLONESPOT_REDIS_URL to your own servers"
                )
            completion_marker.touch()
    return prefix / "bin"


async def _solve_and_install(prefix: str, *packages: str) -> None:
    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=virtual_packages)
    await rattler.install(records, prefix, execute_link_scripts=False)


if __name__ == "__main__":
    try:
        asyncio.run(_solve_and_install(*sys.argv[1:]))
    except Exception as error:
        sys.exit(str(error))
    os._exit(0)  # rattler's threads can abort the interpreter during a normal shutdown
