"""Fusion: classify a pair of regions as a concealed copy, visible repetition, or neither."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from clonespot.models.device import get_device
from clonespot.models.layers import MLP, sigmoid
from clonespot.models.localization.context import (
    CONTEXT_EMBEDDING_SIZE,
    LAYOUT_FEATURE_NAMES,
    Context,
    ContextEncoder,
)
from clonespot.models.localization.inspection import POOLED_FEATURE_NAMES, Inspection
from clonespot.models.localization.masks import RegionPrediction
from clonespot.models.localization.neighbors import NEIGHBOR_FEATURE_NAMES, Neighbors
from clonespot.models.localization.region_pair import RegionPair
from clonespot.models.localization.similarity import SIMILARITY_FEATURE_NAMES
from clonespot.models.matching.features import (
    GEOMETRY_FEATURE_NAMES,
    PROPOSAL_FEATURE_NAMES,
    compute_geometry_features,
)
from clonespot.models.matching.translations import TRANSLATION_FEATURE_NAMES
from clonespot.models.ops.tensors import to_device, to_numpy
from clonespot.models.stages import CATEGORIES

_LOGIT_QUANTILES = (0.25, 0.6, 0.95)
BRANCH_FEATURE_NAMES = (
    "proposal_logit",
    "mask_agreement",
    "max_manipulation_logit",
    "min_manipulation_logit",
)
SHAPE_FEATURE_NAMES = (
    "log_area",
    "log_max_depth",
    "log_perimeter",
    "log_uncertain_area",
    "log_logit_sum",
    "log_component_count",
    *(f"log_logit_quantile_{quantile}" for quantile in _LOGIT_QUANTILES),
)
TRANSFORM_FEATURE_NAMES = (
    *GEOMETRY_FEATURE_NAMES,
    "log_perspective",
    "log_seed_count",
    "log_elongation",
    "is_integer_shift",
    "seed_coverage",
    "mean_seed_logit",
)
CANDIDATE_FEATURE_NAMES = (
    *BRANCH_FEATURE_NAMES,
    *SHAPE_FEATURE_NAMES,
    *POOLED_FEATURE_NAMES,
    *TRANSFORM_FEATURE_NAMES,
    # A proposal fills one of these two groups, and the other is zero.
    *(f"proposal_{name}" for name in PROPOSAL_FEATURE_NAMES),
    *(f"translation_{name}" for name in TRANSLATION_FEATURE_NAMES),
    "is_dense",
    *NEIGHBOR_FEATURE_NAMES,
    *LAYOUT_FEATURE_NAMES,
    *SIMILARITY_FEATURE_NAMES,
)
CLASS_NAMES = ("concealed", "unrelated", *CATEGORIES)


@dataclass(frozen=True)
class Candidate:
    """A pair of regions, with the outputs of both branches."""

    pair: RegionPair
    inspection: Inspection
    neighbors: Neighbors
    context: Context

    def compute_features(self) -> np.ndarray:
        """Return `(len(CANDIDATE_FEATURE_NAMES),)`, which does not reveal the direction."""
        pair, proposal, logits = self.pair, self.pair.proposal, self.inspection.manipulation_logits
        parts: list[Any] = [
            [proposal.logit, pair.agreement, max(logits), min(logits)],
            np.mean([_compute_shape_features(region) for region in pair.regions], 0),
            self.inspection.pooled_features,
            _compute_transform_features(pair),
            np.zeros(len(PROPOSAL_FEATURE_NAMES)) if proposal.is_dense else proposal.features,
            proposal.features if proposal.is_dense else np.zeros(len(TRANSLATION_FEATURE_NAMES)),
            [proposal.is_dense],
            self.neighbors.compute_features(),
            self.context.features,
            self.inspection.similarity_features,
        ]
        return np.concatenate(parts, dtype=np.float32)


class Fusion(nn.Module):
    """The candidate classifier (`judge`) and its calibration. The attributes are weights keys."""

    calibration: Tensor  # the slope and the intercept of Platt scaling
    sharpness: Tensor  # the scale of the direction logit
    crowding_weight: Tensor  # of adjacent regions in the direction logit, relative to Mani-Det

    def __init__(self) -> None:
        super().__init__()
        self.context_encoder = ContextEncoder()
        input_count = len(CANDIDATE_FEATURE_NAMES) + CONTEXT_EMBEDDING_SIZE
        self.judge = MLP(input_count, 128, len(CLASS_NAMES))
        # These are fitted on validation photos, so that scores are probabilities.
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))
        self.register_buffer("sharpness", torch.tensor(1.0))
        self.register_buffer("crowding_weight", torch.tensor(0.0))

    def forward(self, features: Tensor, context_crops: Tensor) -> Tensor:
        """Map `features` `(N, F)` and `Context.crops` `(N, 2, S, S, C)` to `(N, CLASS_NAMES)`."""
        return self.judge(torch.cat([features, self.context_encoder(context_crops)], 1))

    def classify_candidates(self, candidates: list[Candidate]) -> np.ndarray:
        """Return the uncalibrated log odds `(N, len(CLASS_NAMES))` of each class."""
        if not candidates:
            return np.zeros((0, len(CLASS_NAMES)))
        features = np.stack([candidate.compute_features() for candidate in candidates])
        crops = np.stack([candidate.context.crops for candidate in candidates])
        logits = self(*(to_device(array, get_device(self)) for array in (features, crops)))
        return to_numpy(compute_log_odds(logits))

    def calibrate_scores(self, log_odds: np.ndarray) -> np.ndarray:
        """Map the `log_odds` `(N,)` of concealed copies to probabilities `(N,)`."""
        slope, intercept = self.calibration.tolist()
        return sigmoid(slope * log_odds.astype(float) + intercept)

    def compute_target_logits(self, candidates: list[Candidate]) -> np.ndarray:
        """Return `(N, 2)`: the evidence that each region is the copy. Only the difference matters.

        Strokes overlap where they hide something, while their sources are scattered.
        """
        sharpness, crowding_weight = torch.stack([self.sharpness, self.crowding_weight]).tolist()
        evidence = [
            candidate.inspection.manipulation_logits
            + crowding_weight * candidate.neighbors.crowding
            for candidate in candidates
        ]
        return np.asarray(sharpness * np.reshape(evidence, (-1, 2)))


def compute_log_odds(logits: Tensor) -> Tensor:
    """Map softmax `logits` `(N, K)` to each class's log odds `(N, K)` against all the others."""
    is_same = torch.eye(logits.shape[1], dtype=torch.bool, device=logits.device)
    return logits - logits[:, None].masked_fill(is_same, -torch.inf).logsumexp(2)


def _compute_transform_features(pair: RegionPair) -> list[float]:
    """An editor's transform is simple, and the patches that agree with it lie inside the paste."""
    points = pair.regions[0].get_points()
    centroid = points.mean(keepdims=True)
    radius = np.abs(points - centroid).max()
    perspective = radius * np.hypot(*pair.transform[2, :2]) / abs(pair.transform[2, 2])
    seed_logits = pair.regions[0].sample_logits(pair.seeds)
    return [
        *compute_geometry_features(pair.transform[None], centroid)[0],
        *np.log([min(perspective, 1) + 1e-3, len(pair.seeds), radius**2 / len(points)]),
        pair.is_integer_shift,
        float(np.mean(seed_logits > 0)),
        seed_logits.mean(),
    ]


def _compute_shape_features(region: RegionPrediction) -> list[float]:
    """A paste has one sharp outline. A similar genuine object's mask is fragmented and soft."""
    mask, logits = region.mask, region.logits[region.mask]
    depth = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)
    perimeter, uncertain_area = (depth == 1).sum(), (np.abs(region.logits) < 1.5).sum()
    return [
        *np.log([mask.sum(), depth.max(), perimeter + 1, uncertain_area + 1, logits.sum() + 1]),
        np.log(cv2.connectedComponents(mask.view(np.uint8))[0]),
        *np.log(np.quantile(logits, _LOGIT_QUANTILES) + 0.1),
    ]
