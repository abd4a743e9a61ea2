"""Choose which proposals of an image to segment, so that its cost is bounded.

Proposals are taken in rounds. One that an earlier round's pair explains is dropped.
"""

from functools import cache, partial
from statistics import fmean

import numpy as np
import torch

from clonespot.models.localization.region_growing import convert_to_luma
from clonespot.models.localization.region_pair import RegionPair
from clonespot.models.localization.segmentation import Segmentation
from clonespot.models.matching.proposals import Proposal
from clonespot.models.ops.geometry import project_points
from clonespot.models.stages import Pixels

ROUND_SIZES = (2, 6, 24)  # proposals per image
# The pixels that may be decoded for large and for small proposals. Small ones have a budget of
# their own, so that a repeated panel cannot hide a clone inside it.
DECODE_BUDGETS = {"large": 300_000, "small": 180_000}
DEFAULT_COSTS = {"large": 50_000, "small": 10_000}
SMALL_PROPOSAL_SIZE = 128
# Natural repetition gives many proposals below this logit. They get only a part of the budgets.
CONFIDENT_LOGIT, DOUBTFUL_BUDGET_FRACTION = 4.0, 0.35
MIN_LOGIT = -2.5  # a weaker proposal seldom gives a mask that the classifier accepts
MAX_WEAK_REJECTIONS = 5  # of proposals with a negative logit


class ProposalQueue:
    """The pending proposals of one image, and the segmentations of those already taken."""

    def __init__(self, image: Pixels, proposals: list[Proposal], device: torch.device) -> None:
        """`proposals` are sorted by descending logit."""
        proposals = [proposal for proposal in proposals if proposal.logit >= MIN_LOGIT]
        # Confident keypoint proposals come first, because they can fit a deformed clone.
        self._pending = sorted(proposals, key=lambda entry: entry.is_dense or entry.logit < 0)
        self._taken: list[Segmentation] = []
        self.get_pixels = get_pixels = cache(lambda view: view.extract_pixels(image))
        self._get_luma = cache(lambda view: convert_to_luma(get_pixels(view), device))

    @property
    def pairs(self) -> list[RegionPair]:
        return [entry.pair for entry in self._taken if entry.pair]

    def take_round(self, max_count: int) -> list[Segmentation]:
        """Start up to `max_count` segmentations. Those of earlier rounds must have ended."""
        spent = {size: self._list_costs(size) for size in DECODE_BUDGETS}
        weak_slots = MAX_WEAK_REJECTIONS
        weak_slots -= sum(entry.proposal.logit < 0 and not entry.pair for entry in self._taken)
        pairs, deferred = self.pairs, []
        started: list[Segmentation] = []
        for proposal in self._pending:
            size, is_weak = _classify_size(proposal), proposal.logit < 0
            fraction = 1 if proposal.logit >= CONFIDENT_LOGIT else DOUBTFUL_BUDGET_FRACTION
            is_affordable = sum(spent[size]) < fraction * DECODE_BUDGETS[size]
            has_slot = len(started) < max_count and is_affordable and weak_slots >= is_weak
            if has_slot and any(pair.explains_proposal(proposal) for pair in pairs):
                continue
            if not has_slot or any(_predicts_match(entry.proposal, proposal) for entry in started):
                deferred.append(proposal)
                continue
            get_luma = partial(self._get_luma, proposal.view)
            started.append(Segmentation(proposal, self.get_pixels(proposal.view), get_luma))
            spent[size].append(fmean(spent[size] or [DEFAULT_COSTS[size]]))  # an estimate
            weak_slots -= is_weak
        self._pending = deferred
        self._taken += started
        return started

    def _list_costs(self, size: str) -> list[float]:
        return [e.decoded_pixels for e in self._taken if _classify_size(e.proposal) == size]


def _classify_size(proposal: Proposal) -> str:
    radius = abs(proposal.points - proposal.points[0]).max()
    return "small" if radius < SMALL_PROPOSAL_SIZE else "large"


def _predicts_match(proposal: Proposal, other: Proposal) -> bool:
    """Return whether the best match of `other` follows the transform of `proposal`.

    Both then probably belong to one clone. The tolerance allows for extrapolation.
    """
    to_view = np.linalg.inv(proposal.view.image_transform) @ other.view.image_transform
    point = other.points[:1]
    ends = project_points(to_view, np.append(point, project_points(other.transform, point)))
    errors = abs(project_points(proposal.transform, ends) - ends[::-1])
    distances = abs(ends[:, None] - proposal.points).min(1)
    return bool((errors < 3 + (0 if proposal.is_dense else 0.05) * distances).any())
