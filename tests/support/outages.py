"""Outages of Postgres and the disk, for tests and benchmarks."""

import errno
import os
import shutil
from contextlib import closing, contextmanager

import psycopg2
from sqlalchemy import make_url

MAX_FILLED_BYTES = 2 * 2**30


@contextmanager
def fail_over(service):
    """Drop all connections. Those opened within the block stay read-only, as on a standby."""
    url = make_url(service.env["CLONESPOT_DATABASE_URL"])
    admin_url = url.set(database="postgres").render_as_string(hide_password=False)
    with closing(psycopg2.connect(admin_url)) as connection, connection.cursor() as cursor:
        connection.autocommit = True
        cursor.execute(f"ALTER DATABASE {url.database} SET default_transaction_read_only = on")
        try:
            cursor.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s",
                [url.database],
            )
            yield
        finally:
            cursor.execute(f"ALTER DATABASE {url.database} RESET default_transaction_read_only")


@contextmanager
def fill_disk(directory):
    """Take all free space of the small filesystem at `directory` until the block ends."""
    if shutil.disk_usage(directory).total > MAX_FILLED_BYTES:
        raise ValueError(f"{directory} is on a filesystem of more than {MAX_FILLED_BYTES} bytes")
    ballast = directory / "ballast"
    descriptor = os.open(ballast, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    try:
        try:
            while True:
                os.write(descriptor, bytes(2**20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        yield
    finally:
        os.close(descriptor)
        ballast.unlink()
