"""PgBouncer in transaction mode."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from sqlalchemy import make_url

from clonespot.local.ports import find_free_port, is_listening
from tests.support.stack import wait_until

# `server_reset_query_always` discards all session state after each transaction, so that any
# reliance on it fails every time instead of only under load.
CONFIG = """
[databases]
* = host={url.host} port={url.port} user={url.username} password={url.password}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_reset_query_always = 1
"""


@contextmanager
def run_pgbouncer(database_url, directory):
    """Yield a URL that reaches `database_url` through PgBouncer."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("pgbouncer is not installed")
    url, port, config_path = make_url(database_url), find_free_port(), directory / "pgbouncer.ini"
    config_path.write_text(CONFIG.format(url=url, port=port))
    user_option = ["--user=nobody"] if os.geteuid() == 0 else []
    with subprocess.Popen([program, "--quiet", *user_option, config_path]) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield url.set(port=port).render_as_string(hide_password=False)
        finally:
            process.kill()
