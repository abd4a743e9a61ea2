"""Train the scorer of the dense matcher's candidate translations."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from clonespot.models.matching.translations import TranslationScorer, find_translations
from clonespot.training.budget import Budget
from clonespot.training.data.photos import Photo
from clonespot.training.data.shards import make_records
from clonespot.training.run import Run
from clonespot.training.stages.labels import draw_sample, label_copy

BATCH_SIZE = 128
MAX_CANDIDATES_PER_SAMPLE = 40
MAX_POSITIVES_PER_OFFSET = 2  # a large copy needs only one of its many candidates
_SPAN = np.arange(-6, 7, 3)
_NEIGHBORHOOD = (_SPAN + 1j * _SPAN[:, None]).ravel()


def train_translation_scorer(run: Run, scorer: TranslationScorer, budget: Budget) -> None:
    shards = run.generate_shards("translations", _generate_examples, budget.sample_count)
    table = np.concatenate(shards)
    hardness = np.full(len(table), 0.5)

    def compute_loss(rng: Generator) -> Tensor:
        # Examples are drawn by their latest error, and weighted back to keep the logits calibrated.
        pool = rng.integers(len(table), size=8 * BATCH_SIZE)
        probability = 0.1 + hardness[pool]
        chosen = rng.choice(len(pool), BATCH_SIZE, p=probability / probability.sum())
        weights = run.to_tensor(probability.mean() / probability[chosen]).float()
        batch = table[pool[chosen]]
        patches = run.to_tensor(batch["patches"])
        patches = patches.flip([axis for axis in (1, 2, 3) if rng.random() < 0.5])
        if rng.random() < 0.5:
            patches = patches.transpose(2, 3)
        logits = scorer(patches, run.to_tensor(batch["features"]))
        labels = run.to_tensor(batch["is_copy"]).float()
        hardness[pool[chosen]] = (logits.sigmoid() - labels).abs().numpy(force=True)
        return functional.binary_cross_entropy_with_logits(logits, labels, weights)

    run.fit("translation-scorer", scorer, compute_loss, budget.step_count, 4e-3, weight_decay=0.1)


def _generate_examples(photos: Sequence[Photo], rng: Generator) -> np.ndarray:
    sample = draw_sample(photos, [0, 1, 2, 3, 4], rng)
    candidates = find_translations(sample.pixels)
    kept, labels, positive_counts = [], [], Counter[complex]()
    for index in rng.permutation(len(candidates.points))[:MAX_CANDIDATES_PER_SAMPLE]:
        points, offset = candidates.points[index] + _NEIGHBORHOOD, candidates.offsets[index]
        label = label_copy(sample, points, points + offset)
        is_copy = label != "unrelated"
        positive_counts[offset.round()] += is_copy
        # The soft edge of a stroke is neither a positive nor a negative.
        is_ambiguous = not is_copy and sample.is_copy(points, points + offset).any()
        is_surplus = is_copy and positive_counts[offset.round()] > MAX_POSITIVES_PER_OFFSET
        if label != "pattern" and not is_ambiguous and not is_surplus:
            kept.append(index)
            labels.append(is_copy)
    return make_records(
        patches=candidates.patches[kept],
        features=candidates.features[kept],
        is_copy=np.array(labels, bool),
    )
