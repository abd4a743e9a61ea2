import base64
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from standardwebhooks import Webhook, WebhookVerificationError

from clonespot.store.webhook_secrets import rotate_secret
from clonespot.workers.background.webhooks import MAX_REQUESTS_PER_HOST
from tests.support.http_server import HANG
from tests.support.images import CLEAN_PNG, FORGED_PNG
from tests.support.stack import (
    build_auth_headers,
    kill_component,
    make_unique,
    run_clonespot,
    wait_until,
)


def wait_for_payloads(service, http_server, url, count):
    """Wait for `count` requests to `url`, verify their signatures, and return the payloads."""
    wait_until(lambda: len(http_server.requests[url]) >= count)
    verifier = Webhook(service.env["CLONESPOT_WEBHOOK_SECRET"])
    return [verifier.verify(body, headers) for headers, body in http_server.requests[url]]


def get_delivery_states(service, job):
    return [(delivery["type"], delivery["state"]) for delivery in service.get_job(job)["webhooks"]]


def test_completion_and_review_send_signed_webhooks(up, http_server):
    url = http_server.add_url(204)
    job = up.wait_for_job(up.submit_job(make_unique(FORGED_PNG), webhook_url=url, reference="写真"))
    (finished,) = wait_for_payloads(up, http_server, url, 1)
    assert (finished["type"], finished["data"]) == ("job.finished", job | {"webhooks": []})
    up.http.post(f"/v1/jobs/{job['id']}/review", json={"decision": "dismissed", "note": "no"})
    reviewed = wait_for_payloads(up, http_server, url, 2)[1]
    assert (reviewed["type"], reviewed["data"]["review"]["note"]) == ("job.reviewed", "no")
    delivered = [("job.finished", "delivered"), ("job.reviewed", "delivered")]
    wait_until(lambda: get_delivery_states(up, job) == delivered)


def test_failed_delivery_is_retried_unchanged_without_following_redirects(up, http_server):
    redirect_target = http_server.add_url(200)
    url = http_server.add_url((307, {"Location": redirect_target}), 200)
    job = up.wait_for_job(up.submit_job(FORGED_PNG[:900], webhook_url=url))
    wait_until(lambda: up.get_job(job)["webhooks"][0]["last_error"] == "status 307")
    first, second = wait_for_payloads(up, http_server, url, 2)
    assert first == second and first["data"]["status"] == "failed"
    assert len({headers["webhook-id"] for headers, _ in http_server.requests[url]}) == 1
    assert http_server.requests[redirect_target] == []


def test_delivery_is_abandoned_after_the_retry_period(up, http_server):
    job = up.wait_for_job(up.submit_job(CLEAN_PNG, webhook_url=http_server.add_url(500)))
    wait_until(lambda: up.get_job(job)["webhooks"][0]["last_error"])
    set_age = """
        UPDATE webhooks SET created_at = now() - :age, next_attempt_at = now(), last_error = NULL
        WHERE job_id = :id"""
    up.execute_sql(set_age, age=timedelta(hours=71), id=job["id"])
    wait_until(lambda: up.get_job(job)["webhooks"][0]["last_error"])
    assert get_delivery_states(up, job) == [("job.finished", "pending")]
    up.execute_sql(set_age, age=timedelta(hours=73), id=job["id"])
    wait_until(lambda: get_delivery_states(up, job) == [("job.finished", "failed")])


def test_delivery_is_retried_after_its_worker_is_killed(up, http_server):
    job = up.submit_job(CLEAN_PNG, webhook_url=(url := http_server.add_url(HANG, 200)))
    wait_for_payloads(up, http_server, url, 1)
    with kill_component(up, "worker"):
        up.execute_sql(
            "UPDATE webhooks SET next_attempt_at = now() WHERE job_id = :id", id=job["id"]
        )
    wait_until(lambda: get_delivery_states(up, job) == [("job.finished", "delivered")])


def test_hanging_receiver_delays_no_job_and_no_other_receiver(up, http_server):
    slow, fast = http_server.add_url(HANG), http_server.add_url(200)
    blocked_jobs = [up.submit_job(make_unique(CLEAN_PNG), webhook_url=slow) for _ in range(60)]
    assert {up.wait_for_job(job)["verdict"] for job in blocked_jobs} == {"clean"}
    up.submit_job(CLEAN_PNG, webhook_url=fast)
    wait_for_payloads(up, http_server, fast, 1)
    assert len(http_server.requests[slow]) < len(blocked_jobs)
    http_server.responses[slow] = [200]
    http_server.release()
    wait_until(
        lambda: {get_delivery_states(up, job)[0][1] for job in blocked_jobs} == {"delivered"}
    )


def test_one_owners_hanging_receivers_do_not_delay_another_owner_on_the_same_host(up, http_server):
    headers = build_auth_headers(up.create_key(owner := uuid.uuid4().hex))
    urls = [http_server.add_url(HANG, 200) for _ in range(2 * MAX_REQUESTS_PER_HOST + 20)]
    for url in urls:
        up.submit_job(make_unique(CLEAN_PNG), headers, webhook_url=url)
    wait_until(lambda: sum(len(http_server.requests[url]) for url in urls) >= MAX_REQUESTS_PER_HOST)
    up.submit_job(CLEAN_PNG, webhook_url=(fast := http_server.add_url(200)))
    wait_for_payloads(up, http_server, fast, 1)
    states = up.execute_sql("SELECT DISTINCT state FROM webhooks WHERE owner = :owner", owner=owner)
    assert states == [("pending",)]
    assert not all(http_server.requests[url] for url in urls)
    up.execute_sql("DELETE FROM webhooks WHERE owner = :owner", owner=owner)


def test_without_a_default_secret_only_owners_with_their_own_get_webhooks(cluster, http_server):
    del cluster.env["CLONESPOT_WEBHOOK_SECRET"]
    cluster.start_api()
    cluster.start("worker", concurrency=1)
    headers, url = build_auth_headers(cluster.create_key("acme")), http_server.add_url(200)
    response = cluster.post_job(CLEAN_PNG, headers, webhook_url=url)
    assert response.json()["code"] == "webhooks_unavailable"
    with cluster.engine.begin() as db:
        secret = rotate_secret(db, "acme", timedelta())
    job = cluster.submit_job(CLEAN_PNG, headers, webhook_url=url)
    ((request_headers, body),) = wait_until(lambda: http_server.requests[url])
    assert Webhook(secret).verify(body, request_headers)["data"]["id"] == job["id"]


def test_410_ends_the_delivery_and_retry_after_delays_it(up, http_server):
    gone = up.submit_job(CLEAN_PNG, webhook_url=http_server.add_url(410))
    busy = up.submit_job(CLEAN_PNG, webhook_url=http_server.add_url((429, {"Retry-After": 7200})))

    def get_failed_attempt(job):
        return next((item for item in up.get_job(job)["webhooks"] if item["last_error"]), None)

    delivery = wait_until(lambda: get_failed_attempt(gone))
    assert (delivery["state"], delivery["attempts"]) == ("failed", 1)
    delivery = wait_until(lambda: get_failed_attempt(busy))
    delay = datetime.fromisoformat(delivery["next_attempt_at"]) - datetime.now(UTC)
    assert delivery["state"] == "pending" and timedelta(hours=1.9) < delay <= timedelta(hours=2)


def test_owner_secret_replaces_the_default_and_rotation_signs_with_both(up, http_server):
    headers = build_auth_headers(up.create_key(owner := uuid.uuid4().hex))
    secrets = {"default": up.env["CLONESPOT_WEBHOOK_SECRET"]}

    def run_command(*arguments):
        process = run_clonespot("webhooks", *arguments, "--owner", owner, env=up.env)
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    def list_signing_secrets():
        up.submit_job(CLEAN_PNG, headers, webhook_url=(url := http_server.add_url(200)))
        ((request_headers, body),) = wait_until(lambda: http_server.requests[url])
        names = []
        for name, secret in secrets.items():
            with suppress(WebhookVerificationError):
                Webhook(secret).verify(body, request_headers)
                names.append(name)
        return names

    secrets["first"] = run_command("rotate-secret")
    assert len(base64.b64decode(secrets["first"].removeprefix("whsec_"))) >= 24
    assert list_signing_secrets() == ["first"]
    secrets["second"] = run_command("rotate-secret")
    assert list_signing_secrets() == ["first", "second"]
    up.execute_sql("UPDATE webhook_secrets SET expires_at = expires_at - interval '24 hours'")
    assert list_signing_secrets() == ["second"]
    run_command("delete-secret")
    assert list_signing_secrets() == ["default"]
