"""BusterNet's training examples, and the losses of its auxiliary tasks and its main task."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from clonespot.models.baselines.busternet import Branch, BusterNet, ManiDet
from clonespot.models.baselines.postprocessing import PRISTINE, TARGET
from clonespot.models.baselines.preprocessing import to_input_tensor
from clonespot.models.device import autocast_half, get_device


class Example(NamedTuple):
    """A branch's input is the uint8 image or, if its backbone is frozen, the cached features.

    The first two axes of each field are height and width.
    """

    classes: np.ndarray
    mani_det_input: np.ndarray
    simi_det_input: np.ndarray


def build_examples(shards: list[np.ndarray], *cached_inputs: list[np.ndarray]) -> list[Example]:
    """`cached_inputs` is empty, or holds the feature shards of Mani-Det and of Simi-Det."""
    pixels = [shard["pixels"] for shard in shards]
    columns = [shard["classes"] for shard in shards], *(cached_inputs or (pixels, pixels))
    flat_columns = ([row for shard in column for row in shard] for column in columns)
    return [Example(*fields) for fields in zip(*flat_columns, strict=True)]


def freeze_all_except(model: BusterNet, modules: list[nn.Module]) -> nn.Module:
    """Return `modules` as one trainable module. The rest keep their weights and statistics."""
    model.eval().requires_grad_(False)
    return nn.ModuleList(modules).requires_grad_()


def to_cache_format(features: Tensor) -> np.ndarray:
    """`(B, C, H, W)` -> float16 `(B, H, W, C)`"""
    return features.permute(0, 2, 3, 1).half().numpy(force=True)


def from_cache_format(features: np.ndarray, device: torch.device) -> Tensor:
    """`(B, H, W, C)` -> float32 `(B, C, H, W)` on `device`"""
    return torch.tensor(features, device=device).permute(0, 3, 1, 2).float()


def compute_auxiliary_loss(
    branch: Branch, head: nn.Module, block_count: int | None, batch: Sequence[Example]
) -> Tensor:
    """Binary cross-entropy of `head` after `block_count` decoder blocks, at their resolution."""
    device = get_device(branch)
    with autocast_half(device):
        logits = head(_run_branch(branch, batch, block_count)).float()
    classes = _stack_classes(batch, device)[:, None]
    positives = classes == TARGET if isinstance(branch, ManiDet) else classes != PRISTINE
    soft_labels = functional.avg_pool2d(positives.float(), classes.shape[-1] // logits.shape[-1])
    return functional.binary_cross_entropy_with_logits(logits, soft_labels)


def compute_main_logits(
    model: BusterNet, batch: Sequence[Example], simi_det_only: bool = False
) -> Tensor:
    with autocast_half(get_device(model)):
        similarity = _run_branch(model.simi_det, batch)
        manipulation = 0 * similarity if simi_det_only else _run_branch(model.mani_det, batch)
        logits: Tensor = model.fusion(manipulation, similarity)
    return logits.float()


def compute_main_loss(model: BusterNet, simi_det_only: bool, batch: Sequence[Example]) -> Tensor:
    logits = compute_main_logits(model, batch, simi_det_only)
    return functional.cross_entropy(logits, _stack_classes(batch, logits.device))


def _stack_classes(batch: Sequence[Example], device: torch.device) -> Tensor:
    return torch.tensor(np.stack([example.classes for example in batch]), device=device).long()


def _run_branch(branch: Branch, batch: Sequence[Example], block_count: int | None = None) -> Tensor:
    is_mani_det, device = isinstance(branch, ManiDet), get_device(branch)
    inputs = np.stack(
        [example.mani_det_input if is_mani_det else example.simi_det_input for example in batch]
    )
    if inputs.dtype == np.uint8:
        return branch.decode(branch.encode(to_input_tensor(inputs, device)), block_count)
    return branch.decode(from_cache_format(inputs, device), block_count)
