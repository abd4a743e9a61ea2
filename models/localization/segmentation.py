"""Segment proposals into pairs of regions. All proposals of a batch advance in lockstep.

The first region is decoded in a window that expands until it contains the mask. The second is then
decoded independently, and the two masks are averaged.
"""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
from torch import Tensor

from clonespot.models.localization.mask_decoder import MAX_DECODED_PIXELS, MaskDecoder
from clonespot.models.localization.masks import (
    MIN_AREA,
    OUTSIDE_LOGIT,
    RegionPrediction,
    postprocess_mask,
    suppress_symmetric_half,
)
from clonespot.models.localization.region_growing import Alignment, grow_regions
from clonespot.models.localization.region_pair import RegionPair
from clonespot.models.localization.warping import CropRequest, Window
from clonespot.models.matching.proposals import Proposal
from clonespot.models.ops.geometry import is_inside, is_plausible, project_points
from clonespot.models.ops.views import MAX_VIEW_PIXELS
from clonespot.models.stages import Pixels

WINDOW_MARGIN = 24
DENSE_WINDOW_MARGIN = 36  # dense proposals can consist of a single point
MAX_EXPANSIONS = 3
# At a larger view's resolution, a clone is segmented only this far around its best match. A larger
# clone is also found in a downscaled view.
MAX_NATIVE_RADIUS, MAX_NATIVE_EXPANSIONS = 160, 2
# A keypoint proposal below the first logit is probed in a small window. A probe below the second
# rejects two in three false proposals.
MAX_PROBED_LOGIT, MIN_PROBE_LOGIT, PROBE_MARGIN = 3.0, -3.0, 28
MIN_PEAK_LOGIT = 1.5  # of a mask that is worth completing
MAX_STALE_DISPLACEMENT = 0.25  # pixels; a smaller refinement would not change the mask


class Segmentation:
    """The state of one proposal. If it is not rejected, it ends with a `pair`."""

    def __init__(self, proposal: Proposal, pixels: Pixels, get_luma: Callable[[], Tensor]) -> None:
        """`pixels` `(H, W, 3)` and the result of `get_luma` `(H, W)` show `proposal.view`."""
        self.proposal, self.pixels, self.get_luma = proposal, pixels, get_luma
        self.pair: RegionPair | None = None
        self.decoded_pixels = 0  # in windows of the first region
        self.points = proposal.points  # in the first region
        self.remaining_expansions = MAX_EXPANSIONS
        if pixels[..., 0].size > MAX_VIEW_PIXELS:
            self.points = self.points[abs(self.points - self.points[0]) < MAX_NATIVE_RADIUS]
            self.remaining_expansions = MAX_NATIVE_EXPANSIONS
        self.alignment = Alignment.from_proposal(proposal)._replace(points=self.points)
        self.first: RegionPrediction | None = None
        self._first_alignment = self.alignment  # under which `first` was decoded
        self._area, self._is_contained = 0, False
        self._margin = DENSE_WINDOW_MARGIN if proposal.is_dense else WINDOW_MARGIN

    @property
    def needs_probe(self) -> bool:
        return not self.proposal.is_dense and self.proposal.logit < MAX_PROBED_LOGIT

    def plan_probe(self) -> CropRequest:
        return self._plan_crop(self.points[:1], PROBE_MARGIN)

    def plan_first(self) -> CropRequest | None:
        """Return the next crop of the first region, or None if it could not improve `first`."""
        transform, _, seeds = self.alignment
        if not is_plausible(transform, seeds):
            return None
        previous = project_points(self._first_alignment.transform, self.points)
        displacement = abs(project_points(transform, self.points) - previous).max()
        if self._is_contained and displacement < MAX_STALE_DISPLACEMENT:
            return None
        return self._plan_crop(np.append(seeds, self.points), self._margin)

    def update_first(self, first: RegionPrediction) -> bool:
        """Take the prediction for `plan_first`. Return whether to expand again."""
        transform, is_integer_shift, seeds = self.alignment
        suppress_symmetric_half(first, transform, self.proposal.points)
        if first.logits.max() < MIN_PEAK_LOGIT:
            return False
        postprocess_mask(first, seeds)
        points = first.get_points()
        if len(points) < max(MIN_AREA, 0.95 * self._area):  # no copy, or a wider fit diverged
            return False
        # A warped clone aligns incrementally, as the transform is fitted to more of it.
        is_aligned = self.proposal.is_dense or is_integer_shift or len(points) < 1.1 * self._area
        self.first, self._first_alignment, self._area = first, self.alignment, len(points)
        self.points = points[:: 1 + len(points) // 397]
        self._is_contained = first.window.contains(Window.from_points(points, 4, self.pixels.shape))
        self._margin = DENSE_WINDOW_MARGIN if self._is_contained else 2 * self._margin
        self.remaining_expansions -= 1
        return self.remaining_expansions >= 0 and not (is_aligned and self._is_contained)

    def plan_second(self) -> CropRequest:
        transform, is_integer_shift, _ = self._first_alignment
        points = project_points(transform, self.points)
        window = Window.from_points(points, WINDOW_MARGIN, self.pixels.shape)
        return CropRequest(self.pixels, np.linalg.inv(transform), is_integer_shift, window)

    def finish_pair(self, second: RegionPrediction) -> None:
        """Average `first` and `second`, which have one shape, and set `pair` if a mask remains."""
        assert self.first
        first, (transform, is_integer_shift, seeds) = self.first, self._first_alignment
        warped = second.sample_logits(project_points(transform, first.window.get_positions()))
        agreement = 2 * (first.mask & (warped > 0)).sum() / (self._area + (warped > 0).sum())
        first.logits = (first.logits + warped) / 2
        suppress_symmetric_half(first, transform, self.proposal.points)
        postprocess_mask(first, seeds)
        positions = second.window.get_positions()
        second.logits = first.sample_logits(project_points(np.linalg.inv(transform), positions))
        second.logits[~is_inside(positions, self.pixels.shape)] = OUTSIDE_LOGIT
        if min(first.mask.sum(), second.mask.sum()) >= MIN_AREA:
            self.pair = RegionPair(
                self.proposal, transform, is_integer_shift, seeds, (first, second), float(agreement)
            )

    def _plan_crop(self, points: np.ndarray, margin: int) -> CropRequest:
        window = Window.from_points(points, margin, self.pixels.shape)
        self.decoded_pixels += min(window.area, MAX_DECODED_PIXELS)
        transform, is_integer_shift, _ = self.alignment
        return CropRequest(self.pixels, transform, is_integer_shift, window)


def run_segmentations(decoder: MaskDecoder, segmentations: Sequence[Segmentation]) -> None:
    """Run `segmentations` to their end, with one call of `decoder` for each step."""
    probed = [entry for entry in segmentations if entry.needs_probe]
    probes = decoder.decode_crops([entry.plan_probe() for entry in probed])
    active = [entry for entry in segmentations if not entry.needs_probe]
    active += compress(probed, (probe.logits.max() >= MIN_PROBE_LOGIT for probe in probes))

    while active:
        _refine_alignments([entry for entry in active if not entry.proposal.is_dense])
        requests = {entry: request for entry in active if (request := entry.plan_first())}
        predictions = zip(requests, decoder.decode_crops([*requests.values()]), strict=True)
        active = [entry for entry, first in predictions if entry.update_first(first)]

    accepted = [entry for entry in segmentations if entry.first]
    seconds = decoder.decode_crops([entry.plan_second() for entry in accepted])
    for entry, second in zip(accepted, seconds, strict=True):
        entry.finish_pair(second)


def _refine_alignments(segmentations: list[Segmentation]) -> None:
    lumas = [entry.get_luma() for entry in segmentations]
    starts = [entry.alignment._replace(points=entry.points) for entry in segmentations]
    for entry, alignment in zip(segmentations, grow_regions(lumas, starts), strict=True):
        entry.alignment = alignment
