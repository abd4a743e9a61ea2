"""Writes the fixture `f25e64c/` by running that commit's service.

Run it in a checkout of f25e64c, whose modules it imports:

    PYTHONPATH=. python PATH/TO/generate_fixture.py OUTPUT_DIRECTORY
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from clonespot.local.install import server_programs
from tests.support import clips, pictures
from tests.support.gate import Gate
from tests.support.site import Site
from tests.support.stack import FAKE_MODELS, ROOT, Fleet, Up, killed
from tests.support.stack import eventually as wait_until

# Every job has distinct content, so that none can be a duplicate of another.
FORGED_IMAGES = (pictures.encode(pictures.forged(seed)) for seed in range(1, 100))


def encode_video(seconds):
    """Return a video that is forged from 6 s to 9 s."""
    return clips.encode(clips.scene(seconds, [(6, 9)], still=True), gop_size=50)


def create_finished_jobs(up, origin):
    """Return the responses of the API for jobs in each terminal state."""
    jobs = [
        up.submit(pictures.FORGED, {"Idempotency-Key": "first"}, reference="reviewed"),
        up.submit(pictures.CLEAN, reference="clean", metadata='{"post": 17}'),
        up.submit(next(FORGED_IMAGES)[:999], reference="failed"),
        up.submit(encode_video(10), reference="finished video"),
        up.submit(next(FORGED_IMAGES), reference="webhook", webhook_url=f"{origin}/webhook"),
    ]
    for job in jobs:
        up.wait(job)
    review = {"decision": "dismissed", "note": "a test pattern"}
    up.http.post(f"/v1/jobs/{jobs[0]['id']}/review", json=review).raise_for_status()
    jobs.append(up.wait(up.http.post(f"/v1/jobs/{jobs[0]['id']}/recheck").json()))
    return [{"job": up.get(job), "frames": up.frames(job)} for job in jobs]


def create_queued_jobs(up, cluster, barrier, origin):
    """Leave work in every stage. The worker of `up` must be stopped."""

    def screen_pending_jobs(**settings):
        cluster.start("worker", "--queues", "screen", concurrency=1, **settings)
        wait_until(lambda: not up.sql("SELECT FROM work WHERE stage = 'screen'"))
        cluster.stop()

    up.submit((ROOT / "tests/samples/forged.jpg").read_bytes(), reference="real proposals")
    screen_pending_jobs(screen="similarity-screen")
    up.submit(next(FORGED_IMAGES), reference="localize")
    up.submit(encode_video(16), reference="partly finished video")
    screen_pending_jobs()
    up.submit(encode_video(14), reference="split video")
    up.submit(pictures.ordering("hold"), reference="leased")
    cluster.start("worker", "--queues", "screen", concurrency=1)
    barrier.next_holder()
    cluster.stop()
    up.submit(next(FORGED_IMAGES), reference="screen")
    up.submit(next(FORGED_IMAGES), reference="bulk", priority="bulk", thorough="true")
    up.submit(encode_video(12), reference="unopened video", sample_fps=4)
    up.post_frames({0: pictures.CLEAN, 5000: next(FORGED_IMAGES)}, reference="frame set")
    up.http.post("/v1/jobs", files={"url": (None, f"{origin}/image"), "reference": (None, "fetch")})


def main(output_directory):
    with tempfile.TemporaryDirectory() as temporary_directory, Site() as http_server:
        directory, origin = Path(temporary_directory), f"{http_server.origin}/allowed"
        webhook_url = f"{origin}/webhook"
        http_server.answers[webhook_url], http_server.requests[webhook_url] = [503], []
        env = {"CLONESPOT_ALLOWED_URLS": origin, "TEST_GATE": str(directory)}
        with Up(directory, FAKE_MODELS | env | {"NO_PROXY": "127.0.0.1"}) as up:
            finished_jobs = create_finished_jobs(up, origin)
            with killed(up, "worker"):
                create_queued_jobs(up, Fleet(directory, up.env), Gate(directory), origin)
                command = [server_programs() / "pg_dump", "--no-owner", "--no-privileges"]
                dump = subprocess.check_output([*command, up.env["CLONESPOT_DATABASE_URL"]])
        shutil.copytree(up.data / "media", output_directory / "media")
        shutil.copyfile(up.data / "state.json", output_directory / "state.json")
        # The test substitutes its own values for these placeholders.
        env_text = (up.data / "env").read_text().replace(str(up.data), "/DATA_DIRECTORY")
        sql = dump.decode().replace(http_server.origin, "http://ORIGIN")
        jobs_json = json.dumps(finished_jobs).replace(http_server.origin, "http://ORIGIN")
    (output_directory / "env").write_text(env_text)
    (output_directory / "database.sql").write_text(sql)
    (output_directory / "finished-jobs.json").write_text(jobs_json + "\n")
    for name in ("similarity-screen.safetensors", "busternet-aligned.safetensors"):
        shutil.copyfile(ROOT / "models/weights" / name, output_directory / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
