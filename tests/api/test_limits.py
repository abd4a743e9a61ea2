"""Timeouts and a full disk. The API runs in this process, so that tests can shorten timeouts."""

import http.client
import json
import threading
import time

import pytest
import uvicorn

from clonespot.api import executors, middleware, submission
from clonespot.api.app import create_app
from clonespot.local.ports import find_free_port
from clonespot.queue.sweeper import Sweeper
from clonespot.settings import Settings
from clonespot.store import database
from tests.support.images import CLEAN_PNG
from tests.support.stack import build_auth_headers

RAISE_DISK_FULL = """
CREATE FUNCTION raise_disk_full() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN RAISE disk_full; END';
CREATE TRIGGER disk_full BEFORE INSERT ON erasures EXECUTE FUNCTION raise_disk_full();
CREATE TRIGGER disk_full BEFORE INSERT ON jobs EXECUTE FUNCTION raise_disk_full()"""


@pytest.fixture
def app(cluster, monkeypatch):
    monkeypatch.setattr(Sweeper, "start", lambda self: None)  # its thread cannot be stopped
    port, names = find_free_port(), ("database_url", "redis_url", "storage_url")
    settings = Settings(**{name: cluster.env[f"CLONESPOT_{name.upper()}"] for name in names})
    cluster.env["CLONESPOT_URL"] = f"http://127.0.0.1:{port}"
    cluster.env["CLONESPOT_API_KEY"] = cluster.create_key()
    app = create_app(settings, on_schema_mismatch=pytest.fail)
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None, ws="none"))
    thread = threading.Thread(target=server.run)
    thread.start()
    cluster.wait_until_ready()
    yield app
    app.state.services.completion_listener.close()
    cluster.execute_sql("NOTIFY clonespot_completed")  # wakes the listener's thread
    app.state.services.database.reset_pool()
    server.should_exit = True
    thread.join()


def test_stalled_upload_times_out(app, cluster, monkeypatch):
    monkeypatch.setattr(middleware, "READ_TIMEOUT_SECONDS", 0.2)
    connection = http.client.HTTPConnection("127.0.0.1", cluster.http.base_url.port, timeout=30)
    headers = {"Content-Length": 10**7, "Content-Type": "multipart/form-data; boundary=x"}
    headers |= build_auth_headers(cluster.env["CLONESPOT_API_KEY"])
    body = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    connection.request("POST", "/v1/jobs", body + bytes(2 * 10**6), headers)
    with connection.getresponse() as response:
        assert (response.status, json.load(response)["code"]) == (408, "request_timeout")
        assert response.will_close


def test_parsing_does_not_count_against_storage_timeout(app, cluster, monkeypatch):
    def inspect_slowly(*args):
        time.sleep(executors.TIMEOUT_SECONDS + submission.SECONDS_PER_PART + 0.1)
        return inspect_upload(*args)

    inspect_upload = submission.inspect_upload
    monkeypatch.setattr(submission, "inspect_upload", inspect_slowly)
    assert cluster.post_job(CLEAN_PNG).status_code == 202


def test_blocked_list_is_cancelled_by_statement_timeout(app, cluster, monkeypatch):
    monkeypatch.setattr(database, "STATEMENT_TIMEOUT_MS", 50)
    with cluster.engine.begin() as db:
        db.exec_driver_sql("LOCK jobs")
        response = cluster.http.get("/v1/jobs")
    assert (response.status_code, response.json()["code"]) == (503, "query_timeout")


def test_full_database_disk_fails_readiness_and_uploads_but_not_erasure(app, cluster):
    job = cluster.submit_job(CLEAN_PNG)
    cluster.execute_sql(RAISE_DISK_FULL)
    cluster.execute_sql(f"ALTER DATABASE {cluster.engine.url.database} SET temp_file_limit = 0")
    app.state.services.database.reset_pool()
    for response in (cluster.http.get("/readyz"), cluster.post_job(CLEAN_PNG)):
        assert (response.status_code, response.json()["code"]) == (503, "database_unavailable")
        assert "disk is full" in response.json()["detail"]
    assert cluster.http.delete(f"/v1/jobs/{job['id']}").status_code == 204
    assert not list(cluster.directory.glob("media/*/*")) + cluster.execute_sql("SELECT FROM jobs")
