"""Reviews, rechecks, erasure, retention, the views, metrics, logs, the client and the export."""

import json
import os
import uuid

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy.exc import ProgrammingError

from clonespot.client import ApiError, Client, Refusal
from clonespot.store.tables import metadata
from tests.support import images
from tests.support.images import CLEAN_PNG, FORGED_PNG, decode_image
from tests.support.stack import build_auth_headers, make_unique, run_clonespot, wait_until


def post_review(service, job, decision, headers=None, **fields):
    body = {"decision": decision} | fields
    return service.http.post(f"/v1/jobs/{job['id']}/review", json=body, headers=headers)


def find_job_data(service, job):
    """Return the tables and media directories that contain the job's id."""
    query = "SELECT 1 FROM {} AS found WHERE found::text LIKE :id"
    tables = [
        name
        for name in metadata.tables
        if service.execute_sql(query.format(name), id=f"%{job['id']}%")
    ]
    return tables + list(service.directory.glob(f"**/media/*/{job['id']}"))


def scrape_metrics(service):
    """Return the samples by name and label values, separated by spaces."""
    samples = {}
    for family in text_string_to_metric_families(service.http.get("/metrics").text):
        for name, labels, value, *_ in family.samples:
            samples[" ".join([name.removeprefix("clonespot_"), *labels.values()])] = value
    return samples


def test_latest_decision_applies_and_history_is_kept(up):
    owner = build_auth_headers(up.create_key())
    job, other, failed = (
        up.wait_for_job(up.submit_job(file, owner))
        for file in (FORGED_PNG, make_unique(FORGED_PNG), FORGED_PNG[:900])
    )
    assert post_review(up, job, "confirmed", owner).status_code == 403
    assert post_review(up, failed, "confirmed").status_code == 409
    assert post_review(up, job, "confirmed", note="\0").status_code == 422
    first = post_review(up, job, "confirmed").json()["review"]
    second = post_review(up, job, "dismissed", note="<b>tiles</b>", reviewer="night").json()[
        "review"
    ]
    assert (first["reviewer"], second["reviewer"]) == ("local", "night")
    assert up.get_job(job)["review"] == second
    assert up.http.get(f"/v1/jobs/{job['id']}/reviews").json()["items"] == [first, second]
    for decision, expected in (("confirmed", []), ("dismissed", [job]), ("none", [failed, other])):
        found = up.http.get("/v1/jobs", params={"decision": decision}, headers=owner).json()
        assert [item["id"] for item in found["items"]] == [item["id"] for item in expected]


@pytest.mark.parametrize("encoding", ["json", "data", "params"])
def test_recheck_is_new_job_of_same_owner(up, encoding):
    owner = build_auth_headers(up.create_key())
    job = up.wait_for_job(up.submit_job(CLEAN_PNG, owner, reference="r"))
    url = f"/v1/jobs/{job['id']}/recheck"
    assert up.http.post(url, headers=build_auth_headers(up.create_key())).status_code == 404
    recheck = up.wait_for_job(up.http.post(url, **{encoding: {"thorough": True}}).json())
    assert (recheck["recheck_of"], recheck["reference"]) == (job["id"], "r")
    assert (recheck["owner"], recheck["duplicate_of"]) == (job["owner"], None)
    assert (job["localized"], recheck["localized"]) == (False, True)


def test_erasure_includes_rechecks_unless_one_is_under_legal_hold(up):
    def recheck(job):
        return up.http.post(f"/v1/jobs/{job['id']}/recheck").json()

    owner = build_auth_headers(up.create_key())
    job = up.submit_job(FORGED_PNG, owner)
    child, erased_child = recheck(job), recheck(job)
    grandchild = recheck(child)
    assert up.http.delete(f"/v1/jobs/{erased_child['id']}").status_code == 204

    hold_url = f"/v1/jobs/{grandchild['id']}/hold"
    assert up.http.put(hold_url).json()["legal_hold"] is True
    assert up.http.delete(hold_url, headers=owner).status_code == 403
    for target in (job, grandchild):
        response = up.http.delete(f"/v1/jobs/{target['id']}", headers=owner)
        assert (response.status_code, response.json()["code"]) == (409, "legal_hold")
        assert grandchild["id"] in response.json()["detail"]
    assert up.http.delete(hold_url).json()["legal_hold"] is False

    assert up.http.delete(f"/v1/jobs/{job['id']}", headers=owner).status_code == 204
    assert [find_job_data(up, erased) for erased in (job, child, grandchild)] == [[], [], []]


def test_erasure_deletes_all_data_of_done_and_running_jobs(up, barrier, http_server):
    done = up.wait_for_job(
        up.submit_job(make_unique(FORGED_PNG), webhook_url=http_server.add_url(500))
    )
    post_review(up, done, "confirmed")
    running, _ = barrier.submit_blocked_job(up)
    for job in (done, running):
        url = f"/v1/jobs/{job['id']}"
        assert up.http.delete(url, headers=build_auth_headers(up.create_key())).status_code == 404
        assert find_job_data(up, job)
        assert [up.http.delete(url).status_code for _ in range(2)] == [204, 404]
    barrier.release()
    up.wait_for_job(up.submit_job(FORGED_PNG))
    assert find_job_data(up, done) == find_job_data(up, running) == []


def test_media_is_deleted_after_outage_and_after_retention(cluster):
    cluster.start_api()
    erased, clean, flagged, recent = map(
        cluster.submit_job, (CLEAN_PNG, CLEAN_PNG, FORGED_PNG, CLEAN_PNG)
    )
    unmounted = (cluster.directory / "media").rename(cluster.directory / "unmounted")
    assert cluster.http.delete(f"/v1/jobs/{erased['id']}").status_code == 202
    unmounted.rename(cluster.directory / "media")
    cluster.start("worker", concurrency=1, keep_clean_days=7)
    flagged = cluster.wait_for_job(flagged)
    cluster.wait_for_job(recent)
    cluster.execute_sql(
        "UPDATE jobs SET finished_at = '2001-01-01' WHERE id <> :id", id=recent["id"]
    )

    def list_stored_ids():
        return {path.name for path in cluster.directory.glob("media/*/*")}

    wait_until(
        lambda: (
            list_stored_ids() == {flagged["id"], recent["id"]}
            and not find_job_data(cluster, erased)
        )
    )
    assert (cluster.get_job(clean)["verdict"], cluster.get_job(clean)["media_deleted"]) == (
        "clean",
        True,
    )
    assert cluster.http.get(f"/v1/jobs/{clean['id']}/frames/0/image.jpg").status_code == 410
    assert cluster.http.post(f"/v1/jobs/{clean['id']}/recheck").status_code == 410

    cluster.start("worker", concurrency=1, keep_flagged_days=30)
    wait_until(lambda: list_stored_ids() == {recent["id"]})
    assert cluster.http.get(flagged["mask_url"]).is_success


def test_orphans_lists_and_deletes_old_uploads_without_job(up):
    job = up.submit_job(CLEAN_PNG)
    kept = next(up.data_directory.glob(f"media/*/{job['id']}"))
    old, new = (kept.with_name(job["id"][:2] + str(uuid.uuid4())[2:]) for _ in range(2))
    for directory in (old, new):
        directory.mkdir()
    for directory in (old, kept):
        os.utime(directory, (0, 0))
    for flags in ([], ["--delete"]):
        assert run_clonespot("orphans", *flags, env=up.env).stdout == f"{old.name}\n"
    assert [directory.exists() for directory in (old, new, kept)] == [False, True, True]


def test_reader_role_can_only_select_from_views(up):
    job = up.wait_for_job(up.submit_job(FORGED_PNG))
    post_review(up, job, "confirmed")
    as_reader = "SET LOCAL ROLE clonespot_reader;"
    ((mask, box, decision),) = up.execute_sql(
        f"""{as_reader} SELECT mask, target_box, reviews.decision FROM moderation.jobs
            JOIN moderation.frames ON frames.job_id = jobs.id AND frames.index = jobs.frame
            JOIN moderation.clones USING (job_id) JOIN moderation.reviews USING (job_id)
            WHERE jobs.id = :id""",
        id=job["id"],
    )
    np.testing.assert_array_equal(decode_image(mask), images.make_true_mask())
    assert (box, decision) == (images.TARGET_BOX, "confirmed")
    for statement in ("SELECT FROM api_keys", "DELETE FROM moderation.jobs"):
        with pytest.raises(ProgrammingError, match="permission denied"):
            up.execute_sql(as_reader + statement)


def test_metrics_and_logs_record_job_outcomes(cluster, barrier, http_server):
    cluster.start_api()
    jobs = [
        cluster.submit_job(file)
        for file in (CLEAN_PNG, CLEAN_PNG, FORGED_PNG[:900], images.make_fault_png("hold"))
    ]
    jobs.append(cluster.submit_job(make_unique(FORGED_PNG), webhook_url=http_server.add_url(500)))
    assert (
        scrape_metrics(cluster)["queue_depth screen"],
        scrape_metrics(cluster)["workers screen"],
    ) == (5, 0)
    assert scrape_metrics(cluster)["queue_oldest_age_seconds screen"] > 0
    alive = cluster.directory / "alive"
    # Celery notices a dead child within 5 s. A shorter lease could expire first.
    cluster.start("worker", "--alive-file", str(alive), concurrency=1, lease_seconds=30)
    barrier.wait_for_blocked_process().kill()
    wait_until(lambda: alive.exists() and scrape_metrics(cluster)["workers localize"] == 1)
    barrier.release()
    wait_until(
        lambda: (
            scrape_metrics(cluster)["webhook_failures_total"]
            and scrape_metrics(cluster)["queue_depth localize"] == 0
        )
    )
    expected = {
        "queue_depth screen": 0,
        "verdicts_total clean": 2,
        "verdicts_total forged": 2,
        "jobs_failed_total": 1,
        "screen_cleared_ratio": 0.5,
        "retries_total crashed": 1,
        "stage_seconds_count localize": 2,
        "webhooks_pending": 1,
    }
    assert {name: scrape_metrics(cluster)[name] for name in expected} == expected
    for component in ("api", "worker"):
        lines = [json.loads(line) for line in cluster.read_log(component).splitlines()]
        assert {line.get("job_id") for line in lines} >= {job["id"] for job in jobs}


def test_client_covers_api_and_export_saves_dismissed_jobs(up, http_server, tmp_path):
    (forged := tmp_path / "forged").write_bytes(FORGED_PNG)
    with Client(up.env["CLONESPOT_URL"], up.env["CLONESPOT_API_KEY"]) as client:
        job = client.wait(client.submit(forged, reference=str(tmp_path), metadata={"a": "é"}))
        assert (job.verdict, job.metadata) == ("forged", {"a": "é"})
        assert list(client.jobs(reference=str(tmp_path), created_before=job.finished_at)) == [job]
        frame_set = client.wait(client.submit_frames({0: forged, 5000: forged}))
        assert [frame.timestamp_ms for frame in client.frames(frame_set.id)] == [0, 5000]
        assert client.wait(client.submit_url(http_server.add_url(CLEAN_PNG))).verdict == "clean"
        accepted, rejected = client.submit_batch(
            [{"url": http_server.add_url(CLEAN_PNG)}, {"url": "nonsense"}]
        )
        assert accepted.status == "queued" and isinstance(rejected, Refusal)
        recheck = client.recheck(frame_set.id)
        client.erase(recheck.id)
        with pytest.raises(ApiError, match="no job"):
            client.get(recheck.id)

        client.review(job.id, "dismissed")
        client.review(frame_set.id, "confirmed")
    assert run_clonespot("export", tmp_path / "out", env=up.env).returncode == 0
    exported = decode_image((tmp_path / "out" / f"{job.id}-0.png").read_bytes())
    np.testing.assert_array_equal(exported, images.make_forged_pixels())
    assert not list((tmp_path / "out").glob(f"{frame_set.id}*"))


def test_reposts_share_one_analysis_and_one_decision(cluster, http_server):
    cluster.start_api()
    other_owner = build_auth_headers(cluster.create_key())
    urls = [http_server.add_url(200) for _ in range(10)]
    jobs = [cluster.submit_job(FORGED_PNG, webhook_url=url) for url in urls[:9]]
    other_job = cluster.submit_job(FORGED_PNG, other_owner)
    cluster.start("worker", concurrency=1)
    original, *duplicates = map(cluster.wait_for_job, jobs)
    assert [job["duplicate_of"] for job in duplicates] == [original["id"]] * 8
    assert cluster.wait_for_job(other_job)["duplicate_of"] is None

    post_review(cluster, duplicates[3], "dismissed")
    late = cluster.wait_for_job(cluster.submit_job(FORGED_PNG, webhook_url=urls[9]))
    assert late["review"] == cluster.get_job(original)["review"] is not None
    wait_until(lambda: all(len(http_server.requests[url]) == 2 for url in urls))
    open_cases = cluster.http.get("/v1/jobs?decision=none&duplicate_of=none").json()["items"]
    assert [job["id"] for job in open_cases] == [other_job["id"]]

    samples = scrape_metrics(cluster)
    assert (samples["stage_seconds_count localize"], samples["reposts_total"]) == (2, 9)
    assert samples[f"decisions_total {original['models']['localizer']} dismissed forged"] == 1
    assert (samples["score_bucket 0.9"], samples["score_bucket 0.95"]) == (0, 11)

    assert cluster.http.delete(f"/v1/jobs/{original['id']}").status_code == 204
    assert find_job_data(cluster, original) == []
    assert cluster.http.get(late["overlay_url"]).is_success
