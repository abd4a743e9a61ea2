"""Calibrate both stages on validation photos and on real uploads, neither of them trained on."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch.nn import functional

from clonespot.media.decode import read_pixels
from clonespot.models.localization.fusion import Fusion
from clonespot.models.localization.localizer import BusterNetAligned
from clonespot.models.localization.repetitions import get_concealment_log_odds
from clonespot.models.matching.matcher import MIN_LOGIT
from clonespot.models.screen import SimilarityScreen, get_max_logit
from clonespot.training.data.photos import Photo
from clonespot.training.data.shards import make_records
from clonespot.training.run import Run
from clonespot.training.stages.candidates import get_corresponding_points
from clonespot.training.stages.labels import get_target_side
from clonespot.training.synthesis.ground_truth import SyntheticSample
from clonespot.training.synthesis.samples import generate_sample

# A score is the probability of forgery when this fraction of the images is forged.
PREVALENCE = 0.1
# At most this fraction of the uploads reaches a score of 0.5. About 1% of public photos are really
# retouched, so a lower bound would suppress true positives. For the same reason, uploads do not
# take part in Platt scaling. Fewer uploads than the minimum cannot show such a rate.
MAX_UPLOAD_FLAG_RATE, MIN_UPLOAD_COUNT = 0.0125, 500
# The screen passes at least this fraction of the localizer's true positives, and rejects at most
# this fraction of the authentic images. The first bound alone depends on a few samples, and would
# vary widely between runs.
SCREEN_RECALL, MAX_SCREEN_REJECTION_RATE = 0.985, 0.9
NO_CANDIDATE_LOGIT = -20.0
PRIOR_STRENGTH = 5.0  # keeps a small run near the identity


def calibrate_models(
    run: Run,
    screen: SimilarityScreen,
    model: BusterNetAligned,
    sample_count: int,
    uploads: Sequence[Photo],
) -> None:
    """Fit the score calibration, the direction logit and the cutoff of `screen`."""
    generate = partial(_evaluate_generated_sample, screen, model)
    samples = np.concatenate(
        run.generate_shards("validation", generate, sample_count, use_validation=True)
    )
    upload_table = run.map_photos("uploads", partial(evaluate_photo, screen, model), uploads)
    table = np.concatenate([samples, upload_table]) if uploads else samples
    forged = table["forged"]

    calibration = _fit_calibration(samples["logit"], samples["forged"])
    if len(uploads) >= MIN_UPLOAD_COUNT:
        limit = np.quantile(upload_table["logit"], 1 - MAX_UPLOAD_FLAG_RATE)
        calibration[1] = min(calibration[1], -calibration[0] * limit)
    model.fusion.calibration.copy_(torch.from_numpy(calibration))
    detected = forged & (model.fusion.calibrate_scores(table["logit"]) >= 0.5)
    _fit_direction(model.fusion, table["margins"][np.isfinite(table["margins"][:, 0])])

    cutoff = min(
        np.quantile(table["screen"][subset].clip(MIN_LOGIT), quantile)
        if subset.any()
        else MIN_LOGIT
        for subset, quantile in (
            (detected, 1 - SCREEN_RECALL),
            (~forged, MAX_SCREEN_REJECTION_RATE),
        )
    )
    screen.cutoff.fill_(cutoff)


def evaluate_photo(screen: SimilarityScreen, model: BusterNetAligned, photo: Photo) -> np.ndarray:
    """Return one record of both stages' logits on the authentic `photo` at full resolution."""
    pixels = read_pixels(photo.path, screen.max_pixels)
    return _evaluate_sample(screen, model, SyntheticSample.from_pixels(pixels))


def _fit_calibration(logits: np.ndarray, forged: np.ndarray) -> np.ndarray:
    """Return the slope and the intercept of Platt scaling at `PREVALENCE`."""
    class_fractions = np.where(forged, forged.mean(), 1 - forged.mean())
    weights = np.where(forged, PREVALENCE, 1 - PREVALENCE) / class_fractions
    rows = logits > NO_CANDIDATE_LOGIT
    inputs = np.column_stack([logits, np.ones(len(logits))])
    return _fit_logistic_regression(inputs[rows], forged[rows], weights[rows], [1.0, 0.0])


def _fit_direction(fusion: Fusion, margins: np.ndarray) -> None:
    """Fit the weights of `margins` `(N, 2)`: Mani-Det's logit and crowding, target minus source."""
    ones = np.ones(len(margins))
    manipulation_weight, crowding_weight = _fit_logistic_regression(margins, ones, ones, [1.0, 0.0])
    fusion.sharpness.fill_(manipulation_weight)
    fusion.crowding_weight.fill_(crowding_weight / manipulation_weight)


def _fit_logistic_regression(
    inputs: np.ndarray, labels: np.ndarray, weight: np.ndarray, prior: list[float]
) -> np.ndarray:
    """Return logistic regression coefficients, with L2 regularization toward `prior`."""
    x, y, w, initial = (
        torch.tensor(v, dtype=torch.float64) for v in (inputs, labels, weight, prior)
    )
    coefficients = initial.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([coefficients], max_iter=100, line_search_fn="strong_wolfe")

    def compute_loss() -> float:
        optimizer.zero_grad()
        value = functional.binary_cross_entropy_with_logits(x @ coefficients, y, w, reduction="sum")
        value = value + PRIOR_STRENGTH * (coefficients - initial).square().sum()
        value.backward()
        return value.item()

    optimizer.step(compute_loss)
    return coefficients.numpy(force=True)


def _evaluate_generated_sample(
    screen: SimilarityScreen, model: BusterNetAligned, photos: Sequence[Photo], rng: Generator
) -> np.ndarray:
    return _evaluate_sample(screen, model, generate_sample(photos, int(rng.random() < 0.65), rng))


def _evaluate_sample(
    screen: SimilarityScreen, model: BusterNetAligned, sample: SyntheticSample
) -> np.ndarray:
    """Run both stages on `sample`. `margins` are those of the best candidate's true target."""
    (proposals,) = screen.matcher.generate_proposals([sample.pixels])
    logit, margins = NO_CANDIDATE_LOGIT, np.full(2, np.nan)
    if candidates := model.find_candidates([sample.pixels], [proposals])[0]:
        pairs = [candidate.pair for candidate in candidates]
        logits = get_concealment_log_odds(pairs, model.fusion.classify_candidates(candidates))
        logit, best = logits.max(), candidates[logits.argmax()]
        if (side := get_target_side(sample, *get_corresponding_points(best))) >= 0:
            evidence = np.array([best.inspection.manipulation_logits, best.neighbors.crowding])
            margins = evidence[:, side] - evidence[:, 1 - side]
    return make_records(
        forged=np.array([sample.layer.any()]),
        screen=np.array([get_max_logit(proposals)]),
        logit=np.array([logit], float),
        margins=margins[None],
    )
