"""`clonespot compare` against a real API, worker, database and media directory."""

import itertools
import json
import uuid

import pytest
from typer.testing import CliRunner

from clonespot.cli import app
from clonespot.comparison import contact_sheet
from clonespot.errors import UserError
from clonespot.storage import open_storage
from clonespot.store.tables import metadata
from tests.comparison.candidates import CandidateModel, make_pixels
from tests.support import images, videos

CANDIDATE = "tests.comparison.candidates:CandidateModel"
CANDIDATE_OPTIONS = "--screen", CANDIDATE, "--localizer", CANDIDATE

_seeds = itertools.count()


def make_png(forged, candidate_percent):
    pixels = make_pixels(forged=forged, candidate_percent=candidate_percent, seed=next(_seeds))
    return images.encode_image(pixels)


def run_job(service, content, decision=None, **fields):
    job = service.wait_for_job(service.submit_job(content, **fields))
    if decision:
        review_job(service, job, decision)
    return job


def review_job(service, job, decision):
    response = service.http.post(f"/v1/jobs/{job['id']}/review", json={"decision": decision})
    response.raise_for_status()


def run_compare(env, *arguments):
    return CliRunner(env=env).invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)


def get_nonzero_outcomes(report):
    return {name: count for name, count in report["outcomes"].items() if count}


def dump_job_tables(service):
    names = ["jobs", *(table.name for table in metadata.tables.values() if "job_id" in table.c)]
    query = "SELECT entry::text FROM {} AS entry ORDER BY 1"
    return {name: service.execute_sql(query.format(name)) for name in names}


@pytest.fixture
def service(cluster, tmp_path, monkeypatch):
    cluster.start("worker", concurrency=1)
    cluster.start_api()
    monkeypatch.chdir(tmp_path)
    return cluster


def test_reports_every_outcome_without_changing_any_job(service, tmp_path, monkeypatch):
    reposted = make_png(True, 20)
    lost = run_job(service, reposted, "confirmed", reference="\x1b[2J写真")
    assert run_job(service, reposted)["duplicate_of"] == lost["id"]
    run_job(service, make_png(True, 92), "confirmed")
    run_job(service, make_png(True, 75), "dismissed")
    run_job(service, make_png(True, 0))  # an open case has no label, so it is not compared
    run_job(service, make_png(False, 5))
    run_job(service, make_png(False, 5), "confirmed")
    miss = run_job(service, make_png(False, 80), "confirmed")
    new_flag = run_job(service, make_png(False, 65))
    frame_set = service.post_frames({0: make_png(False, 0), 1000: make_png(True, 10)}).json()
    review_job(service, service.wait_for_job(frame_set), "dismissed")
    # Its last 0.5 s score 0.9 with the candidate: too brief for a threshold above 0.3.
    frames = [
        make_pixels(forged=True, candidate_percent=90 * (index >= 25), seed=index)
        for index in range(30)
    ]
    video = run_job(service, videos.encode_animation(frames), "dismissed", sample_fps=10)
    stored_rows = dump_job_tables(service)
    monkeypatch.setattr(contact_sheet, "CELLS_PER_SHEET", 4)

    result = run_compare(service.env, *CANDIDATE_OPTIONS, "--json")

    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    assert report == json.loads((tmp_path / "comparison" / "report.json").read_text())
    assert (report["reviewed"], report["clean"]) == (7, 2)
    assert report["outcomes"] == dict.fromkeys(report["outcomes"], 1) | {
        "dismissed_flags_removed": 2
    }
    changed_ids = [job["id"] for job in report["changed"]]
    assert changed_ids[:2] == [lost["id"], new_flag["id"]] and changed_ids[4:] == [miss["id"]]
    assert set(changed_ids[2:4]) == {frame_set["id"], video["id"]}
    assert report["changed"][0]["reference"] == lost["reference"]
    rows = {row["threshold"]: row for row in report["by_threshold"]}
    assert list(rows[0.5]["stored"].values()) == [2, 3, 0, 0.4]
    assert list(rows[0.1]["candidate"].values()) == [3, 3, 1, 0.5]
    assert list(rows[0.5]["candidate"].values()) == [2, 1, 1, 2 / 3]
    assert list(rows[0.8]["candidate"].values()) == [2, 0, 0, 1]
    assert rows[0.99]["candidate"]["precision"] is None
    sheet_paths = sorted((tmp_path / "comparison").glob("*.jpg"))
    assert [path.name for path in sheet_paths] == ["changed-1.jpg", "changed-2.jpg"]
    for path in sheet_paths:
        red, green, _ = images.decode_image(path.read_bytes()).astype(int).transpose(2, 0, 1)
        assert (red - green).max() > 100 and (green - red).max() > 100  # both regions are outlined

    unchanged = run_compare(service.env)

    assert unchanged.exit_code == 0
    assert "| confirmed flags kept          | 2 " in unchanged.stdout
    assert "0.400 (2/5) | 0.400 (2/5)" in unchanged.stdout
    assert not list((tmp_path / "comparison").glob("*.jpg"))

    stricter = json.loads(run_compare(service.env, "--threshold", 0.97, "--json").stdout)

    assert get_nonzero_outcomes(stricter) == {
        "confirmed_flags_lost": 2,
        "dismissed_flags_removed": 3,
        "still_clean": 2,
        "missed_forgeries_still_missed": 2,
    }
    assert 0.97 in [row["threshold"] for row in stricter["by_threshold"]]
    assert dump_job_tables(service) == stored_rows


def test_erased_jobs_are_skipped_and_failures_are_reported(service, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="nothing to compare"):
        run_compare(service.env)
    # Cases run latest decision first.
    erased_while_queued = run_job(service, make_png(True, 0), "confirmed")
    missing = run_job(service, make_png(True, 90), "confirmed")
    crashing = run_job(service, make_png(True, 200), "confirmed")
    run_job(service, make_png(True, 90), "confirmed")
    erased_while_running = run_job(service, make_png(True, 0), "confirmed")
    run_job(service, make_png(True, 0), threshold=0.99)  # clean at its own threshold
    open_storage(service.env["CLONESPOT_STORAGE_URL"]).delete(uuid.UUID(missing["id"]))
    jobs_to_erase, localize = [erased_while_queued, erased_while_running], CandidateModel.localize

    def erase_then_localize(*arguments):
        while jobs_to_erase:
            service.http.delete(f"/v1/jobs/{jobs_to_erase.pop()['id']}").raise_for_status()
        return localize(*arguments)

    monkeypatch.setattr(CandidateModel, "localize", erase_then_localize)

    result = run_compare(service.env, "--localizer", CANDIDATE, "--json", "--out", "a b")

    report = json.loads(result.stdout)
    assert (result.exit_code, report["media_deleted"], report["changed"]) == (1, 2, [])
    assert get_nonzero_outcomes(report) == {"confirmed_flags_kept": 1, "still_clean": 1}
    errors = {job["id"]: job["error"]["code"] for job in report["failed"]}
    assert errors == {crashing["id"]: "crashed", missing["id"]: "media_missing"}
    assert f"job {crashing['id']} (confirmed)" in result.stderr
    assert [path.name for path in (tmp_path / "a b").iterdir()] == ["report.json"]
    # Without --threshold, the job with its own threshold of 0.99 stays clean.
    assert not json.loads(run_compare(service.env, "--json").stdout)["changed"]
    with pytest.raises(UserError, match="neither a weights file nor one of"):
        run_compare(service.env, "--screen", "resnet")


def test_finds_the_database_of_a_running_up(up, tmp_path):
    run_job(up, make_png(True, 0), "dismissed")
    env = {"XDG_STATE_HOME": up.env["XDG_STATE_HOME"]}
    limits = "--cases", 1, "--clean", 0
    result = run_compare(env, *CANDIDATE_OPTIONS, *limits, "--json", "--out", tmp_path)
    assert json.loads(result.stdout)["outcomes"]["dismissed_flags_removed"] == 1


@pytest.mark.parametrize("threshold", ["0", "1.5", "nan"])
def test_rejects_threshold_outside_unit_interval(threshold):
    with pytest.raises(UserError, match="--threshold must be"):
        run_compare({}, "--threshold", threshold)
