"""Invalid and unauthorized requests get a 4xx problem document."""

import http.client
import json
import uuid

import pytest

from clonespot.media.limits import MAX_BYTES
from tests.support import images
from tests.support.images import CLEAN_PNG, FORGED_PNG
from tests.support.stack import build_auth_headers


def parse_problem(response):
    assert response.headers["Content-Type"] == "application/problem+json"
    document = response.json()
    assert document["status"] == response.status_code and document["detail"]
    return response.status_code, document["code"]


def send_upload_headers(up, key, length):
    """Send only the headers of an upload, and return the error code."""
    connection = http.client.HTTPConnection("127.0.0.1", up.port, timeout=30)
    headers = {"Content-Length": length, "Content-Type": "multipart/form-data; boundary=x"}
    connection.request("POST", "/v1/jobs", headers=headers | build_auth_headers(key))
    code = json.load(connection.getresponse())["code"]
    connection.close()
    return code


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", (422, "empty_file")),
        (b"<html>", (415, "unsupported_format")),
        (FORGED_PNG[:20], (422, "damaged_file")),
        (b"\0\0\0\x18ftypisom\0\0\0\0isommp42", (422, "damaged_file")),
        (images.BOMB_PNG, (413, "too_many_pixels")),
    ],
    ids=range(5),
)
def test_invalid_file_is_rejected_and_not_stored(up, content, expected):
    stored = set(up.data_directory.glob("media/*/*"))
    assert parse_problem(up.post_job(content)) == expected
    assert set(up.data_directory.glob("media/*/*")) == stored


def test_truncated_file_fails_its_job(up):
    job = up.wait_for_job(up.submit_job(FORGED_PNG[: len(FORGED_PNG) // 2]))
    assert (job["status"], job["verdict"], job["error"]["code"]) == ("failed", None, "damaged_file")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("reference", "a\0b"),
        ("reference", "x" * 513),
        ("metadata", "{not json"),
        ("metadata", '{"a": "\\u0000"}'),
        ("metadata", '{"\\ud800": 1}'),
        ("metadata", "[NaN]"),
        ("metadata", "1e999"),
        ("metadata", "9" * 5000),
        ("metadata", "[" * 40 + "]" * 40),
        ("metadata", "[" * 30_000 + "]" * 30_000),
        ("metadata", f'"{"x" * 70_000}"'),
        ("priority", "urgent\0"),
        ("thorough", "perhaps"),
        ("thorogh", "true"),
        ("threshold", "0"),
        ("threshold", "nan"),
        ("sample_fps", "0"),
        ("sample_fps", "nan"),
        ("timestamp_ms", "5"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_error_names_invalid_field(up, field, value):
    response = up.post_job(CLEAN_PNG, **{field: value})
    assert parse_problem(response) == (422, "invalid_request")
    assert field in response.json()["detail"]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({}, 422),
        ({"json": {"file": "x"}}, 422),
        ({"data": {"file": "x"}}, 422),
        ({"files": [("file", CLEAN_PNG)] * 2}, 422),
        ({"files": {"file": CLEAN_PNG, "metadata": b"{}"}}, 422),
        ({"files": [(f"part{n}", b"x") for n in range(1001)]}, 400),
        ({"files": {"file": CLEAN_PNG}, "data": {"metadata": "1" * 200_000}}, 400),
        ({"content": b"junk", "headers": {"Content-Type": "multipart/form-data"}}, 400),
        ({"content": b"junk", "headers": {"Content-Type": "multipart/form-data; boundary=x"}}, 400),
        ({"files": {"file": CLEAN_PNG}, "headers": {"Idempotency-Key": "k" * 256}}, 422),
    ],
)
def test_malformed_body_is_rejected(up, body, status):
    assert parse_problem(up.http.post("/v1/jobs", **body))[0] == status


def test_truncated_multipart_body_is_rejected(up):
    request = up.http.build_request("POST", "/v1/jobs", files={"file": FORGED_PNG})
    headers = {"Content-Type": request.headers["Content-Type"]}
    assert up.http.post("/v1/jobs", content=request.read()[:2000], headers=headers).is_client_error


@pytest.mark.parametrize(
    "path",
    [
        "jobs?reference=%00",
        "jobs?cursor=%00%ff",
        "jobs?cursor=WzEsMl0",
        "jobs?limit=0",
        "jobs?min_score=nan",
        "jobs?created_after=0001-01-01T00:00:00%2B23:59",
        "jobs?created_after=1700000000",
        "jobs?created_before=1701011200000",
        "jobs?owner=%00",
        "jobs?decision=maybe",
        "jobs/%00",
        f"jobs/{uuid.UUID(int=0)}?wait=61",
        f"jobs/{uuid.UUID(int=0)}?wait=nan",
        f"jobs/{uuid.UUID(int=0)}/frames/{2**70}/mask.png",
    ],
)
def test_invalid_parameter_is_rejected(up, path):
    assert parse_problem(up.http.get(f"/v1/{path}"))[0] == 422


def test_unknown_path_and_method_return_problem_documents(up):
    assert parse_problem(up.http.get("/v1/nothing")) == (404, "not_found")
    assert parse_problem(up.http.put("/v1/jobs")) == (405, "method_not_allowed")


def test_invalid_key_and_oversized_body_are_rejected_before_upload(up):
    assert send_upload_headers(up, "cs_wrong", 10**6) == "unauthorized"
    assert send_upload_headers(up, up.env["CLONESPOT_API_KEY"], MAX_BYTES * 2) == "file_too_large"


def test_oversized_chunked_body_is_rejected(up):
    url, chunks = f"/v1/jobs/{uuid.UUID(int=0)}/review", iter([b" " * 70_000, b"{}"])
    assert parse_problem(up.http.post(url, content=chunks)) == (413, "body_too_large")


@pytest.mark.parametrize("body", [b"true", b'[{"thorough": true}]', b'{"thorogh": true}'])
def test_recheck_rejects_invalid_body(up, body):
    response = up.http.post(f"/v1/jobs/{uuid.UUID(int=0)}/recheck", content=body)
    assert parse_problem(response) == (422, "invalid_request")


@pytest.mark.parametrize("header", [b"", b"Bearer", b"Basic YTpi", b"Bearer \xff\xfe"])
def test_malformed_key_is_rejected(up, header):
    response = up.http.get("/v1/jobs", headers={b"Authorization": header})
    assert parse_problem(response) == (401, "unauthorized")


def test_submit_key_is_scoped_to_its_owner(up):
    owner, other_owner = build_auth_headers(up.create_key()), build_auth_headers(up.create_key())
    job = up.wait_for_job(up.submit_job(FORGED_PNG, owner))
    base = f"/v1/jobs/{job['id']}"
    for url in (base, f"{base}/frames", job["mask_url"], job["overlay_url"]):
        assert up.http.get(url, headers=owner).status_code == 200
        assert parse_problem(up.http.get(url, headers=other_owner)) == (404, "not_found")
    assert up.http.get("/v1/jobs", headers=other_owner).json()["items"] == []
    assert up.http.get("/v1/jobs").json()["items"][0] == job
