"""Train the fusion classifier, which assigns a class to each pair of regions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from clonespot.errors import UserError
from clonespot.models.localization.fusion import CLASS_NAMES, Fusion, compute_log_odds
from clonespot.models.localization.localizer import BusterNetAligned
from clonespot.training.budget import Budget
from clonespot.training.data.photos import Photo
from clonespot.training.loop import OptimizationConfig
from clonespot.training.run import Run
from clonespot.training.stages import candidates
from clonespot.training.stages.hard_negatives import mine_with_localizer

ENCODER_BATCH_SIZE, CLASSIFIER_BATCH_SIZE = 192, 384
FEATURE_NOISE, EMBEDDING_NOISE = 0.25, 1.0  # as fractions of each input's deviation
# Uploads are larger than the samples, and mostly authentic, so they hold more false candidates.
UNRELATED_WEIGHT = 3


def train_fusion(
    run: Run, model: BusterNetAligned, hard_photos: Sequence[Photo], budget: Budget
) -> None:
    """Train, mine the `hard_photos` that still score highest, and train again with those."""

    def generate_shards(
        name: str, generate: candidates.SampleGenerator, photos: Sequence[Photo], share: float
    ) -> list[np.ndarray]:
        return candidates.generate_candidate_shards(
            replace(run, training_photos=photos),
            name,
            model,
            generate,
            round(share * budget.sample_count),
        )

    photos, reposted = run.training_photos, candidates.generate_reposted_sample
    shards = generate_shards("hard-reposts", reposted, hard_photos, 0.3)
    shards += generate_shards("candidates", candidates.generate_mixed_sample, photos, 0.36)
    shards += generate_shards("layouts", candidates.generate_layout_sample, photos, 0.07)
    shards += generate_shards("insets", candidates.generate_inset_sample, photos, 0.05)
    shards += generate_shards("look-alikes", candidates.generate_look_alike_sample, photos, 0.1)
    if not any(map(len, shards)):
        raise UserError(
            "the mask decoder found no regions to train the classifier on; "
            "use a larger --effort, or --fine-tune"
        )
    train_context_encoder(run, model.fusion, shards, budget.step_count)

    hardest_photos = mine_with_localizer(run, model, hard_photos)
    shards += generate_shards("hardest-reposts", reposted, hardest_photos, 0.12)
    shards += generate_shards("watermarks", candidates.generate_watermarked_sample, photos, 0.04)
    train_classifier(run, model.fusion, shards, budget.step_count // 2)


def train_context_encoder(
    run: Run, fusion: Fusion, shards: list[np.ndarray], step_count: int
) -> None:
    """Train the encoder and the classifier end to end."""
    table = np.concatenate(shards)
    noise_scale = run.to_tensor(FEATURE_NOISE * table["features"].std(0))
    probabilities = _compute_sampling_probabilities(table, unrelated_weight=1)

    def compute_loss(rng: Generator) -> Tensor:
        batch = table[rng.choice(len(table), ENCODER_BATCH_SIZE, p=probabilities)]
        features = _add_noise(run, run.to_tensor(batch["features"]), noise_scale, rng)
        crops = run.to_tensor(batch["crops"][..., [*rng.permutation(3), *range(3, 6)]])
        crops = crops.flip([axis for axis in (2, 3) if rng.random() < 0.5])
        logits = fusion(features, crops.transpose(2, 3) if rng.random() < 0.5 else crops)
        return _compute_class_loss(logits, run.to_tensor(batch["label"]))

    run.fit("context-encoder", fusion, compute_loss, step_count, 3e-3, weight_decay=0.5)


def train_classifier(run: Run, fusion: Fusion, shards: list[np.ndarray], step_count: int) -> None:
    """Train on fixed context embeddings.

    The encoder has seen these very examples, so its embeddings get strong noise. Without it, the
    classifier trusts them too much, and takes large pastes for panels and insets.
    """
    table = np.concatenate(shards)
    with torch.no_grad():
        batches = torch.from_numpy(table["crops"].copy()).split(ENCODER_BATCH_SIZE)
        embeddings = torch.cat(list(map(fusion.context_encoder, batches))).numpy()
    inputs = run.to_tensor(np.hstack([table["features"], embeddings]))
    deviations = FEATURE_NOISE * table["features"].std(0), EMBEDDING_NOISE * embeddings.std(0)
    noise_scale, labels = run.to_tensor(np.concatenate(deviations)), run.to_tensor(table["label"])
    probabilities = _compute_sampling_probabilities(table, UNRELATED_WEIGHT)

    def compute_loss(rng: Generator) -> Tensor:
        rows = run.to_tensor(rng.choice(len(table), CLASSIFIER_BATCH_SIZE, p=probabilities))
        logits = fusion.judge(_add_noise(run, inputs[rows], noise_scale, rng))
        return _compute_class_loss(logits, labels[rows])

    config = OptimizationConfig(partial(torch.optim.AdamW, weight_decay=0.5))
    run.fit("judge", fusion.judge, compute_loss, step_count, 5e-3, config=config)


def _compute_sampling_probabilities(table: np.ndarray, unrelated_weight: float) -> np.ndarray:
    # An image's verdict rests on its best candidate, so many candidates do not outweigh a few.
    weights = table["image_candidate_count"] ** -0.5
    weights[table["label"] == CLASS_NAMES.index("unrelated")] *= unrelated_weight
    return np.asarray(weights / weights.sum())


def _add_noise(run: Run, values: Tensor, scale: Tensor, rng: Generator) -> Tensor:
    return values + scale * run.to_tensor(rng.standard_normal(values.shape, np.float32))


def _compute_class_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy of the verdict, plus half that of the class."""
    concealed = CLASS_NAMES.index("concealed")
    verdict_loss = functional.binary_cross_entropy_with_logits(
        compute_log_odds(logits)[:, concealed], (labels == concealed).float()
    )
    return verdict_loss + 0.5 * functional.cross_entropy(logits, labels)
