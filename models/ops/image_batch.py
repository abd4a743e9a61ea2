"""Images of different sizes as one padded tensor, and the image operations on it.

A single image on a CPU goes to OpenCV or Numba, which are several times as fast there.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from clonespot.models.ops.cpu.scale_space import convert_to_luma, sum_boxes
from clonespot.models.ops.tensors import is_single_cpu_image, pad_and_stack, to_device

type Interpolation = Literal["nearest", "bilinear", "bicubic"]

_OPENCV_INTERPOLATIONS = {
    "nearest": cv2.INTER_NEAREST,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
}
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class ImageBatch:
    """A padded batch. Padding holds arbitrary values and does not affect results."""

    values: Tensor  # (B, H, W) float32 or (B, H, W, 3) uint8
    sizes: np.ndarray  # (B, 2): each image's height and width without padding

    @classmethod
    def from_images(cls, images: Sequence[Tensor]) -> "ImageBatch":
        """Pad `images`, each `(H_i, W_i)` or `(H_i, W_i, 3)`, to their largest height and width."""
        sizes = np.array([image.shape[:2] for image in images])
        return cls(pad_and_stack(images, (len(images), *sizes.max(0))), sizes)

    @classmethod
    def from_arrays(cls, images: Sequence[np.ndarray], device: torch.device) -> "ImageBatch":
        """Like `from_images`, but pad on the host, so that one transfer uploads any batch size."""
        sizes = np.array([image.shape[:2] for image in images])
        if len(images) == 1:
            return cls(to_device(images[0][None], device), sizes)
        values = np.zeros((len(images), *sizes.max(0), *images[0].shape[2:]), images[0].dtype)
        for padded, image in zip(values, images, strict=True):
            padded[: image.shape[0], : image.shape[1]] = image
        return cls(to_device(values, device), sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def is_padded(self) -> bool:
        return bool((self.sizes != self.values.shape[1:3]).any())

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Return `array` as a tensor on this batch's device."""
        return to_device(array, self.values.device)

    def to_luma(self) -> "ImageBatch":
        """Convert RGB `(B, H, W, 3)` to float32 luma `(B, H, W)`."""
        if self._is_single_cpu_image:
            plane = convert_to_luma(self._array.ravel(), *_LUMA_WEIGHTS)
            return self._wrap_array(plane.reshape(self._array.shape[:2]))
        red, green, blue = self.values.unbind(3)
        luma = (red * _LUMA_WEIGHTS[0]).add_(green, alpha=_LUMA_WEIGHTS[1])
        return replace(self, values=luma.add_(blue, alpha=_LUMA_WEIGHTS[2]))

    def compute_valid_mask(self, margin: int = 0) -> Tensor:
        """Return `(B, H, W)`: the pixels that lie at least `margin` inside their image."""
        rows, columns = (
            self.to_tensor((indices >= margin) & (indices <= last - margin))
            for indices, last in self._get_axis_indices(0)
        )
        return rows[:, :, None] & columns[:, None]

    def replicate_edges(self) -> Tensor:
        """Return `values` with each image's last row and column replicated into its padding."""
        return self.add_border(0) if self.is_padded else self.values

    def average_boxes(self, points: Tensor, size: int) -> Tensor:
        """Return the rounded mean colors `(B, N, 3)` of squares of odd `size` around `points`.

        `points` `(B, N, 2)` are x and y. Each square must lie inside its image.
        """
        _, height, width, _ = self.values.shape
        x, y = (points.long() - size // 2).unbind(2)
        corners = y.clamp_(0, height - size) * width + x.clamp_(0, width - size)
        if self._is_single_cpu_image:
            sums = torch.from_numpy(sum_boxes(self._array.ravel(), corners.numpy()[0], width, size))
        else:
            box = self.to_tensor((np.arange(size)[:, None] * width + np.arange(size)).ravel())
            indices = (corners[..., None] + box).view(len(self), -1, 1).expand(-1, -1, 3)
            sums = self.values.flatten(1, 2).gather(1, indices).view(-1, size**2, 3).sum(1).float()
        return sums.div_(size**2).round_().view(len(self), -1, 3)

    def sample(self, x: Tensor, y: Tensor, mode: Interpolation) -> Tensor:
        """Sample at coordinates that broadcast to `(B, rows, columns)`, replicating the border.

        Return `(B, rows, columns)`, or `(B, rows, columns, 3)` for RGB.
        """
        if self._is_single_cpu_image:
            x_map, y_map = np.broadcast_arrays(x.numpy()[0], y.numpy()[0])
            values = cv2.remap(
                self._array, x_map, y_map, _OPENCV_INTERPOLATIONS[mode], None, cv2.BORDER_REPLICATE
            )
            return self._wrap_array(values).values
        return self.sample_grid(torch.stack(torch.broadcast_tensors(x, y), 3), mode)

    def sample_grid(self, grid: Tensor, mode: Interpolation) -> Tensor:
        """Like `sample`, in torch, at the x and y in `grid` `(B, rows, columns, 2)`."""
        grid = (grid + 0.5).mul_(self._grid_scale).sub_(1)
        samples = functional.grid_sample(
            self._channels_first, grid, mode, "border", align_corners=False
        )
        return self._restore_dtype(
            samples.movedim(1, 3) if self.values.ndim == 4 else samples[:, 0]
        )

    @cached_property
    def _grid_scale(self) -> Tensor:
        return self.to_tensor(2 / np.array(self.values.shape[2:0:-1], np.float32))

    @cached_property
    def _channels_first(self) -> Tensor:
        values = self.replicate_edges().float()
        return values.movedim(3, 1) if values.ndim == 4 else values[:, None]

    @property
    def _is_single_cpu_image(self) -> bool:
        return is_single_cpu_image(self.values)

    @property
    def _array(self) -> np.ndarray:
        return self.values.numpy()[0]

    def _wrap_array(self, image: np.ndarray) -> "ImageBatch":
        return ImageBatch(torch.from_numpy(image[None]), self.sizes)

    def _restore_dtype(self, values: Tensor) -> Tensor:
        return values if self.values.is_floating_point() else values.round_().clamp_(0, 255).byte()

    def _get_axis_indices(self, margin: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return, for y and x, the indices including `margin` and each image's last `(B, 1)`."""
        return [
            (np.arange(-margin, padded_size + margin), sizes[:, None] - 1)
            for padded_size, sizes in zip(self.values.shape[1:3], self.sizes.T, strict=True)
        ]

    def add_border(self, margin: int, reflect: bool = False) -> Tensor:
        """Add `margin` on each side. Fill it and the padding by replication or reflection."""
        values = self.values
        for axis, (indices, last) in enumerate(self._get_axis_indices(margin), 1):
            source = last - abs(last - abs(indices)) if reflect else np.minimum(indices, last)
            view = [len(self), *(-1 if other == axis else 1 for other in range(1, values.ndim))]
            shape = [*values.shape[:axis], len(indices), *values.shape[axis + 1 :]]
            values = values.gather(
                axis, self.to_tensor(np.maximum(source, 0)).view(view).expand(shape)
            )
        return values


def correlate_separable(
    values: Tensor, y_kernel: Sequence[float], x_kernel: Sequence[float]
) -> Tensor:
    """Correlate `values` `(B, H, W, ...)` with two kernels. Each axis shrinks by its length - 1."""
    # Sums of slices: cuDNN would plan again for every size, and round to TF32's ten bits.
    for axis, kernel in ((1, y_kernel), (2, x_kernel)):
        shifted = values.unfold(axis, len(kernel), 1).unbind(-1)
        values = shifted[0] * float(kernel[0])
        for plane, weight in zip(shifted[1:], kernel[1:], strict=True):
            if weight:
                values.add_(plane, alpha=weight)
    return values
