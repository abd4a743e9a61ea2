import uuid

import pytest

from tests.support.images import CLEAN_PNG, FORGED_PNG
from tests.support.stack import build_auth_headers, run_clonespot


@pytest.fixture(scope="module")
def jobs(shared_up):
    """Two finished jobs for each of three owners, oldest first."""
    shared_up.wait_until_ready()
    owners = [build_auth_headers(shared_up.create_key()) for _ in range(3)]
    submitted = [
        shared_up.submit_job(content, headers)
        for content in (FORGED_PNG, CLEAN_PNG)
        for headers in owners
    ]
    return list(map(shared_up.wait_for_job, submitted))


@pytest.fixture(scope="module")
def scoped_headers(shared_up, jobs):
    """A moderator's key for the first two owners."""
    options = ["--owner", uuid.uuid4().hex, "--role", "moderate"]
    options += ["--scope", jobs[0]["owner"], "--scope", jobs[1]["owner"]]
    result = run_clonespot("keys", "create", *options, env=shared_up.env)
    return build_auth_headers(result.stdout.strip())


def test_every_job_endpoint_returns_404_outside_scope(up, jobs, scoped_headers):
    paths = up.http.get("/openapi.json").json()["paths"]
    endpoints = [(method, path) for path in paths if "{job_id}" in path for method in paths[path]]
    assert len(endpoints) >= 9
    for method, path in endpoints:
        body = {"decision": "confirmed"} if path.endswith("/review") else None
        for job, is_visible in ((jobs[2], False), (jobs[0], True)):
            if is_visible and method != "get":
                continue
            url = path.format(job_id=job["id"], index=0, picture="mask.png")
            response = up.http.request(method, url, json=body, headers=scoped_headers)
            assert response.status_code == (200 if is_visible else 404), (method, path)
    assert up.get_job(jobs[2]) == jobs[2]


def test_lists_merge_the_owners_in_scope(up, jobs, scoped_headers):
    def list_indices(headers=scoped_headers, **params):
        page = up.http.get("/v1/jobs", params=params | {"limit": 3}, headers=headers).json()
        indices = [jobs.index(job) for job in page["items"]]
        if page["next_cursor"]:
            indices += list_indices(headers, **params | {"cursor": page["next_cursor"]})
        return indices

    assert list_indices() == [4, 3, 1, 0]
    by_score = list_indices(order="score")
    assert (sorted(by_score[:2]), sorted(by_score[2:])) == ([0, 1], [3, 4])
    assert list_indices(owner=jobs[1]["owner"]) == [4, 1]
    assert list_indices(owner=jobs[2]["owner"]) == []
    assert list_indices(None, owner=jobs[2]["owner"]) == [5, 2]


def test_key_cannot_submit_jobs_outside_its_scope(up, scoped_headers):
    assert up.post_job(CLEAN_PNG, scoped_headers).status_code == 403
    response = up.http.post("/v1/jobs/batch", json={"items": [{}]}, headers=scoped_headers)
    assert response.status_code == 403


def test_scope_is_rejected_for_submit_key(up):
    result = run_clonespot("keys", "create", "--owner", "a", "--scope", "b", env=up.env)
    assert (result.returncode, result.stdout) == (2, "")
    assert "--role moderate" in result.stderr
