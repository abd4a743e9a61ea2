import json
from concurrent.futures import ThreadPoolExecutor

from tests.support.images import FORGED_PNG
from tests.support.review import ReviewSession, Tenant, get_case_id, get_field, get_text
from tests.support.stack import wait_until


def post_review(up, job, decision, **fields):
    return up.http.post(f"/v1/jobs/{job['id']}/review", json={"decision": decision} | fields)


def undo(session, job, page):
    review_id = get_field(page, "review_id")
    return session.submit_form(f"/review/jobs/{job['id']}/undo", review_id=review_id)


def test_concurrent_moderators_claim_different_cases(tenant, sign_in):
    jobs = tenant.create_queue(*"abcd")
    sessions = [sign_in(f"moderator-{index}") for index in range(5)]
    with ThreadPoolExecutor(len(sessions)) as pool:
        pages = list(pool.map(lambda session: session.get("/review/next"), sessions))
    case_ids = [get_case_id(page) for page in pages]
    assert sorted(filter(None, case_ids)) == sorted(job["id"] for job in jobs)
    assert get_text(pages[case_ids.index(None)]).count("Claimed by moderator-") == 4


def test_claim_ends_on_skip_expiry_and_sign_out(up, tenant, sign_in):
    first, second = tenant.create_queue("first", "second")
    alice, bob = sign_in("alice"), sign_in("bob")
    alice.open_case(first)
    assert "alice is reviewing this case" in get_text(bob.open_case(first))
    alice.open_case(second)
    assert get_case_id(bob.get("/review/next")) == first["id"]

    up.execute_sql("UPDATE review_claims SET expires_at = now() WHERE job_id = :id", id=first["id"])
    assert get_case_id(alice.get("/review/next")) == first["id"]
    renewal = bob.submit_form(f"/review/jobs/{first['id']}/claim")
    assert renewal.json() == {"message": "alice is reviewing this case."}
    alice.submit_form("/review/sign-out")
    assert get_case_id(bob.get("/review/next")) == first["id"]


def test_exactly_one_concurrent_decision_matches_expected_decision(up, tenant):
    job = tenant.create_case()

    def decide(reviewer):
        return post_review(up, job, "confirmed", reviewer=reviewer, expected_decision="none")

    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(decide, [f"moderator-{index}" for index in range(6)]))
    winner, *losers = sorted(responses, key=lambda response: response.status_code)
    for loser in losers:
        assert (loser.status_code, loser.json()["code"]) == (409, "review_conflict")
        assert f"{winner.json()['review']['reviewer']} confirmed" in loser.json()["detail"]
    assert post_review(up, job, "dismissed", expected_decision="confirmed").is_success
    assert post_review(up, job, "confirmed").is_success
    assert len(up.http.get(f"/v1/jobs/{job['id']}/reviews").json()["items"]) == 3


def test_undo_restores_the_previous_decision_unless_it_was_replaced(up, tenant, sign_in):
    job, alice, bob = tenant.create_case(), sign_in("alice"), sign_in("bob")
    alice_page = alice.decide(alice.open_case(job), "confirmed")
    bob_page = bob.decide(bob.open_case(job), "dismissed")
    assert undo(alice, job, bob_page).status_code == 403
    stale = undo(alice, job, alice_page)
    assert stale.status_code == 409 and "bob dismissed this case" in get_text(stale)

    for _ in range(2):  # a repeated undo does not reach the earlier decision
        assert undo(bob, job, bob_page).is_success
        assert tenant.get_decision(job) == "confirmed"
    assert "Dismissed, undone" in get_text(undo(alice, job, alice_page))
    assert tenant.get_decision(job) is None and alice.list_case_ids() == [job["id"]]
    assert up.http.get(f"/v1/jobs/{job['id']}/reviews").json()["items"] == []


def test_duplicates_are_one_case_and_each_gets_its_webhooks(cluster, http_server):
    cluster.start("worker", concurrency=1)  # the fake model's label differs between processes
    cluster.start_api()
    tenant, url = Tenant(cluster), http_server.add_url(204)
    session, other_session = (
        ReviewSession(cluster, tenant.create_moderator_key(name)) for name in ("alice", "bob")
    )
    jobs = [tenant.create_case(f"post-{index}", FORGED_PNG, webhook_url=url) for index in range(3)]
    assert session.list_case_ids() == [jobs[0]["id"]]
    assert len(session.list_case_ids(reference="post-")) == 1
    page = session.open_case(jobs[1])
    assert all(text in get_text(page) for text in ("3 identical jobs", "post-0", "post-2"))
    assert get_case_id(other_session.get("/review/next")) is None

    page = session.decide(page, "dismissed")
    jobs.append(tenant.create_case("post-3", FORGED_PNG))
    assert [tenant.get_decision(job) for job in jobs] == ["dismissed"] * 4
    undo(session, jobs[1], page)
    assert [tenant.get_decision(job) for job in jobs] == [None] * 4

    def list_events():
        payloads = [json.loads(body) for _, body in http_server.requests[url]]
        return {(payload["type"], payload["data"]["id"]) for payload in payloads}

    types = ("job.finished", "job.reviewed", "job.reopened")
    wait_until(lambda: list_events() == {(kind, job["id"]) for kind in types for job in jobs[:3]})
    cluster.http.delete(f"/v1/jobs/{jobs[0]['id']}")
    assert session.list_case_ids() == [jobs[1]["id"]]

    cluster.execute_sql("UPDATE jobs SET media = 'deleted' WHERE id <> :id", id=jobs[3]["id"])
    assert f"{jobs[3]['id']}/frames/0" in session.open_case(jobs[1]).text
    cluster.execute_sql("UPDATE jobs SET media = 'deleted'")
    assert "was deleted" in get_text(session.open_case(jobs[1]))
    session.close()
    other_session.close()
