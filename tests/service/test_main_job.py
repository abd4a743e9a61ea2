"""The shipped models in the real stack, installed from a wheel and run outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.images import decode_image
from tests.support.stack import ROOT, LocalService, build_environment, run_clonespot, wait_until

SAMPLES = ROOT / "tests" / "samples"


@pytest.fixture(scope="module")
def install_directory(tmp_path_factory):
    """The directory that the wheel is installed into. Dependencies come from this environment."""
    directory = tmp_path_factory.mktemp("wheel")
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "data")
    shutil.copytree(ROOT, directory / "source", symlinks=True, ignore=ignored)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", directory / "http_server", directory / "source"], check=True)
    return directory / "http_server"


@pytest.fixture(scope="module")
def real_up(install_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("real")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        with LocalService(
            directory, {"PYTHONPATH": str(install_directory), "CLONESPOT_CONCURRENCY": "1"}
        ) as up:
            yield up


def compute_f1(predicted, expected):
    return 2 * (predicted & expected).sum() / (predicted.sum() + expected.sum())


def test_service_runs_from_single_wheel_package(install_directory, real_up):
    names = {path.name.partition("-")[0] for path in install_directory.iterdir()}
    assert names == {"bin", "clonespot"}
    command = [sys.executable, "-c", "import clonespot.api as api; print(api.__file__)"]
    module_path = subprocess.check_output(command, env=build_environment(real_up.env), text=True)
    assert Path(module_path.strip()).is_relative_to(install_directory)


def test_forgery_has_mask_in_postgres_and_tasks_in_flower(real_up):
    wait_until(lambda: real_up.query_flower("/api/workers"))
    forged, authentic = (
        real_up.wait_for_job(real_up.submit_job((SAMPLES / name).read_bytes()))
        for name in ("forged.jpg", "authentic.jpg")
    )
    assert (forged["verdict"], authentic["verdict"]) == ("forged", "clean")

    mask = real_up.http.get(forged["mask_url"]).content
    expected = decode_image((SAMPLES / "forged-mask.png").read_bytes())
    assert compute_f1(decode_image(mask).any(axis=2), expected.any(axis=2)) > 0.7
    query = "SELECT mask FROM moderation.frames WHERE job_id = :id"
    assert bytes(real_up.execute_sql(query, id=forged["id"])[0].mask) == mask

    def get_flower_task_names():
        tasks = real_up.query_flower("/api/tasks").values()
        return {task["name"] for task in tasks if forged["id"] in (task["result"] or "")}

    wait_until(lambda: get_flower_task_names() == {"clonespot.screen", "clonespot.localize"})

    run = run_clonespot("check", SAMPLES / "forged.jpg", "--json", "--out", "out", env=real_up.env)
    checked = decode_image(Path(json.loads(run.stdout)["mask"]).read_bytes())
    assert np.mean(checked == decode_image(mask)) > 0.999


@pytest.mark.skipif(not shutil.which("curl"), reason="the examples use curl")
@pytest.mark.parametrize("page", ["quickstart", "video", "integrating"])
def test_documentation_examples_run(page, real_up, tmp_path):
    """Blocks marked `bash` or `python` are for a clone with a running `up`."""
    text = (ROOT / "docs" / f"{page}.md").read_text()
    blocks = re.findall(r"^```(bash|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert blocks
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = build_environment(real_up.env | {"PATH": path, "NO_PROXY": "127.0.0.1"})
    for language, code in blocks:
        command = ["bash", "-euo", "pipefail"] if language == "bash" else [sys.executable]
        run = subprocess.run([*command, "-c", code], cwd=tmp_path, env=env, capture_output=True)
        assert run.returncode == 0, run.stderr.decode_image()
