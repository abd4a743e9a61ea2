"""Convert images to the fixed-size input of the baseline networks."""

import cv2
import numpy as np
import torch
from torch import Tensor

from clonespot.models.stages import Pixels

# The networks take at most 400x400 pixels, so decoding at a higher resolution gains nothing.
MAX_PIXELS = 1_400_000


def resize_to_square(pixels: Pixels, size: int) -> Pixels:
    """Resize `(H, W, 3)` to `(size, size, 3)`, without preserving the aspect ratio."""
    height, width = pixels.shape[:2]
    # INTER_AREA is correct only for downscaling, so a side below `size` is upscaled separately.
    downscaled = cv2.resize(
        pixels, (min(width, size), min(height, size)), interpolation=cv2.INTER_AREA
    )
    return np.asarray(cv2.resize(downscaled, (size, size), interpolation=cv2.INTER_LINEAR))


def to_input_tensor(pixels: np.ndarray, device: torch.device) -> Tensor:
    """Convert uint8 `(B, H, W, 3)` to float `(B, 3, H, W)` in [0, 1] on `device`."""
    return torch.tensor(pixels, device=device).permute(0, 3, 1, 2) / 255
