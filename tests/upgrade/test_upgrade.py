"""A data directory of release f25e64c opens with all of its jobs, queued work and weights.

That release wrote everything in `f25e64c/` (see `generate_fixture.py`). The Postgres cluster is
stored as a SQL dump, from which the tests rebuild it.
"""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from dotenv import dotenv_values
from standardwebhooks import Webhook

from clonespot.local import ports, servers
from clonespot.local.data_directory import DataDirectory
from clonespot.local.install import install_servers
from clonespot.local.supervisor import Supervisor
from clonespot.store import database
from tests.support import images
from tests.support.barrier import JobBarrier
from tests.support.stack import LocalService, wait_until

FIXTURE = Path(__file__).parent / "f25e64c"
RELEASED_ENV = dotenv_values(FIXTURE / "env")
QUEUED_IMAGES = ("fetch", "screen", "bulk", "leased", "localize", "frame set")
QUEUED_VIDEOS = ("unopened video", "split video", "partly finished video")


def restore_data_directory(path, origin, extra_sql=""):
    """Rebuild the released data directory at `path`, with its URLs pointing to `origin`."""
    data_directory = DataDirectory(path)
    with data_directory.lock():
        shutil.copytree(FIXTURE / "media", data_directory.media)
        shutil.copy(FIXTURE / "state.json", path)
        env_text = (FIXTURE / "env").read_text()
        data_directory.env.write_text(env_text.replace("/DATA_DIRECTORY", str(path)))
        password = data_directory.load_state().postgres_password
        postgres, url = servers.prepare_postgres(data_directory, ports.find_free_port(), password)
        supervisor, engine = Supervisor(data_directory.pid_file), database.create_engine(url)
        supervisor.start(postgres)
        try:
            supervisor.wait_until(lambda: database.is_reachable(engine), "Postgres")
            sql = (FIXTURE / "database.sql").read_text().replace("http://ORIGIN", origin)
            psql = [install_servers() / "psql", "--single-transaction", "-v", "ON_ERROR_STOP=1"]
            subprocess.run([*psql, "-qf-", url], input=sql + extra_sql, text=True, check=True)
        finally:
            engine.dispose()
            supervisor.stop()


def wait_for_reference(service, reference):
    (job,) = service.http.get("/v1/jobs", params={"reference": reference}).json()["items"]
    return service.wait_for_job(job)


def assert_contains(actual, expected):
    """Assert that JSON values are equal, except that objects in `actual` may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.fixture(scope="module")
def upgraded_service(tmp_path_factory, fake_env, shared_http_server):
    origin = shared_http_server.origin
    for path, response in (
        ("image", images.encode_image(images.make_forged_pixels(99))),
        ("webhook", 200),
    ):
        shared_http_server.responses[f"{origin}/allowed/{path}"] = [response]
        shared_http_server.requests[f"{origin}/allowed/{path}"] = []
    directory = tmp_path_factory.mktemp("upgrade")
    # The job "leased" blocks the fake screen until this barrier is released.
    JobBarrier(directory).release()
    # Start a copy of the released directory, in a shell that has sourced the original's `env`.
    original = directory / "original"
    restore_data_directory(original, origin)
    env = fake_env | dotenv_values(original / "env") | {"TEST_BARRIER_DIRECTORY": str(directory)}
    service = LocalService(directory, env)
    subprocess.run(["cp", "-a", original, service.data_directory], check=True)
    with service:
        yield service


def test_copy_uses_its_own_media(upgraded_service):
    job = upgraded_service.submit_job(images.CLEAN_PNG, thorough="true")
    upload_paths = list(upgraded_service.directory.glob(f"*/media/*/{job['id']}"))
    assert [path.parents[2] for path in upload_paths] == [upgraded_service.data_directory]


def test_credentials_are_unchanged(upgraded_service):
    for name in ("CLONESPOT_API_KEY", "CLONESPOT_WEBHOOK_SECRET", "CLONESPOT_FLOWER_AUTH"):
        assert upgraded_service.env[name] == RELEASED_ENV[name]


def test_finished_jobs_keep_their_results_reviews_and_media(upgraded_service, shared_http_server):
    released_json = (FIXTURE / "finished-jobs.json").read_text()
    for expected in json.loads(released_json.replace("http://ORIGIN", shared_http_server.origin)):
        job = upgraded_service.get_job(expected["job"])
        for delivery in expected["job"]["webhooks"]:  # pending deliveries resume after the upgrade
            for name in ("state", "attempts", "last_error", "next_attempt_at"):
                del delivery[name]
        assert_contains(job, expected["job"])
        assert_contains(upgraded_service.list_frames(job), expected["frames"])
        if job["verdict"] == "forged":
            mask = images.decode_image(upgraded_service.http.get(job["mask_url"]).content)
            np.testing.assert_array_equal(mask, images.make_true_mask())
            assert upgraded_service.http.get(job["overlay_url"]).is_success


def test_idempotency_key_returns_the_stored_job(upgraded_service):
    expected = json.loads((FIXTURE / "finished-jobs.json").read_text())[0]["job"]
    (upload_path,) = FIXTURE.glob(f"media/*/{expected['id']}/0")
    headers = {"Idempotency-Key": "first"}
    job = upgraded_service.submit_job(upload_path.read_bytes(), headers, reference="reviewed")
    assert job["id"] == expected["id"]


@pytest.mark.parametrize("reference", QUEUED_IMAGES)
def test_queued_job_finishes(upgraded_service, reference):
    job = wait_for_reference(upgraded_service, reference)
    assert (job["verdict"], job["threshold"]) == ("forged", 0.5)
    assert job["clones"][0]["target"]["box"] == images.TARGET_BOX


@pytest.mark.parametrize("reference", QUEUED_VIDEOS)
def test_queued_video_finishes(upgraded_service, reference):
    (segment,) = wait_for_reference(upgraded_service, reference)["segments"]
    np.testing.assert_allclose([segment["start_ms"], segment["end_ms"]], [6000, 9000], atol=550)


def test_pending_webhook_is_delivered_with_the_stored_secret(upgraded_service, shared_http_server):
    requests = shared_http_server.requests[f"{shared_http_server.origin}/allowed/webhook"]
    headers, body = wait_until(lambda: requests)[0]
    event = Webhook(RELEASED_ENV["CLONESPOT_WEBHOOK_SECRET"]).verify(body, headers)
    assert (event["type"], event["data"]["reference"]) == ("job.finished", "webhook")


def test_released_weights_localize_a_job_that_the_released_screen_queued(tmp_path):
    env = {
        "CLONESPOT_SCREEN": str(FIXTURE / "similarity-screen.safetensors"),
        "CLONESPOT_LOCALIZER": str(FIXTURE / "busternet-aligned.safetensors"),
        "CLONESPOT_CONCURRENCY": "1",
    }
    service = LocalService(tmp_path, env)
    delete_other_jobs = "DELETE FROM public.jobs WHERE reference <> 'real proposals';"
    restore_data_directory(service.data_directory, "http://127.0.0.1", delete_other_jobs)
    with service:
        assert wait_for_reference(service, "real proposals")["verdict"] == "forged"
