"""Upgrade the weights files of release 0.1.0 to the current architecture.

That release had no translation scorer and no categories, and its scorers read features of the
whole image. Removed inputs are fixed at their training mean, and added inputs get zero weight, so
the upgraded models use keypoints only and report no repetition until they are fine-tuned.
"""

import torch
from torch import Tensor

type Weights = dict[str, Tensor]

_REMOVED_PROPOSAL_COLUMNS = {
    "log_probability_share": 37,
    "log_image_probability_sum": 38,
    "best_competitor_margin": 62,
    "median_competitor_margin": 63,
    "log_image_area": 66,
    "image_flat_fraction": 67,
}
_PROPOSAL_COLUMN_COUNT = 68  # they are the last inputs of both scorers
_DISABLED_LOGIT = -6.0  # below the matcher's MIN_LOGIT, yet quick to train away


def upgrade_weights(stored: Weights, initial: Weights) -> Weights:
    """Return `stored` in the layout of `initial`, the state of a newly built network."""
    if not any("proposal_scorer" in key and key.endswith(".1.weight") for key in stored) or any(
        "translation_scorer" in key for key in stored
    ):
        return stored
    added_modules = ("translation_scorer", "context_encoder", "crowding_weight")
    weights = stored | {
        key: value.clone() for key, value in initial.items() if any(m in key for m in added_modules)
    }
    for key in initial:
        if key.endswith(("proposal_scorer.1.weight", "judge.1.weight")):
            _upgrade_mlp(weights, initial, key.removesuffix(".1.weight"))
        elif key.endswith("translation_scorer.classifier.5.weight"):
            weights[key].zero_()
            weights[key.replace("weight", "bias")].fill_(_DISABLED_LOGIT)
    return weights


def _upgrade_mlp(weights: Weights, initial: Weights, prefix: str) -> None:
    """Drop the removed inputs of the `MLP` at `prefix`, and widen it to the same function."""
    input_count = weights[f"{prefix}.1.weight"].shape[1]
    removed = {input_count - _PROPOSAL_COLUMN_COUNT + i for i in _REMOVED_PROPOSAL_COLUMNS.values()}
    kept = torch.tensor([column for column in range(input_count) if column not in removed])
    for name in ("0.running_mean", "0.running_var", "1.weight"):
        weights[f"{prefix}.{name}"] = weights[f"{prefix}.{name}"].index_select(-1, kept)

    for key in (key for key in initial if key.startswith(f"{prefix}.") and initial[key].ndim):
        stored, widened = weights[key], initial[key].clone()
        if key == f"{prefix}.5.weight":
            widened.zero_()
        elif key == f"{prefix}.5.bias":
            # The classes are the stored output, its complement at logit 0, and the categories.
            widened[1:2], widened[2:] = 0, _DISABLED_LOGIT
        widened[: len(stored)] = 0
        widened[tuple(map(slice, stored.shape))] = stored
        weights[key] = widened
