"""`clonespot train` as a user runs it, with the minimum `--effort`."""

import json
import shlex
from pathlib import Path

import pytest
from PIL import Image

from tests.support.stack import run_clonespot

SAMPLES = Path(__file__).parents[1] / "samples"
ONE_THREAD = {"CLONESPOT_THREADS": "1"}


@pytest.fixture
def photo_directory(tmp_path):
    directory = tmp_path / "our photos"
    directory.mkdir()
    with Image.open(SAMPLES / "authentic.jpg") as photo:
        for index in range(20):
            photo.crop((20 * index, 100, 20 * index + 300, 400)).save(directory / f"{index}.jpg")
    (directory / "empty.jpg").touch()
    return directory


def test_fine_tuned_weights_can_be_named_in_the_settings(photo_directory, tmp_path):
    command = (
        "train",
        photo_directory,
        "--out",
        tmp_path / "out",
        "--effort",
        "0.0001",
        "--fine-tune",
    )

    first_run = run_clonespot(*command, env=ONE_THREAD)

    assert first_run.returncode == 0, first_run.stderr
    assert "empty.jpg" in first_run.stderr
    settings = dict(shlex.split(line)[1].split("=", 1) for line in first_run.stdout.splitlines())
    tuned, shipped = (
        json.loads(
            run_clonespot("check", SAMPLES / "forged.jpg", "--json", "--thorough", env=env).stdout
        )
        for env in (settings, {})
    )
    assert tuned["verdict"] == "forged"
    assert not set(tuned["models"].values()) & set(shipped["models"].values())

    other_seed = run_clonespot(*command, "--seed", "1", env=ONE_THREAD)

    assert other_seed.returncode == 2
    assert "differs in: seed" in other_seed.stderr


def test_too_few_photos_are_refused(tmp_path):
    result = run_clonespot("train", SAMPLES, "--out", tmp_path, env=ONE_THREAD)

    assert result.returncode == 2
    assert "too few" in result.stderr
