import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from clonespot.evaluation.datasets import Sample
from clonespot.evaluation.detector import Prediction
from clonespot.evaluation.ground_truth import RoleMasks
from clonespot.evaluation.protocols import ConfusionCounts, RoleOutcome, score_pixels
from clonespot.evaluation.summary import SampleResult, summarize_results
from clonespot.models.stages import Finding


def parse_masks(row):
    """Return (source, target) for a row of pixels: `s`, `t`, `b` for both, or `.` for neither."""
    return [np.array([[pixel in (role, "b") for pixel in row]]) for role in "st"]


def score_row(truth, predicted, confidence=0.9):
    source, target = parse_masks(predicted)
    finding = Finding(source, target, 0.9, confidence, 0, 1, False)
    findings = [finding] if predicted.strip(".") else []
    heatmap = 0.9 * (source | target)
    prediction = Prediction(source.shape, 0.9, bool(findings), findings, heatmap, 0)
    return score_pixels(prediction, RoleMasks(*parse_masks(truth)))


def make_result(truth, predicted, score=0.5):
    sample = Sample(Path("image"), forged=bool(truth.strip(".")))
    return SampleResult(sample, score, bool(predicted.strip(".")), 0.1, score_row(truth, predicted))


def build_summary(*results):
    return summarize_results("model", "dataset", None, results)


def test_source_and_target_both_count_as_positives():
    expected = ConfusionCounts(true_positives=3, false_positives=1, false_negatives=1)
    assert score_row("ss.tt..", "t..ss.t").counts == expected


def test_predicted_source_is_ignored_if_truth_has_only_target():
    assert score_row("...tt", "ss.tt").counts.f1 == 1


@pytest.mark.parametrize(
    "truth, predicted, expected",
    [
        ("sss.ttt", ".......", RoleOutcome.MISS),
        ("sss.ttt", "ttt.ttt", RoleOutcome.OPT_OUT),
        ("sss.ttt", "sst.sst", RoleOutcome.OPT_OUT),
        ("sss.ttt", "ttt.sss", RoleOutcome.WRONG),
        ("s.....t", "..s...t", RoleOutcome.WRONG),
        ("sss.ttt", "sst.stt", RoleOutcome.CORRECT),
        ("....ttt", "sss.ttt", RoleOutcome.CORRECT),
        ("......t", "s.ttt.t", RoleOutcome.WRONG),
        ("bbb.bbb", "sss.ttt", None),
    ],
)
def test_role_outcome_uses_majority_class_per_component(truth, predicted, expected):
    assert score_row(truth, predicted).role_outcome == expected


def test_large_image_is_scored_exactly_without_full_size_index_arrays():
    shape = 3000, 4000
    source, target, true_source, true_target = np.zeros((4, *shape), bool)
    source[:1000, :100] = true_source[:1000, :100] = True
    target[1500:2500, 500:600] = true_target[2000:, 500:600] = True
    heatmap = np.float32(0.75) * (source | target)
    findings = [Finding(source, target, 0.75, 0.9, 0, 1, False)]
    prediction = Prediction(shape, 0.75, True, findings, heatmap, 0)
    tracemalloc.start()
    score = score_pixels(prediction, RoleMasks(true_source, true_target))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert score.counts == ConfusionCounts(150_000, 50_000, 50_000)
    assert score.histograms[:, [0, 750]].tolist() == [[11_750_000, 50_000], [50_000, 150_000]]
    assert score.role_outcome == RoleOutcome.CORRECT
    assert peak_bytes < 10 * heatmap.size


def test_chance_direction_confidence_opts_out():
    assert score_row("s.t", "s.t", confidence=0.5).role_outcome == RoleOutcome.OPT_OUT


def test_protocol_a_pools_pixels_and_protocol_b_averages_forgeries():
    summary = build_summary(
        make_result("ssss.tttt", "ssss.tttt"), make_result("s.t", "..."), make_result("...", "s.t")
    )
    assert summary.pixel.protocol_a.model_dump() == {"precision": 0.8, "recall": 0.8, "f1": 0.8}
    assert summary.pixel.protocol_b.f1 == 0.5
    assert (summary.pixel.correctly_detected, summary.pixel.over_correctly_detected.f1) == (1, 1)
    assert summary.pixel.roc.auc == pytest.approx((0.8 + 0.6) / 2)
    assert (summary.picture.scores.f1, summary.picture.accuracy) == (0.5, 1 / 3)
    roles = summary.discernibility
    assert (roles.miss, roles.overall_accuracy, roles.opt_in_accuracy) == (1, 0.5, 1)


def test_image_auc_equals_mann_whitney_statistic():
    negatives, positives = np.random.default_rng(0).integers(5, size=(2, 30)) + [[0], [1]]
    summary = build_summary(
        *(make_result("...", "...", score) for score in negatives),
        *(make_result("s.t", "...", score) for score in positives),
    )
    expected = (np.sign(positives[:, None] - negatives).mean() + 1) / 2
    assert summary.picture.roc.auc == pytest.approx(expected)


def test_single_class_dataset_omits_metrics_that_need_both_classes():
    summary = build_summary(make_result("...", "s.t"), make_result("...", "..."))
    assert (summary.picture.false_alarms, summary.picture.accuracy) == (1, 0.5)
    assert summary.picture.scores is summary.picture.roc is summary.pixel is None
