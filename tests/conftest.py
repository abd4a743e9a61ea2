import itertools
import os
import shutil
import uuid
from pathlib import Path

import pytest
from sqlalchemy import text

from clonespot.media.pillow_config import configure_pillow
from clonespot.migrations import migrate
from clonespot.store import database
from tests.support.barrier import JobBarrier
from tests.support.http_server import StubHttpServer
from tests.support.s3 import SeaweedServer
from tests.support.stack import FAKE_MODELS, LocalService, ServiceCluster

LEASE_SECONDS = 2

_redis_databases = itertools.cycle(range(1, 16))


@pytest.fixture(scope="session", autouse=True)
def isolate_process():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("CLONESPOT_")]:
            patch.delenv(name)
        configure_pillow()
        yield


@pytest.fixture(scope="session")
def shared_http_server():
    with StubHttpServer() as http_server:
        yield http_server


@pytest.fixture
def http_server(shared_http_server):
    """The only server on the service's allow-list, with the prefix /allowed."""
    yield shared_http_server
    shared_http_server.release()


@pytest.fixture(scope="session")
def fake_env(tmp_path_factory, shared_http_server):
    return FAKE_MODELS | {
        "CLONESPOT_ALLOWED_URLS": f"{shared_http_server.origin}/allowed",
        "NO_PROXY": "127.0.0.1",
        "CLONESPOT_LEASE_SECONDS": str(LEASE_SECONDS),
        "CLONESPOT_CONCURRENCY": "2",
        "TEST_BARRIER_DIRECTORY": str(tmp_path_factory.mktemp("barrier")),
        "XDG_STATE_HOME": str(tmp_path_factory.mktemp("state")),
    }


@pytest.fixture(scope="session")
def shared_up(tmp_path_factory, fake_env):
    with LocalService(tmp_path_factory.mktemp("up"), fake_env) as up:
        # Tests kill processes, never the host, and fsync makes creating each database slow.
        with up.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
            db.execute(text("ALTER SYSTEM SET fsync = off"))
            db.execute(text("SELECT pg_reload_conf()"))
        yield up


@pytest.fixture
def up(shared_up):
    """`clonespot up` with the fake models. Tests share it, and may kill its components."""
    shared_up.wait_until_ready()
    return shared_up


@pytest.fixture
def database_url(up):
    """An empty, migrated database."""
    name = f"test_{uuid.uuid4().hex}"
    with up.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
        db.execute(text(f"CREATE DATABASE {name}"))
    url = f"{up.env['CLONESPOT_DATABASE_URL'].rpartition('/')[0]}/{name}"
    engine = database.create_engine(url)
    migrate(engine)
    engine.dispose()
    return url


@pytest.fixture
def engine(database_url):
    engine = database.create_engine(database_url)
    yield engine
    engine.dispose()


@pytest.fixture
def cluster(up, database_url, fake_env, tmp_path):
    redis_url = f"{up.env['CLONESPOT_REDIS_URL'].rpartition('/')[0]}/{next(_redis_databases)}"
    urls = {"CLONESPOT_DATABASE_URL": database_url, "CLONESPOT_REDIS_URL": redis_url}
    urls["CLONESPOT_WEBHOOK_SECRET"] = up.env["CLONESPOT_WEBHOOK_SECRET"]
    cluster = ServiceCluster(tmp_path, fake_env | urls)
    yield cluster
    cluster.stop()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    server = SeaweedServer(tmp_path_factory.mktemp("s3"))
    try:
        server.start()
        yield server
    finally:
        server.kill()


@pytest.fixture
def barrier(fake_env):
    directory = Path(fake_env["TEST_BARRIER_DIRECTORY"])
    shutil.rmtree(directory)
    directory.mkdir()
    barrier = JobBarrier(directory)
    yield barrier
    barrier.release()
