import hashlib
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import images
from tests.support.images import CLEAN_PNG, FORGED_PNG, decode_image
from tests.support.stack import build_auth_headers


def get_image(up, job, name):
    response = up.http.get(f"/v1/jobs/{job['id']}/frames/0/{name}")
    assert response.status_code == 200, response.text
    return decode_image(response.content)


def test_submit_returns_queued_job(up):
    response = up.post_job(FORGED_PNG, reference="post 7", metadata='{"tags": ["a", 1.5, null]}')
    job = response.json()
    assert (response.status_code, response.headers["Location"]) == (202, f"/v1/jobs/{job['id']}")
    assert (job["status"], job["progress"], job["verdict"]) == ("queued", 0, None)
    assert job["sha256"] == hashlib.sha256(FORGED_PNG).hexdigest()
    assert (job["reference"], job["metadata"]) == ("post 7", {"tags": ["a", 1.5, None]})


def test_forged_job_has_clones_masks_and_images(up):
    job, expected_mask = up.wait_for_job(up.submit_job(FORGED_PNG)), images.make_true_mask()
    assert (job["kind"], job["width"], job["height"], job["progress"]) == ("image", 144, 96, 1)
    assert (job["score"], job["screen_score"], job["threshold"]) == (0.95, 0.9, 0.5)
    assert job["clones"][0]["source"] == {"box": images.SOURCE_BOX, "area": 32 * 24}
    np.testing.assert_array_equal(decode_image(up.http.get(job["mask_url"]).content), expected_mask)
    np.testing.assert_array_equal(get_image(up, job, "source.png")[..., 0], expected_mask[..., 1])
    np.testing.assert_array_equal(get_image(up, job, "target.png")[..., 0], expected_mask[..., 0])
    assert (
        np.abs(get_image(up, job, "image.jpg") - images.make_forged_pixels().astype(int)).mean() < 5
    )
    red, green, _ = decode_image(up.http.get(job["overlay_url"]).content)[76, 112]
    assert red > green

    frames = up.http.get(f"/v1/jobs/{job['id']}/frames").json()
    assert [(frame["index"], frame["clones"]) for frame in frames["items"]] == [(0, job["clones"])]
    assert up.http.get(f"/v1/jobs/{job['id']}/frames/1/mask.png").status_code == 404


def test_cleared_image_is_localized_only_if_thorough(up):
    job = up.wait_for_job(up.submit_job(CLEAN_PNG))
    assert (job["verdict"], job["score"], job["localized"]) == ("clean", 0, False)
    assert job["mask_url"] is job["overlay_url"] is None
    assert not get_image(up, job, "mask.png").any()
    job = up.wait_for_job(up.submit_job(CLEAN_PNG, thorough="true"))
    assert (job["verdict"], job["score"], job["localized"]) == ("clean", 0.05, True)


def test_long_poll_returns_on_completion_or_timeout(up, barrier):
    job, _ = barrier.submit_blocked_job(up)
    url = f"/v1/jobs/{job['id']}"
    with ThreadPoolExecutor() as pool:
        long_poll = pool.submit(up.http.get, url, params={"wait": 60}, timeout=50)
        assert up.http.get(url, params={"wait": 0.3}).json()["status"] == "screening"
        assert not long_poll.done()
        barrier.release()
        assert long_poll.result().json()["status"] == "done"


def test_long_poll_returns_on_api_shutdown(cluster):
    api = cluster.start_api()
    job = cluster.submit_job(CLEAN_PNG)
    with ThreadPoolExecutor() as pool:
        long_poll = pool.submit(cluster.http.get, f"/v1/jobs/{job['id']}?wait=60", timeout=50)
        cluster.http.get(f"/v1/jobs/{job['id']}?wait=1")
        api.terminate()
        assert long_poll.result().json()["status"] == "queued"


def test_list_filters_sorts_and_paginates(up):
    headers, tag = build_auth_headers(up.create_key()), uuid.uuid4().hex
    files = [FORGED_PNG, CLEAN_PNG, FORGED_PNG[:900], CLEAN_PNG, FORGED_PNG]
    jobs = [
        up.wait_for_job(up.submit_job(file, headers, reference=f"{tag}{n}"))
        for n, file in enumerate(files)
    ]

    def list_indices(**query):
        items, cursor = [], {}
        while True:
            page = up.http.get(
                "/v1/jobs", params=query | {"limit": 2} | cursor, headers=headers
            ).json()
            items += [jobs.index(job) for job in page["items"]]
            if not page["next_cursor"]:
                return items
            cursor = {"cursor": page["next_cursor"]}

    assert list_indices() == [4, 3, 2, 1, 0]
    assert list_indices(created_after="20990101") == list_indices(created_before="20010101") == []
    assert list_indices(status="failed") == [2]
    assert list_indices(verdict="forged") == list_indices(min_score=0.5) == [4, 0]
    assert list_indices(reference=f"{tag}3") == [3]
    assert list_indices(sha256=jobs[1]["sha256"]) == [3, 1]
    assert list_indices(
        created_after=jobs[1]["created_at"], created_before=jobs[4]["created_at"]
    ) == [
        3,
        2,
    ]
    assert [jobs[n]["score"] for n in list_indices(order="score")] == [0.95, 0.95, 0, 0, None]


@pytest.mark.parametrize(
    "text", ["'; DROP TABLE jobs; --", "%(x)s :id %", "<b>照片</b> صورة 🙂", "a\r\nb\x1b[2J\x7f"]
)
def test_special_characters_round_trip(up, text):
    job = up.submit_job(CLEAN_PNG, reference=text, metadata=json.dumps({text: text}))
    items = up.http.get("/v1/jobs", params={"reference": text}).json()["items"][0]
    assert (items["id"], items["reference"], items["metadata"]) == (job["id"], text, {text: text})


@pytest.mark.parametrize("name", ["my photo.jpg", "写真 صورة", "../../x.exe", "a\0b"])
def test_file_name_and_content_type_are_ignored(up, name):
    job = up.http.post("/v1/jobs", files={"file": (name, FORGED_PNG, "text/plain")}).json()
    assert up.wait_for_job(job)["verdict"] == "forged"
