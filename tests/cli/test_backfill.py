"""`clonespot submit s3://BUCKET/PREFIX`, against SeaweedFS."""

import itertools
import json
import uuid
from types import SimpleNamespace

import pytest

from clonespot.cli import backfill
from tests.support import images
from tests.support.stack import run_clonespot

FORGED_KEYS = ["a b/100% #1?+.png", "a%20b.png", "z/写真.png"]
CLEAN_KEYS = [f"clean/{index}.png" for index in range(4)]


@pytest.fixture
def library(s3):
    """An S3 prefix with images, beside another prefix that has the same first characters."""
    prefix = f"library-{uuid.uuid4().hex}"
    for seed, key in enumerate(FORGED_KEYS + CLEAN_KEYS):
        make_pixels = (
            images.make_forged_pixels if key in FORGED_KEYS else images.make_authentic_pixels
        )
        s3.put_object(f"{prefix}/{key}", images.encode_image(make_pixels(seed)))
    s3.put_object(f"{prefix}/directory/", b"")
    s3.put_object(f"{prefix}-private/a.png", images.FORGED_PNG)
    return prefix


def test_backfill_resumes_and_submits_only_what_is_not_done(cluster, s3, library):
    prefix_url = f"s3://media/{library}"
    cluster.env |= s3.create_prefix_env() | {"CLONESPOT_ALLOWED_URLS": prefix_url}
    cluster.start_api(max_backlog=4)

    def submit(url, *options):
        result = run_clonespot("submit", url, "--json", *options, env=cluster.env)
        assert result.returncode == 0, result.stderr
        reports = map(json.loads, result.stdout.splitlines())
        return {report["path"].removeprefix(f"{prefix_url}/"): report for report in reports}

    # The state after an interrupted run: one job failed to download, and one is queued.
    failed_key, queued_key = CLEAN_KEYS[:2]
    failed_job = submit(f"{prefix_url}/{failed_key}", "--no-wait")[failed_key]
    cluster.execute_sql(
        "DELETE FROM work; UPDATE jobs SET status = 'failed', error_code = 'fetch_failed',"
        " error_message = 'outage', finished_at = now()"
    )
    queued_job = submit(f"{prefix_url}/{queued_key}", "--no-wait")[queued_key]
    cluster.start("worker", concurrency=1)

    reports = submit(prefix_url)
    expected = dict.fromkeys(FORGED_KEYS, "forged") | dict.fromkeys(CLEAN_KEYS, "clean")
    assert {key: report["verdict"] for key, report in reports.items()} == expected
    for report in reports.values():
        assert (report["priority"], report["reference"]) == ("bulk", report["path"])
    assert reports[queued_key]["id"] == queued_job["id"]
    assert reports[failed_key]["id"] != failed_job["id"]

    s3.put_object(f"{library}/{queued_key}", images.FORGED_PNG)
    new_reports = submit(f"{prefix_url}/")
    assert [key for key in reports if new_reports[key]["id"] != reports[key]["id"]] == [queued_key]
    assert new_reports[queued_key]["verdict"] == "forged"
    assert cluster.execute_sql("SELECT count(*) FROM jobs") == [(len(expected) + 2,)]


@pytest.mark.parametrize(
    ("url", "exit_status", "message"),
    [
        ("s3://media/{library}-private", 1, "CLONESPOT_ALLOWED_URLS"),
        ("s3://media/{library}/missing", 2, "no objects"),
        ("s3://missing-bucket", 1, "cannot list s3://missing-bucket"),
    ],
)
def test_backfill_error_names_the_cause(up, s3, library, url, exit_status, message):
    result = run_clonespot("submit", url.format(library=library), env=up.env | s3.env)
    assert result.returncode == exit_status
    assert message in result.stdout + result.stderr and "Traceback" not in result.stderr


def test_listing_stays_a_bounded_distance_ahead_of_the_reports(monkeypatch):
    listed_indices = iter(range(10**6))
    objects = (backfill.S3Object(f"s3://bucket/{index}", "etag") for index in listed_indices)
    monkeypatch.setattr(backfill, "list_objects", lambda _: objects)
    client = SimpleNamespace(submit_batch=lambda items: items)
    submissions = backfill.submit_prefix(client, "s3://bucket", {})
    urls = [url for url, _ in itertools.islice(submissions, 5000)]
    assert urls == [f"s3://bucket/{index}" for index in range(5000)]
    assert next(listed_indices) <= 5000 + backfill.MAX_UNREPORTED_JOBS + backfill.BATCH_SIZE
