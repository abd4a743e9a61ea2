"""Failover, multi-host URLs and PgBouncer."""

import socket

import pytest
from sqlalchemy import make_url, text

from clonespot.errors import UserError
from clonespot.migrations import migrate
from clonespot.store import database
from tests.support.images import FORGED_PNG
from tests.support.jobs import enqueue_job
from tests.support.pgbouncer import run_pgbouncer
from tests.support.stack import wait_until


@pytest.mark.parametrize(
    ("authority", "hosts", "ports"),
    [
        ("h1:5432,h2:5433", "h1,h2", "5432,5433"),
        ("h1,h2", "h1,h2", ","),
        ("[::1]:5432,h2", "::1,h2", "5432,"),
    ],
)
def test_multi_host_url_is_parsed(authority, hosts, ports):
    engine = database.create_engine(f"postgres://user:a,b@{authority}/name?sslmode=require")
    _, arguments = engine.dialect.create_connect_args(engine.url)
    expected = {"host": hosts, "port": ports, "password": "a,b", "sslmode": "require"}
    assert arguments.items() >= expected.items()


@pytest.mark.parametrize("url", ["mysql://host/name", "host", "postgres://h1:port,h2/name"])
def test_invalid_url_is_a_user_error(url):
    with pytest.raises(UserError, match="CLONESPOT_DATABASE_URL"):
        database.create_engine(url)


def test_multi_host_url_skips_unreachable_host(database_url):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        port = not_listening.getsockname()[1]
        engine = database.create_engine(database_url.replace("@", f"@127.0.0.1:{port},"))
        assert database.is_reachable(engine)
        engine.dispose()


def test_connections_to_read_only_server_are_dropped_and_refused(up, engine, database_url):
    name = make_url(database_url).database
    with engine.begin() as db:
        db.execute(text("SET default_transaction_read_only = on"))
    up.execute_sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    with pytest.raises(database.CONNECTION_ERRORS, match="read-only"), engine.begin() as db:
        database.check_writable(db)
    assert not database.is_reachable(engine)
    up.execute_sql(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    with engine.begin() as db:
        enqueue_job(db)


def test_service_runs_behind_pgbouncer_in_transaction_mode(cluster, http_server, tmp_path):
    with run_pgbouncer(cluster.env["CLONESPOT_DATABASE_URL"], tmp_path) as pooled_url:
        cluster.env["CLONESPOT_DATABASE_URL"] = pooled_url
        migrate(cluster.engine)
        assert cluster.execute_sql("SHOW idle_in_transaction_session_timeout") == [("5s",)]
        cluster.start_api()
        job = cluster.submit_job(FORGED_PNG, webhook_url=http_server.add_url(200))
        cluster.start("worker", concurrency=1)
        response = cluster.http.get(f"/v1/jobs/{job['id']}?wait=60", timeout=50)
        assert response.json()["verdict"] == "forged"

        fields = {"url": http_server.add_url(FORGED_PNG)}
        repost = cluster.wait_for_job(cluster.http.post("/v1/jobs", data=fields).json())
        assert repost["duplicate_of"] == job["id"]
        wait_until(lambda: cluster.get_job(job)["webhooks"][0]["state"] == "delivered")
        # A worker is counted from its next heartbeat, which can follow its first job.
        live_worker = 'clonespot_workers{stage="screen"} 1.0'
        wait_until(lambda: live_worker in cluster.http.get("/metrics").text)
        assert cluster.http.delete(f"/v1/jobs/{job['id']}").status_code == 204
        assert [item["id"] for item in cluster.http.get("/v1/jobs").json()["items"]] == [
            repost["id"]
        ]
