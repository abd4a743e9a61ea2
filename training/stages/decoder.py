"""Train Simi-Det's mask decoder."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from clonespot.models.device import autocast_half
from clonespot.models.localization.mask_decoder import MaskDecoder
from clonespot.training.run import Run
from clonespot.training.stages.crops import BATCH_SIZE, CROP_SIZE, CropDataset


def train_decoder(
    run: Run, name: str, decoder: MaskDecoder, crops: CropDataset, step_count: int
) -> None:
    """Train on cross-entropy and Dice loss, with online hard-negative mining."""
    hardness = np.full(len(crops.rows), 0.3)

    def compute_loss(rng: Generator) -> Tensor:
        # A negative is sampled in proportion to its most recent loss. The loss is capped, because
        # the hardest are printed repeats, which only the fusion classifier can tell from copies.
        probability = np.where(crops.is_copy, 0.15, 0.03 + hardness.clip(max=0.25))
        rows = rng.choice(len(probability), BATCH_SIZE, p=probability / probability.sum())
        inputs, masks = crops.load_batch(rows, rng.integers(2, size=BATCH_SIZE), rng)
        inputs, masks = _vary_window_size(inputs, masks, rng)
        with autocast_half(run.device):
            logits = decoder(inputs)
        pixel_losses = functional.binary_cross_entropy_with_logits(logits, masks, reduction="none")
        predicted = logits.sigmoid()
        # The Dice loss weights small and large copies equally.
        dice_losses = 1 - (2 * (predicted * masks).sum((1, 2)) + 100) / (
            (predicted + masks).sum((1, 2)) + 100
        )
        hardness[rows[: len(masks)]] = dice_losses.numpy(force=True)
        return pixel_losses.mean() + 0.3 * dice_losses.mean()

    run.fit(name, decoder, compute_loss, step_count, 4e-3)


def _vary_window_size(inputs: Tensor, masks: Tensor, rng: Generator) -> tuple[Tensor, Tensor]:
    """Crop or mirror-tile a batch at random.

    The decoder's receptive field exceeds the crop size. With one window size it relies on the
    window's border, and leaves holes in the masks of large copies.
    """
    choice = rng.random()
    if choice < 0.4:
        side = int(rng.choice([64, 88]))
        inner = slice(start := (CROP_SIZE - side) // 16 * 8, start + side)
        return inputs[..., inner, inner], masks[..., inner, inner]
    if choice < 0.55:
        inputs, masks = inputs[: len(inputs) // 4], masks[: len(masks) // 4]  # at the same cost
        for axis in (-1, -2):
            inputs, masks = (torch.cat([x, x.flip(axis)], axis) for x in (inputs, masks))
    return inputs, masks
