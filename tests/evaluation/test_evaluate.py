import json

import numpy as np
import pytest
from PIL import Image
from rich.progress import Progress
from typer.testing import CliRunner

from clonespot.cli import app
from clonespot.errors import UserError
from clonespot.evaluation.attacks import ATTACKS
from clonespot.evaluation.datasets import read_dataset
from clonespot.evaluation.detector import Detector
from clonespot.evaluation.runner import run_evaluation
from clonespot.models.stages import Repetition
from tests.support import images
from tests.support.fakes import ExactCopyModel, NoOpScreen
from tests.support.stack import FAKE_MODELS


class RepetitionReportingModel(ExactCopyModel):
    def localize(self, pixels, threshold, leads=""):
        score, findings = super().localize(pixels, threshold)
        return score, [*findings, Repetition("pattern", 0.99, [np.ones(pixels.shape[:2], bool)])]


class LowResolutionModel(ExactCopyModel):
    max_pixels = images.make_true_mask()[..., 0].size


def run_evaluate(*arguments, env=FAKE_MODELS):
    return CliRunner(env=env).invoke(app, ["evaluate", *map(str, arguments)])


def create_dataset(directory, pair_count=2, scale=1):
    for index in range(pair_count):
        for directory_name, pixels in (
            ("forged", images.make_forged_pixels(index)),
            ("authentic", images.make_authentic_pixels(index)),
            ("masks", images.make_true_mask()),
        ):
            (directory / directory_name).mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(pixels.repeat(scale, 0).repeat(scale, 1))
            image.save(directory / directory_name / f"${index}$ 写真.png")
    return directory


def test_reports_each_dataset_and_attack_and_writes_output_files(tmp_path):
    datasets = create_dataset(tmp_path / "one"), create_dataset(tmp_path / "two", 1)
    output_directory = tmp_path / "output"
    result = run_evaluate(*datasets, "--attack", "noise-24", "--out", output_directory)
    assert result.exit_code == 0
    report = json.loads((output_directory / "report.json").read_text())
    f1_scores = {
        (summary["data_set"], summary["attack"]): summary["pixel"]["protocol_b"]["f1"]
        for summary in report["results"]
    }
    assert f1_scores == {
        ("one", None): 1,
        ("one", "noise-24"): 0,
        ("two", None): 1,
        ("two", "noise-24"): 0,
        ("(united)", None): 1,
    }
    assert report["results"][-1]["discernibility"]["correct"] == 3
    assert len(report["pictures"]) == 12
    assert "3/3" in result.stdout
    assert result.stdout.strip() == (output_directory / "table.md").read_text().strip()
    for name in ("roc.png", "models.png", "attacks.png", "worst-1.jpg"):
        assert images.decode_image((output_directory / name).read_bytes()).std() > 5


def test_unreadable_image_and_mask_are_reported_and_skipped(tmp_path):
    create_dataset(tmp_path, 3)
    (tmp_path / "authentic" / "truncated.png").write_bytes(images.CLEAN_PNG[:200])
    min((tmp_path / "masks").iterdir()).write_bytes(b"")
    result = run_evaluate(tmp_path, "--json")
    summary = json.loads(result.stdout)
    assert (result.exit_code, summary["forged"], summary["authentic"]) == (1, 2, 3)
    assert "truncated.png" in result.stderr and "the file is empty" in result.stderr


def test_limit_subsamples_each_class(tmp_path):
    summary = json.loads(run_evaluate(create_dataset(tmp_path, 3), "--json", "--limit", 2).stdout)
    assert (summary["forged"], summary["authentic"]) == (2, 2)


def test_forgery_that_the_screen_clears_is_a_false_negative(tmp_path):
    env = FAKE_MODELS | {"CLONESPOT_SCREEN": "tests.support.fakes:NoOpScreen"}
    summary = json.loads(run_evaluate(create_dataset(tmp_path, 1), "--json", env=env).stdout)
    assert (summary["picture"]["caught"], summary["pixel"]["protocol_b"]["f1"]) == (0, 0)


def test_repetitions_count_in_no_metric(tmp_path):
    model = RepetitionReportingModel("cpu")
    datasets = {"dataset": read_dataset(create_dataset(tmp_path, 1)).samples}
    evaluation = run_evaluation(Detector(None, model, 0.5), datasets, [], Progress(disable=True))
    (summary,) = evaluation.compute_summaries()
    assert (summary.picture.caught, summary.picture.false_alarms) == (1, 0)
    assert summary.pixel.protocol_a.f1 == summary.pixel.roc.auc == 1


@pytest.mark.parametrize("screen_class, expected_f1", [(ExactCopyModel, 1), (NoOpScreen, 0)])
def test_masks_are_scored_at_native_resolution(tmp_path, screen_class, expected_f1):
    datasets = {"dataset": read_dataset(create_dataset(tmp_path, 1, scale=2)).samples}
    detector = Detector(screen_class("cpu"), LowResolutionModel("cpu"), 0.5)
    evaluation = run_evaluation(detector, datasets, [], Progress(disable=True))
    _, forged = evaluation.list_unattacked_results()
    assert forged.pixel_score.histograms.sum() == 4 * LowResolutionModel.max_pixels
    assert forged.f1 == pytest.approx(expected_f1, abs=0.01)


@pytest.mark.parametrize(
    "options, message",
    [
        (["--model", "custom-4"], "clonespot train"),
        (["--model", "resnet"], "neither a weights file nor one of"),
        (["--attack", "rain"], "unknown attack 'rain'"),
    ],
)
def test_invalid_option_raises_user_error(tmp_path, options, message):
    error = run_evaluate(create_dataset(tmp_path, 1), *options).exception
    assert isinstance(error, UserError) and message in str(error)


def test_unlabeled_directory_error_lists_supported_layouts(tmp_path):
    (tmp_path / "image.png").write_bytes(images.CLEAN_PNG)
    assert "forged/, authentic/ and masks/" in str(run_evaluate(tmp_path).exception)


@pytest.mark.parametrize("name", ATTACKS)
def test_attack_changes_pixels_by_a_bounded_amount(name):
    pixels = images.make_authentic_pixels().repeat(5, 0).repeat(5, 1)[:100, :100]
    attacked = np.asarray(Image.open(ATTACKS[name](pixels)).resize((100, 100)))
    assert 0 < abs(attacked.astype(int) - pixels).mean() < 30


def test_resize_attack_is_scored_at_original_resolution(tmp_path):
    """At half of this size, the clone is still aligned with the fake model's block grid."""
    result = run_evaluate(create_dataset(tmp_path, 1, scale=2), "--attack", "resize-50", "--json")
    summary = json.loads(result.stdout.splitlines()[1])
    assert summary["attack"] == "resize-50" and summary["pixel"]["protocol_b"]["f1"] > 0.99
