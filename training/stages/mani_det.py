"""Train Mani-Det, which distinguishes a copy from its source."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from clonespot.models.device import autocast_half
from clonespot.models.localization.mani_det import ManiDet
from clonespot.training.run import Run
from clonespot.training.stages.crops import BATCH_SIZE, CropDataset


def train_mani_det(
    run: Run, name: str, mani_det: ManiDet, crops: CropDataset, step_count: int
) -> None:
    """Train to rank the target of each pair above its source."""
    usable = np.flatnonzero(crops.target >= 0)

    def compute_loss(rng: Generator) -> Tensor:
        rows = rng.choice(usable, BATCH_SIZE // 2)
        sides = np.concatenate([crops.target[rows], 1 - crops.target[rows]])
        inputs, masks = crops.load_batch(np.tile(rows, 2), sides, rng)
        with autocast_half(run.device):
            pooled, cell_logits, cell_weights = mani_det(inputs, masks)
        target, source = pooled.chunk(2)
        signed_logits = torch.cat([cell_logits[: len(rows)], -cell_logits[len(rows) :]])
        cell_losses = (functional.softplus(-signed_logits) * cell_weights).sum((1, 2)) / (
            cell_weights.sum((1, 2)) + 1
        )
        return functional.softplus(source - target).mean() + cell_losses.mean()

    run.fit(name, mani_det, compute_loss, step_count, 3e-3)
