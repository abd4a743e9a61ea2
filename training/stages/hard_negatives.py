"""Hard-negative mining: find the authentic photos that the models score highest."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from clonespot.models.localization.localizer import BusterNetAligned
from clonespot.models.localization.repetitions import get_concealment_log_odds
from clonespot.models.screen import SimilarityScreen, get_max_logit
from clonespot.training.data.photos import Photo
from clonespot.training.run import Run

SCREEN_FRACTION, LOCALIZER_FRACTION = 0.15, 0.2  # of the photos that each round considers
EXTRA_COPIES = 3  # hard negatives then make up about a quarter of the sampled photos


def mine_with_screen(run: Run, screen: SimilarityScreen) -> list[Photo]:
    """Return the training photos with the highest logits of `screen`."""
    photos = list({photo.path: photo for photo in run.training_photos}.values())
    return _select_hardest(
        run, "hard-photos", partial(_screen_photo, screen), photos, SCREEN_FRACTION
    )


def mine_with_localizer(run: Run, model: BusterNetAligned, photos: Sequence[Photo]) -> list[Photo]:
    """Return those of `photos` that `model` comes closest to flagging."""
    score_photo = partial(_localize_photo, model)
    return _select_hardest(run, "hardest-photos", score_photo, photos, LOCALIZER_FRACTION)


def oversample_photos(run: Run, photos: Sequence[Photo]) -> Run:
    """Return `run` with `photos` listed several more times."""
    return replace(run, training_photos=[*run.training_photos, *[*photos] * EXTRA_COPIES])


def _select_hardest(
    run: Run,
    name: str,
    score_photo: Callable[[Photo], np.ndarray],
    photos: Sequence[Photo],
    fraction: float,
) -> list[Photo]:
    order = np.argsort(-run.map_photos(name, score_photo, photos), kind="stable")
    return [photos[index] for index in order[: max(1, round(fraction * len(photos)))]]


def _screen_photo(screen: SimilarityScreen, photo: Photo) -> np.ndarray:
    return np.array([get_max_logit(screen.matcher.generate_proposals([photo.read_pixels()])[0])])


def _localize_photo(model: BusterNetAligned, photo: Photo) -> np.ndarray:
    images = [photo.read_pixels()]
    (candidates,) = model.find_candidates(images, model.simi_det.matcher.generate_proposals(images))
    pairs = [candidate.pair for candidate in candidates]
    log_odds = get_concealment_log_odds(pairs, model.fusion.classify_candidates(candidates))
    return np.array([log_odds.max(initial=-np.inf)])
