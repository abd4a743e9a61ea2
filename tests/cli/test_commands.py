import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest

from clonespot.cli.batch import to_reference
from clonespot.cli.terminal import format_result
from clonespot.local import ports
from clonespot.results import Result
from tests.support import formats, images
from tests.support.images import CLEAN_PNG, FORGED_PNG, decode_image
from tests.support.stack import build_auth_headers, run_clonespot

both_commands = pytest.mark.parametrize("command", ["check", "submit"])


@pytest.fixture
def user_env(up, fake_env):
    """An environment in which commands must discover the running `up`."""
    return fake_env | {"XDG_STATE_HOME": up.env["XDG_STATE_HOME"]}


def parse_json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


@both_commands
def test_supported_formats_give_the_same_verdict_and_mask(command, user_env, tmp_path):
    pixels = images.make_forged_pixels()
    files = {name: encode(pixels) for name, encode in formats.LOSSLESS.items()}
    # The fake model requires exact copies. JPEG preserves them, because the copy is block-aligned,
    # unless subsampled planes are interpolated across blocks.
    files |= {
        name: encode(pixels)
        for name, encode in formats.LOSSY.items()
        if name not in ("webp", "avif", "jpeg with unusual subsampling")
    }
    files |= {
        f"orientation {orientation}.png": formats.encode_oriented(pixels, orientation, "JPEG")
        for orientation in range(1, 9)
    }
    files |= dict.fromkeys(
        ["a/写真.gif", "b/写真.gif", os.fsdecode(b"caf\xe9"), "я" * 127], FORGED_PNG
    )
    write_files(tmp_path / "in", files)
    result = run_clonespot(
        command, tmp_path / "in", "--json", "--out", tmp_path / "out", env=user_env
    )
    assert result.returncode == 0, result.stderr
    assert {report["path"] for report in parse_json_lines(result)} == {
        f"{tmp_path}/in/{name}" for name in files
    }
    for report in parse_json_lines(result):
        assert report["verdict"] == "forged", report["path"]
        np.testing.assert_array_equal(
            decode_image(Path(report["mask"]).read_bytes()), images.make_true_mask()
        )
        assert decode_image(Path(report["overlay"]).read_bytes()).shape == pixels.shape
    assert len(os.listdir(tmp_path / "out")) == 2 * len(files)


@both_commands
def test_invalid_files_are_reported_and_do_not_abort_the_run(command, user_env, tmp_path):
    write_files(
        tmp_path,
        {"1": b"", "2": FORGED_PNG[:999], "3": b"text", "4": images.BOMB_PNG, "6": CLEAN_PNG},
    )
    write_files(tmp_path, {".hidden": b"", ".git/config": b""})
    os.mkfifo(tmp_path / "5")
    (tmp_path / "loop").symlink_to(tmp_path)
    result = run_clonespot(command, tmp_path / "missing", tmp_path, "--json", env=user_env)
    *invalid_reports, valid_report = parse_json_lines(result)
    assert result.returncode == 1
    assert [report["error"]["code"] for report in invalid_reports] == [
        "unreadable_file",
        "empty_file",
        "damaged_file",
        "unsupported_format",
        "too_many_pixels",
        "unreadable_file",
    ]
    assert {report["verdict"] for report in invalid_reports} == {None}
    assert (valid_report["verdict"], valid_report["mask"], valid_report["overlay"]) == (
        "clean",
        None,
        None,
    )


@both_commands
def test_control_characters_in_names_are_escaped(command, user_env, tmp_path):
    write_files(tmp_path, {"[red]\x1b[2J\n.png": FORGED_PNG})
    result = run_clonespot(command, tmp_path, env=user_env)
    assert result.stdout.startswith(f"forged   {tmp_path}/[red]\\x1b[2J\\n.png  score 0.95")


@both_commands
def test_second_run_skips_the_output_directory_images(command, user_env, tmp_path):
    write_files(tmp_path, {"a.png": FORGED_PNG})
    arguments = (command, tmp_path, "--out", tmp_path / "out", "--json")
    assert [len(parse_json_lines(run_clonespot(*arguments, env=user_env))) for _ in range(2)] == [
        1,
        1,
    ]


def test_check_applies_thorough_and_threshold_and_survives_a_model_error(fake_env, tmp_path):
    write_files(tmp_path, {"1": images.make_fault_png("raise"), "2": CLEAN_PNG, "3": FORGED_PNG})
    env = fake_env | {"CLONESPOT_THRESHOLD": "0.99"}
    crashed_report, *other_reports = parse_json_lines(
        run_clonespot("check", tmp_path, "--json", "--thorough", env=env)
    )
    assert crashed_report["error"]["code"] == "crashed"
    assert [(report["verdict"], report["localized"]) for report in other_reports] == [
        ("clean", True)
    ] * 2


def test_status_prints_a_job_submitted_with_no_wait(up, user_env, tmp_path):
    write_files(tmp_path, {"a.png": FORGED_PNG})
    (queued,) = parse_json_lines(
        run_clonespot("submit", tmp_path, "--no-wait", "--json", env=user_env)
    )
    job = up.wait_for_job(queued)
    assert parse_json_lines(run_clonespot("status", job["id"], "--json", env=user_env)) == [job]
    assert run_clonespot("status", job["id"], env=user_env).stdout.startswith("forged")
    unknown = run_clonespot("status", uuid.uuid4(), env=user_env)
    assert (unknown.returncode, "there is no job" in unknown.stderr) == (1, True)


def test_submit_sends_the_path_as_reference_and_the_threshold(user_env, tmp_path):
    write_files(tmp_path, {"a b.png": FORGED_PNG, os.fsdecode(b"caf\xe9"): FORGED_PNG})
    result = run_clonespot("submit", tmp_path, "--json", "--threshold", "0.99", env=user_env)
    assert [
        (report["reference"], report["threshold"], report["verdict"])
        for report in parse_json_lines(result)
    ] == [(f"{tmp_path}/a b.png", 0.99, "clean"), (f"{tmp_path}/caf\\xe9", 0.99, "clean")]


def test_overlong_reference_is_truncated_to_the_api_limit(up):
    reference = to_reference("directory/" * 400 + "name.png")
    assert reference.endswith("/name.png")
    assert up.submit_job(CLEAN_PNG, reference=reference)["reference"] == reference


def test_repetitions_are_printed():
    regions = [{"box": [10 * index, 0, 8, 6], "area": 48} for index in range(6)]
    repetition = {"category": "mirror_effect", "score": 0.9, "regions": regions}
    result = Result(verdict="clean", repetitions=[repetition]).model_dump(mode="json")
    assert list(format_result("a.png", result))[1].strip() == (
        "harmless repetition (mirror effect): "
        "8x6 at 0,0; 8x6 at 10,0; 8x6 at 20,0; 8x6 at 30,0; 2 more"
    )


def test_export_names_a_job_with_missing_media_and_saves_the_others(up, user_env, tmp_path):
    jobs = []
    for seed in range(9001, 9004):
        content = images.encode_image(images.make_forged_pixels(seed))
        jobs.append(job := up.wait_for_job(up.submit_job(content)))
        up.http.post(f"/v1/jobs/{job['id']}/review", json={"decision": "dismissed"})
    (upload_path,) = up.data_directory.glob(f"media/*/{jobs[1]['id']}/0")
    upload_path.unlink()
    result = run_clonespot("export", tmp_path, env=user_env)
    for job in jobs:  # other tests export from the same service
        up.http.delete(f"/v1/jobs/{job['id']}")
    assert result.returncode == 1
    assert f"cannot export job {jobs[1]['id']}: the upload is missing" in result.stderr
    assert [(tmp_path / f"{job['id']}-0.png").exists() for job in jobs] == [True, False, True]


def test_key_is_stored_hashed_and_valid_until_revoked(up, user_env):
    key = run_clonespot(
        "keys", "create", "--owner", "фото", "--role", "submit", env=user_env
    ).stdout.strip()
    assert up.http.get("/v1/jobs", headers=build_auth_headers(key)).status_code == 200
    key_listing = run_clonespot("keys", "list", env=user_env).stdout
    assert key[-20:] not in key_listing + str(up.execute_sql("SELECT api_keys::text FROM api_keys"))
    key_id = next(line for line in key_listing.splitlines() if "фото" in line).split()[0]
    assert run_clonespot("keys", "revoke", key_id, env=user_env).returncode == 0
    assert up.http.get("/v1/jobs", headers=build_auth_headers(key)).status_code == 401


def test_local_key_is_not_sent_to_another_url(user_env):
    env = user_env | {"CLONESPOT_URL": f"http://127.0.0.1:{ports.find_free_port()}"}
    assert "set CLONESPOT_API_KEY" in run_clonespot("status", uuid.uuid4(), env=env).stderr
    unreachable = run_clonespot("status", uuid.uuid4(), env=env | {"CLONESPOT_API_KEY": "k"})
    assert (unreachable.returncode, "cannot reach" in unreachable.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["check"], {}, "Missing argument"),
        (["check", __file__], {"CLONESPOT_THRESHOLD": "2"}, "CLONESPOT_THRESHOLD"),
        (["check", __file__], {"CLONESPOT_SCREEN": "nothing"}, "'nothing'"),
        (["submit", __file__], {}, "clonespot up"),
        (["submit", __file__, "--threshold", "0"], {}, "--threshold"),
        (["worker", "--queues", "other"], {}, "--queues"),
        (["migrate"], {}, "CLONESPOT_DATABASE_URL"),
        (["migrate"], {"CLONESPOT_DATABASE_URL": "mysql://u:hunter2@h/d"}, "postgresql://"),
        (["flower", "--port", str(ports.find_free_port())], {}, "CLONESPOT_FLOWER_AUTH"),
    ],
    ids=range(9),
)
def test_usage_error_exits_with_status_2_and_names_the_cause(arguments, env, message, fake_env):
    result = run_clonespot(*arguments, env=fake_env | env)
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr and "hunter2" not in result.stderr


@pytest.mark.parametrize(
    ("module", "heavy_modules"),
    [
        ("clonespot.cli, clonespot.connection", {"torch", "numpy", "pydantic", "sqlalchemy"}),
        ("clonespot.api.server, clonespot.workers.worker", {"torch"}),
    ],
)
def test_entry_points_do_not_import_heavy_modules(module, heavy_modules):
    code = f"import sys, {module}; print(*sys.modules)"
    assert not heavy_modules & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )
