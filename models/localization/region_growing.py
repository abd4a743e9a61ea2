"""Grow regions from matched points over the patches that agree, refining their transforms."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from clonespot.models.matching.alignment import Patches
from clonespot.models.matching.proposals import Proposal
from clonespot.models.ops.batching import map_by_size
from clonespot.models.ops.geometry import is_inside, project_points
from clonespot.models.ops.image_batch import ImageBatch
from clonespot.models.ops.tensors import to_numpy
from clonespot.models.stages import Pixels

GRID_PATCH_COUNT = 110
MAX_GROWTH_STEPS = 3
REFINEMENT_ITERATIONS = 4


class Alignment(NamedTuple):
    """A transform, and the points that support it."""

    transform: np.ndarray  # (3, 3)
    is_integer_shift: bool
    points: np.ndarray  # (N,)

    @classmethod
    def from_proposal(cls, proposal: Proposal) -> "Alignment":
        return cls(proposal.transform, proposal.is_integer_shift, proposal.points)


class _Region:
    """The state of one growing region."""

    def __init__(self, luma: Tensor, alignment: Alignment) -> None:
        self.luma = luma
        self.transform, _, self.points = alignment
        self.seeds = self.centers = self.points[:: 1 + len(self.points) // 32]
        self.has_converged = False

    @property
    def radius(self) -> float:
        """The distance by which one step extends the region."""
        return float(14 + 0.15 * _measure_extent(self.points).max())

    def add_grid_centers(self) -> None:
        """Set `centers` to the seeds, followed by a grid on and around the region."""
        x, y, radius, shape = self.points.real, self.points.imag, self.radius, self.luma.shape
        grid_area = (_measure_extent(self.points) + 2 * radius).prod()
        spacing = max(6, np.sqrt(grid_area / GRID_PATCH_COUNT))
        grid_x, grid_y = (np.arange(v.min() - radius, v.max() + radius, spacing) for v in (x, y))
        grid = (grid_x + 1j * grid_y[:, None]).ravel()
        distances = abs(grid[:, None] - self.points[:: 1 + len(self.points) // 200]).min(1)
        is_visible = is_inside(grid, shape, 2)
        is_visible &= is_inside(project_points(self.transform, grid), shape, 2)
        self.centers = np.append(self.seeds, grid[(distances < radius + spacing) & is_visible])

    def keep_agreeing_centers(self, errors: np.ndarray, variances: np.ndarray) -> None:
        """Keep the `centers` whose patches match about as well as those of the seeds."""
        seed_error = np.median(errors[: len(self.seeds)])
        agrees = errors < np.minimum(0.3 * (variances + 1e-3), 12 * seed_error + 0.02 * variances)
        agrees[: len(self.seeds)] = True
        self.centers = self.centers[agrees[: len(self.centers)]]
        growth = _measure_extent(self.centers) - _measure_extent(self.points)
        self.has_converged = growth.max() < self.radius / 2
        self.points = self.centers


def convert_to_luma(pixels: Pixels, device: torch.device) -> Tensor:
    """Return the luma `(H, W)` of `pixels` `(H, W, 3)` on `device`."""
    return ImageBatch.from_arrays([pixels], device).to_luma().values[0]


def grow_regions(lumas: Sequence[Tensor], alignments: Sequence[Alignment]) -> list[Alignment]:
    """Grow each of `alignments` in its plane of `lumas` `(H, W)`.

    The points of a result are the centers of the patches that agree with its refined transform.
    """
    regions = growing = list(map(_Region, lumas, alignments))
    for _ in range(MAX_GROWTH_STEPS):
        for region in growing:
            region.add_grid_centers()
        for region, measures in zip(growing, _map_patches(_compare_patches, growing), strict=True):
            region.keep_agreeing_centers(*measures)
        for region, transform in zip(
            growing, _map_patches(_refine_transforms, growing), strict=True
        ):
            region.transform = transform
        growing = [region for region in growing if not region.has_converged]
    return [
        Alignment(transform, bool(is_integer_shift), region.points)
        for region, (transform, is_integer_shift) in zip(
            regions, _map_patches(_snap_transforms, regions), strict=True
        )
    ]


def _map_patches[Result](
    function: Callable[[Patches, np.ndarray], Iterable[Result]], regions: list[_Region]
) -> list[Result]:
    """Apply `function` to the patches at the centers of `regions`, and to their transforms."""

    def process_bucket(bucket: list[_Region]) -> Iterable[Result]:
        counts = np.array([len(region.centers) for region in bucket])
        valid = np.arange(counts.max()) < counts[:, None]
        centers = np.zeros(valid.shape, np.complex128)
        centers[valid] = np.concatenate([region.centers for region in bucket])
        patches = Patches(ImageBatch.from_images([r.luma for r in bucket]), centers, valid)
        return function(patches, np.stack([region.transform for region in bucket]))

    shapes = [region.luma.shape for region in regions]
    return map_by_size(process_bucket, regions, shapes, regions[0].luma.device) if regions else []


def _compare_patches(
    patches: Patches, transforms: np.ndarray
) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    return zip(patches.compute_errors(transforms)[0], to_numpy(patches.variance), strict=True)


def _refine_transforms(patches: Patches, transforms: np.ndarray) -> Iterable[np.ndarray]:
    return list(patches.refine(transforms, REFINEMENT_ITERATIONS))


def _snap_transforms(
    patches: Patches, transforms: np.ndarray
) -> Iterable[tuple[np.ndarray, np.bool_]]:
    return zip(*patches.snap_to_integer_shift(transforms), strict=True)


def _measure_extent(points: np.ndarray) -> np.ndarray:
    """Return the width and the height `(2,)` of the bounding box of `points`."""
    return np.array([np.ptp(points.real), np.ptp(points.imag)])
