"""A pair of matching regions, which is the result of segmenting one proposal."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clonespot.models.localization.image_regions import ImageRegion
from clonespot.models.localization.masks import RegionPrediction
from clonespot.models.matching.proposals import Proposal
from clonespot.models.ops.geometry import project_points

MIN_EXPLAINING_AREA = 100**2  # a smaller clone is segmented again at a higher resolution


@dataclass(frozen=True)
class RegionPair:
    """Two regions in the coordinates of `proposal.view`."""

    proposal: Proposal
    transform: np.ndarray  # (3, 3), from the first region to the second
    is_integer_shift: bool
    seeds: np.ndarray  # (N,) centers of the agreeing patches in the first region
    regions: tuple[RegionPrediction, RegionPrediction]
    agreement: float  # the Dice coefficient of the two independently decoded masks

    @cached_property
    def image_transform(self) -> np.ndarray:
        """`transform` `(3, 3)` in image coordinates."""
        to_image = self.proposal.view.image_transform
        return np.asarray(to_image @ self.transform @ np.linalg.inv(to_image))

    @cached_property
    def image_regions(self) -> list[ImageRegion]:
        return [ImageRegion.from_prediction(region, self.proposal.view) for region in self.regions]

    def explains_proposal(self, proposal: Proposal) -> bool:
        """Return whether most of the best matches of `proposal` belong to this pair."""
        view = self.proposal.view
        is_finer = view.is_downscaled and not proposal.view.is_downscaled
        if is_finer and self.image_regions[0].area < MIN_EXPLAINING_AREA:
            return False
        to_view = np.linalg.inv(view.image_transform) @ proposal.view.image_transform
        ends = [
            project_points(transform, proposal.points[:32])
            for transform in (to_view, to_view @ proposal.transform)
        ]
        return any(
            np.mean(
                (self.regions[0].sample_logits(points0) > 0)
                & (abs(project_points(self.transform, points0) - points1) < 3)
            )
            > 0.6
            for points0, points1 in (ends, ends[::-1])
        )
