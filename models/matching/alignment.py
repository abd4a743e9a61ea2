"""Photometric Gauss-Newton refinement of transforms, until a clone's noise aligns with its source.

Shapes use T for transforms, of which each image of the batch has the same number, P for the
patches of a transform, and S for the `PATCH_SIZE ** 2` pixels of a patch.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from clonespot.models.ops.geometry import project_points
from clonespot.models.ops.image_batch import ImageBatch
from clonespot.models.ops.patches import get_patch_offsets, warp_patches
from clonespot.models.ops.tensors import to_numpy

PATCH_RADIUS = 5
PATCH_SIZE = 2 * PATCH_RADIUS + 1
NOISE_FLOOR = 0.3  # the variance that 8-bit quantization leaves between a copy and its source
# The inverse prior variance of each homography parameter. It fixes those that are unconstrained.
_DAMPING = np.diag(np.array([0.03, 0.03, 1, 0.03, 0.03, 1, 1e-4, 1e-4]) ** -2.0)


class Patches:
    """Zero-mean square reference patches, to be compared with their images under transforms."""

    def __init__(self, luma: ImageBatch, centers: np.ndarray, valid: np.ndarray) -> None:
        """Extract patches of `luma` `(B, H, W)` at `centers` `(T, P)`. `valid` is `(T, P)`."""
        self.luma, self.valid = luma, valid.astype(np.float32)
        centers = np.round(centers).astype(np.complex64)
        self.centroids = self.average(centers)  # (T,)
        self._centers = luma.to_tensor(np.stack([centers.real, centers.imag], 2))
        grid = self._centers[..., None] + luma.to_tensor(get_patch_offsets(PATCH_RADIUS + 1))
        x, y = grid.view(len(luma), -1, *grid.shape[2:]).unbind(2)
        bordered = luma.sample(x, y, "nearest").view(*centers.shape, PATCH_SIZE + 2, -1)
        planes = [
            bordered[..., 1:-1, 1:-1],
            (bordered[..., 1:-1, 2:] - bordered[..., 1:-1, :-2]).mul_(0.5),
            (bordered[..., 2:, 1:-1] - bordered[..., :-2, 1:-1]).mul_(0.5),
        ]
        # Each is (T, P, S).
        self.reference, self.dx, self.dy = _subtract_mean(torch.stack(planes).flatten(3)).unbind()
        self.variance = mean_square(self.reference)  # (T, P)

    def average(self, values: np.ndarray) -> np.ndarray:
        """Average `values` `(..., T, P)` over the valid patches, to `(..., T)`."""
        return np.asarray((values * self.valid).sum(-1) / self.valid.sum(1))

    def sample_warped(self, transforms: np.ndarray) -> Tensor:
        """Return the zero-mean patches `([K,] T, P, S)` under `transforms` `([K,] T, 3, 3)`."""
        matrices = transforms.reshape(-1, *transforms.shape[-3:]).swapaxes(0, 1).astype(np.float32)
        warped = self._warp_patches(self.luma.to_tensor(matrices)).transpose(0, 1)
        return warped if transforms.ndim == 4 else warped[0]

    def compute_residual(self, warped: Tensor) -> Tensor:
        """Subtract the reference from `warped` `(..., T, P, S)`, compensating a moderate gain."""
        gain = ((self.variance + 1) / (mean_square(warped) + 1)).sqrt_().clamp_(0.6, 1.6)
        return (warped * gain[..., None]).sub_(self.reference)

    def compute_errors(self, *transform_sets: np.ndarray) -> np.ndarray:
        """Return the mean squared residuals `(sets, T, P)` under each set `(T, 3, 3)`."""
        residual = self.compute_residual(self.sample_warped(np.array(transform_sets)))
        return to_numpy(mean_square(residual)) + NOISE_FLOOR

    def refine(self, transforms: np.ndarray, iteration_count: int) -> np.ndarray:
        """Refine `transforms` `(T, 3, 3)` by inverse compositional Gauss-Newton steps.

        Robust weights suppress the patches and the pixels with large residuals.
        """
        count, to_tensor = len(transforms), self.luma.to_tensor
        centroids = np.stack([self.centroids.real, self.centroids.imag], 1)
        origins = self._centers - to_tensor(centroids[:, None])
        x, y = (origins[..., None] + to_tensor(get_patch_offsets(PATCH_RADIUS))).unbind(2)
        dx, dy = self.dx, self.dy
        xx, yy = dx * x, dy * y
        radial = (xx + yy).neg_()
        rows = [xx, dx * y, dx, dy * x, yy, dy, radial * x, radial * y, dx]
        system = torch.stack(rows, 1).flatten(2)  # the Jacobian, and one row for the residual
        jacobian, residual_row = system[:, :8], system[:, 8].view_as(dx)
        centering = np.tile(np.eye(3), (count, 1, 1))
        centering[:, :2, 2] = centroids
        matrices = np.array([transforms, centering, 2 * np.eye(3) - centering])
        estimate, from_centered, to_centered = to_tensor(matrices).unbind()
        valid, damping, variance = to_tensor(self.valid), to_tensor(_DAMPING), self.variance + 1
        for _ in range(iteration_count):
            residual = self.compute_residual(self._warp_patches(estimate.float()[:, None])[:, 0])
            residual_row.copy_(residual)
            squares = residual.square_()
            error = squares.mean(2).add_(NOISE_FLOOR)
            patch_weights = valid / (4 * error / variance).square_().add_(1)
            weights = patch_weights[..., None] / squares.add_(error[..., None], alpha=2)
            normal = (jacobian * weights.view(count, 1, -1)).bmm(system.mT).double()
            # `solve` would wait for the device, to check for errors. Damping prevents them.
            delta = torch.linalg.solve_ex(normal[..., :8] + damping, normal[..., 8]).result
            step = functional.pad(delta, (0, 1)).view(count, 3, 3).bmm(to_centered)
            estimate = estimate.baddbmm(estimate.bmm(from_centered), step, alpha=-1)
        return to_numpy(estimate)

    def snap_to_integer_shift(self, transforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Replace each of `transforms` `(T, 3, 3)` by one that maps pixels to pixels, if as good.

        That is an integer shift, with any flip or quarter turn. Also return which `(T,)` were.
        """
        centroids = self.centroids
        targets = project_points(transforms, centroids)
        axes = project_points(transforms, centroids[:, None] + np.array([1, 1j])) - targets[:, None]
        rounded = np.round(axes)
        shift = np.round(targets - rounded[:, 0] * centroids.real - rounded[:, 1] * centroids.imag)
        columns = np.column_stack([rounded, shift])
        snapped = np.stack([columns.real, columns.imag, np.tile([0, 0, 1], (len(axes), 1))], 1)
        is_snapped = (np.abs(axes - rounded) < 0.15).all(1) & (abs(rounded) == 1).all(1)
        is_snapped &= np.abs(np.linalg.det(snapped)) > 0.5
        if is_snapped.any():
            after, before = self.compute_errors(snapped, transforms)
            is_snapped &= self.average(np.log(after / before)) < 0.1
        return np.where(is_snapped[:, None, None], snapped, transforms), is_snapped

    def _warp_patches(self, transforms: Tensor) -> Tensor:
        return _subtract_mean(warp_patches(self.luma, self._centers, PATCH_RADIUS, transforms))


def mean_square(patches: Tensor) -> Tensor:
    """Reduce `(..., S)` to the mean of squares `(...)`."""
    return (patches * patches).mean(-1)


def _subtract_mean(patches: Tensor) -> Tensor:
    return patches - patches.mean(-1, keepdim=True)
