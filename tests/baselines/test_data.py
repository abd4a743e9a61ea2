from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from clonespot.evaluation.datasets import Sample
from clonespot.models.baselines.preprocessing import resize_to_square
from clonespot.models.stages import Screening
from clonespot.training.baselines.forgeries import MILD_CLONES, PUBLISHED_CLONES, generate_pair
from clonespot.training.baselines.samples import generate_record
from clonespot.training.baselines.splits import generate_splits, split_balanced
from clonespot.training.data.shards import make_records

TRANSLATED_CLONES = replace(MILD_CLONES, translation_probability=1, poisson_probability=0)


@pytest.mark.parametrize("seed", range(4))
def test_generate_pair_changes_only_target_pixels(photos, seed):
    forgery, authentic = generate_pair(photos, PUBLISHED_CLONES, np.random.default_rng(seed))
    source, target = forgery.compute_masks()
    changed = (forgery.pixels != authentic).any(2)
    assert changed[target].mean() > 0.5 and not changed[~target].any() and source.any()


def test_generate_pair_offsets_point_to_source_pixels(photos):
    forgery, authentic = generate_pair(photos, TRANSLATED_CLONES, np.random.default_rng(0))
    y, x = np.nonzero(forgery.layer)
    origins = (x + 1j * y + forgery.offset[y, x]).round()
    expected = authentic[origins.imag.astype(int), origins.real.astype(int)]
    assert (forgery.pixels[y, x] == expected).all()


class StubDiscriminator:
    def __init__(self, scores):
        self.scores, self.inputs = iter(scores), []

    def screen(self, pixels):
        self.inputs.append(resize_to_square(pixels, 64))
        score = next(self.scores)
        return Screening(score, score >= 0.5)


@pytest.mark.parametrize(
    "scores, expected_index", [([0.9, 0.6, 0.4], 2), ([0.9, 0.6, *[0.8] * 6], 1)]
)
def test_generate_record_keeps_first_accepted_or_lowest_scoring_sample(
    photos, scores, expected_index
):
    discriminator, rng = StubDiscriminator(scores), np.random.default_rng(0)
    (record,) = generate_record(64, TRANSLATED_CLONES, discriminator, photos, rng)
    assert (record["pixels"] == discriminator.inputs[expected_index]).all()


def test_generate_splits_uses_disjoint_photos(run):
    def record_photo_ids(photos, rng):
        return make_records(photo_id=np.array([int(photo.path.stem) for photo in photos]))

    splits = generate_splits(run, "", record_photo_ids, (1, 1, 1))
    assert [set(shard["photo_id"]) for (shard,) in splits] == [{0, 1}, {2}, {3}]


def test_split_balanced_balances_classes_and_keeps_pairs_together():
    paired = [
        Sample(Path(f"a/{index}{suffix}.tif"), forged=bool(suffix))
        for index in range(60)
        for suffix in ("", "t")
    ]
    forged = [Sample(Path(f"b/Tp_{index}.jpg"), forged=True) for index in range(40)]
    authentic = [Sample(Path(f"c/Au_{index}.jpg"), forged=False) for index in range(90)]
    splits = split_balanced([paired, forged, authentic], (0.6, 0.2, 0.2), np.random.default_rng(0))
    assert [len(split) for split in splits] == pytest.approx([120, 40, 40], abs=2)
    assert all(2 * sum(sample.forged for sample in split) == len(split) for split in splits)
    pair_ids = [
        {sample.path.stem.rstrip("t") for sample in split if sample in paired} for split in splits
    ]
    assert sum(map(len, pair_ids)) == len(set.union(*pair_ids))
