"""Videos and frame sets, through the real service."""

import json

import numpy as np
import pytest

from tests.support import images, videos
from tests.support.images import CLEAN_PNG, FORGED_PNG, decode_image
from tests.support.stack import run_clonespot, wait_until
from tests.support.videos import generate_frames


def get_segment_bounds(job):
    return [(segment["start_ms"], segment["end_ms"]) for segment in job["segments"]]


def test_video_job_matches_check(up, fake_env, tmp_path):
    (path := tmp_path / "video").write_bytes(videos.encode_video(generate_frames(14, [(3.3, 9.6)])))
    lines = [
        json.loads(run_clonespot(name, path, "--json", "--out", tmp_path / name, env=up.env).stdout)
        for name in ("submit", "check")
    ]
    job, checked = lines
    assert {name for name in checked if checked[name] != job[name]} == {"models", "mask", "overlay"}
    np.testing.assert_allclose(get_segment_bounds(job), [(3300, 9600)], atol=500)
    assert len({(tmp_path / line["overlay"]).read_bytes() for line in lines}) == 1

    frames = up.list_frames(job)
    assert [frame["timestamp_ms"] for frame in frames] == [100 * frame["index"] for frame in frames]
    assert {33 <= frame["index"] < 96 for frame in frames if frame["clones"]} == {True}
    last = [frame for frame in frames if frame["clones"]][-1]
    np.testing.assert_array_equal(
        decode_image(up.http.get(last["mask_url"]).content), images.make_true_mask()
    )
    served = decode_image(
        up.http.get(f"/v1/jobs/{job['id']}/frames/{last['index']}/image.png").content
    )
    assert np.abs(served - images.make_forged_pixels(last["index"]).astype(int)).max() <= 2
    first_page = up.http.get(f"/v1/jobs/{job['id']}/frames?limit=3").json()
    rest = up.http.get(f"/v1/jobs/{job['id']}/frames?cursor={first_page['next_cursor']}").json()
    assert first_page["items"] + rest["items"] == frames


def test_sample_fps_sets_frame_count(up):
    content = videos.encode_video(generate_frames(4))
    counts = [
        len(up.list_frames(up.wait_for_job(up.submit_job(content, sample_fps=fps))))
        for fps in (1, 10)
    ]
    assert counts == [5, 40]


def test_frame_set_is_sorted_and_isolated_frame_is_independent(up):
    frames = dict.fromkeys(range(0, 1000, 100), CLEAN_PNG)
    job = up.wait_for_job(up.post_frames({60_000: FORGED_PNG} | frames | {500: FORGED_PNG}).json())
    assert (job["kind"], job["verdict"], get_segment_bounds(job)) == (
        "video",
        "forged",
        [(60_000, 60_999)],
    )
    assert [frame["timestamp_ms"] for frame in up.list_frames(job)] == [*frames, 60_000]
    served = up.http.get(f"/v1/jobs/{job['id']}/frames/{job['frame']}/image.png")
    np.testing.assert_array_equal(decode_image(served.content), images.make_forged_pixels())


@pytest.mark.parametrize(
    ("times", "second", "code"),
    [
        ([0], CLEAN_PNG, "invalid_request"),
        ([5, 5], CLEAN_PNG, "invalid_request"),
        ([0, -1], CLEAN_PNG, "invalid_request"),
        ([0, 40], b"text", "unsupported_format"),
        ([0, 40], videos.encode_animation(generate_frames(0.2)), "not_a_still"),
    ],
    ids=range(5),
)
def test_invalid_frame_set_is_rejected(up, times, second, code):
    assert up.post_frames({0: CLEAN_PNG, 1: second}, timestamp_ms=times).json()["code"] == code


def test_damaged_chunk_fails_job_with_its_timestamp(up):
    frames = dict.fromkeys(range(0, 2000, 100), CLEAN_PNG) | {900: FORGED_PNG[:900]}
    job = up.wait_for_job(up.post_frames(frames).json())
    assert (job["verdict"], job["error"]["code"]) == (None, "damaged_file")
    assert "900 ms" in job["error"]["message"]
    assert up.execute_sql("SELECT FROM work WHERE job_id = :id", id=job["id"]) == []


def test_audio_is_rejected_and_truncated_video_fails(up):
    response = up.post_job(videos.encode_audio("mp4", "aac"))
    assert (response.status_code, response.json()["code"]) == (415, "no_video")
    content = videos.encode_video(generate_frames(3), "avi")
    assert (
        up.wait_for_job(up.submit_job(content[: len(content) // 2]))["error"]["code"]
        == "damaged_file"
    )


def test_damaged_video_is_forged_if_clone_is_in_intact_part(up):
    content = videos.encode_video(generate_frames(12, [(1, 3)]), "matroska")
    job = up.wait_for_job(up.submit_job(content[: len(content) * 3 // 4]))
    assert (job["verdict"], job["error"], job["analysis_scale"]) == ("forged", None, 1)
    assert up.http.get(job["overlay_url"]).status_code == 200


def test_workers_share_video_and_crash_repeats_one_chunk(up, barrier):
    frames = list(generate_frames(20, [(10, 13)]))
    frames[105] = decode_image(images.make_fault_png("hold"))
    job = up.submit_job(videos.encode_animation(frames))
    blocked_process = barrier.wait_for_blocked_process()
    # The other process completes three of the four chunks.
    wait_until(lambda: up.get_job(job)["progress"] == 0.75)
    finished = up.list_frames(job)
    blocked_process.kill()
    barrier.wait_for_blocked_process()
    assert (up.get_job(job)["progress"], up.list_frames(job)) == (0.75, finished)
    barrier.release()
    np.testing.assert_allclose(
        get_segment_bounds(up.wait_for_job(job)), [(10_000, 13_000)], atol=300
    )


def test_images_do_not_wait_behind_long_video(cluster, barrier):
    cluster.start_api()
    cluster.start("worker", concurrency=1)
    frames = dict.fromkeys(range(1, 80), CLEAN_PNG) | {0: images.make_fault_png("hold")}
    video = cluster.post_frames(frames).json()
    barrier.wait_for_blocked_process()
    later = [cluster.submit_job(CLEAN_PNG) for _ in range(3)]
    barrier.release()
    cluster.wait_for_job(video)
    preceding_chunk_count = """
        SELECT count(DISTINCT frames.xmin::text) FROM frames, jobs
        WHERE job_id = :video AND jobs.id = :image AND frames.xmin::text::bigint < finished_by"""
    assert cluster.execute_sql(preceding_chunk_count, video=video["id"], image=later[-1]["id"]) <= [
        (1,)
    ]
