"""Submission by URL. Every requested URL belongs to a server that the test starts."""

import hashlib
import os
import ssl
from uuid import uuid4

import trustme
from standardwebhooks import Webhook

from clonespot.media.limits import MAX_BYTES
from clonespot.storage.s3 import BLOCK_BYTES
from clonespot.store.lifecycle import MAX_CRASHES, enqueue_job
from clonespot.store.work_items import Submission
from clonespot.workers.background.downloads import MAX_DOWNLOADS_PER_OWNER
from tests.support.http_server import HANG, StubHttpServer, StubRequestHandler
from tests.support.images import CLEAN_PNG, FORGED_PNG
from tests.support.stack import build_auth_headers, wait_until


def post_url(service, url, **fields):
    return service.http.post("/v1/jobs", files={"url": (None, url)}, data=fields)


def test_download_follows_redirects_and_retries_a_transient_error(up, http_server):
    url = http_server.add_url(503, (302, {"Location": http_server.add_url(FORGED_PNG)}))
    job = post_url(up, url, reference="r").json()
    assert (job["status"], job["sha256"], job["url"]) == ("queued", None, url)
    job = up.wait_for_job(job)
    assert (job["verdict"], job["sha256"]) == ("forged", hashlib.sha256(FORGED_PNG).hexdigest())
    assert up.http.get(job["overlay_url"]).is_success


def test_disallowed_urls_are_rejected_directly_and_as_redirect_targets(up, http_server):
    with StubHttpServer() as other:
        disallowed = {
            http_server.add_url(FORGED_PNG, prefix="/private"): http_server,
            other.add_url(FORGED_PNG): other,
        }
        for url, server in disallowed.items():
            for rejected in (post_url(up, url), up.post_job(CLEAN_PNG, webhook_url=url)):
                assert (rejected.status_code, rejected.json()["code"]) == (422, "url_not_allowed")
            job = up.wait_for_job(
                post_url(up, http_server.add_url((307, {"Location": url}))).json()
            )
            assert (job["error"]["code"], server.requests[url]) == ("url_not_allowed", [])


def test_empty_allow_list_rejects_submissions_and_rechecks(cluster, http_server):
    submission = Submission(url=http_server.add_url(FORGED_PNG))
    with cluster.engine.begin() as db:
        job = enqueue_job(db, uuid4(), "owner", submission, None, 1, 0.5)
    cluster.start_api(allowed_urls="")
    assert post_url(cluster, submission.url).json()["code"] == "url_not_allowed"
    assert cluster.http.post(f"/v1/jobs/{job.id}/recheck").json()["code"] == "url_not_allowed"


def test_tls_error_fails_the_job_instead_of_deferring_it(cluster, tmp_path):
    class PlaintextHandler(StubRequestHandler):
        def do_GET(self):
            os.write(self.connection.fileno(), b"not encrypted")

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "root.pem")
    server = StubHttpServer()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.RequestHandlerClass, origin = PlaintextHandler, server.origin.replace("http:", "https:")
    cluster.env |= {"SSL_CERT_FILE": str(tmp_path / "root.pem"), "CLONESPOT_ALLOWED_URLS": origin}
    with server:
        cluster.start_api()
        job = post_url(cluster, f"{origin}/image").json()
        cluster.execute_sql(
            "UPDATE work SET crashes = :count", count=MAX_CRASHES - 1
        )  # skip the backoff
        cluster.start("worker", concurrency=1)
        error = cluster.wait_for_job(job)["error"]
    assert error["code"] == "fetch_failed" and "SSL" in error["message"]


def test_batch_returns_a_job_or_an_error_per_item_in_order(up, http_server):
    first = {"url": http_server.add_url(FORGED_PNG), "idempotency_key": "a", "metadata": {"n": 1}}
    redirect_loop = http_server.add_url()
    http_server.responses[redirect_loop].append((302, {"Location": redirect_loop}))
    items = [
        first,
        {"url": http_server.add_url(CLEAN_PNG), "priority": "bulk"},
        {"url": http_server.add_url(404)},
        {"url": http_server.add_url(b"<html>")},
        {"url": http_server.add_url((200, {"Content-Length": MAX_BYTES + 1}))},
        {"url": redirect_loop},
        first,
        first | {"thorough": True},
        {"url": http_server.add_url(CLEAN_PNG, prefix="/private")},
        {"url": first["url"], "reference": "\0"},
        "text",
    ]
    response = up.http.post(
        "/v1/jobs/batch", json={"items": items}, headers=build_auth_headers(up.create_key())
    )
    responses = [
        up.wait_for_job(item) if "id" in item else item for item in response.json()["items"]
    ]
    assert response.status_code == 202
    assert [item["error"]["code"] if item["error"] else item["verdict"] for item in responses] == [
        *("forged", "clean", "fetch_failed", "unsupported_format", "file_too_large"),
        *("fetch_failed", "forged", "idempotency_conflict", "url_not_allowed"),
        *("invalid_request", "invalid_request"),
    ]
    assert responses[0] == responses[6] and responses[0]["metadata"] == {"n": 1}


def test_batch_is_limited_to_1000_items(cluster, http_server):
    cluster.start_api(max_backlog=990)
    items = [{"url": http_server.add_url(CLEAN_PNG)}] * 1000
    assert cluster.http.post("/v1/jobs/batch", json={"items": items + items[:1]}).status_code == 422
    responses = cluster.http.post("/v1/jobs/batch", json={"items": items}).json()["items"]
    assert [response["status"] for response in responses] == ["queued"] * 990 + [429] * 10


def test_hanging_origin_times_out_without_delaying_other_downloads(cluster, http_server):
    cluster.start_api()
    cluster.start("worker", concurrency=1, fetch_seconds=4)
    slow = post_url(cluster, url := http_server.add_url(HANG)).json()
    wait_until(lambda: http_server.requests[url])
    fast = cluster.wait_for_job(post_url(cluster, http_server.add_url(CLEAN_PNG)).json())
    slow = cluster.wait_for_job(slow)
    assert (slow["error"]["code"], fast["verdict"]) == ("fetch_timed_out", "clean")
    assert fast["finished_at"] < slow["finished_at"] and len(http_server.requests[url]) == 1


def test_download_is_retried_after_its_process_is_killed(up, http_server):
    job = post_url(up, url := http_server.add_url(HANG, FORGED_PNG)).json()
    wait_until(lambda: http_server.requests[url])
    for child in up.get_process("worker").children():
        child.kill()
    assert up.wait_for_job(job)["verdict"] == "forged"


def test_one_owners_hanging_origin_does_not_delay_another_owner(up, http_server):
    headers = build_auth_headers(up.create_key())
    items = [{"url": (url := http_server.add_url(HANG))}] * 100
    jobs = up.http.post("/v1/jobs/batch", json={"items": items}, headers=headers).json()["items"]
    wait_until(lambda: len(http_server.requests[url]) >= 2 * MAX_DOWNLOADS_PER_OWNER)
    other = up.wait_for_job(post_url(up, http_server.add_url(CLEAN_PNG)).json())
    assert other["verdict"] == "clean"
    assert {up.get_job(job)["status"] for job in jobs} == {"queued"}
    assert len(http_server.requests[url]) == 2 * MAX_DOWNLOADS_PER_OWNER  # two processes
    up.execute_sql("DELETE FROM jobs WHERE url = :url", url=url)


def test_proxy_settings_and_several_default_secrets_work(cluster, http_server):
    """The proxy is the stub server, which is never asked to speak SOCKS."""
    no_proxy = "[::1],fd00::/8,127.0.0.0/8"
    cluster.env |= {"all_proxy": http_server.origin.replace("http", "socks5")}
    cluster.env |= {"no_proxy": no_proxy, "NO_PROXY": no_proxy}
    secrets = [cluster.env["CLONESPOT_WEBHOOK_SECRET"], "whsec_" + "A" * 32]
    cluster.start_api()
    cluster.start("worker", concurrency=1, webhook_secret=",".join(secrets))
    post_url(
        cluster, http_server.add_url(FORGED_PNG), webhook_url=(url := http_server.add_url(200))
    )
    ((headers, body),) = wait_until(lambda: http_server.requests[url])
    for secret in secrets:
        assert Webhook(secret).verify(body, headers)["data"]["verdict"] == "forged"


def test_s3_urls_are_downloaded_except_from_the_media_storage(cluster, s3, http_server):
    cluster.env |= s3.create_prefix_env()
    cluster.env["CLONESPOT_ALLOWED_URLS"] += ",s3://media"
    library = f"s3://media/{uuid4().hex}"
    contents = {"a b+c%20#?写真.png": FORGED_PNG + bytes(BLOCK_BYTES), "empty": b""}
    for key, content in contents.items():
        s3.open_store(library).put(key, content)
    cluster.start_api()
    cluster.start("worker", concurrency=1)

    urls = [f"{library}/{key}" for key in (*contents, "missing")]
    urls.append(http_server.add_url((302, {"Location": f"{library}/empty"})))
    forged, *failed = [cluster.wait_for_job(post_url(cluster, url).json()) for url in urls]
    assert forged["verdict"] == "forged"
    assert forged["sha256"] == hashlib.sha256(next(iter(contents.values()))).hexdigest()
    codes = [job["error"]["code"] for job in failed]
    assert codes == ["empty_file", "fetch_failed", "url_not_allowed"]

    stored_url = f"{cluster.env['CLONESPOT_STORAGE_URL']}/{forged['id']}/0"
    for response in (
        post_url(cluster, stored_url),
        post_url(cluster, urls[0], webhook_url=urls[0]),
    ):
        assert (response.status_code, response.json()["code"]) == (422, "url_not_allowed")
