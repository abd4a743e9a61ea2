"""Simple forgeries, generated independently of the training data's synthesis."""

import cv2
import numpy as np

from clonespot.training.synthesis.augmentation import to_pixels


def paste_disc(
    pixels, source, target, radius=55, rotation=0, scale=1, mirror=False, gain=1, feather=0
):
    """Copy a disc from `source` to `target` (x, y). Return the forgery and the masks of both."""
    disc = cv2.circle(np.zeros(pixels.shape[:2], np.uint8), source, radius, 255, -1)
    extent = int(radius * scale) + 4 * feather + 1
    box = np.s_[target[1] - extent : target[1] + extent, target[0] - extent : target[0] + extent]
    affine = cv2.getRotationMatrix2D((0, 0), rotation, scale) * [-1 if mirror else 1, 1, 1]
    affine[:, 2] = extent - affine[:, :2] @ source
    copy = cv2.warpAffine(pixels, affine, (2 * extent,) * 2, flags=cv2.INTER_CUBIC) * float(gain)
    alpha = cv2.warpAffine(disc, affine, (2 * extent,) * 2) / 255
    alpha = (cv2.GaussianBlur(alpha, (0, 0), feather) if feather else alpha)[..., None]
    forged, target_mask = pixels.copy(), np.zeros(disc.shape, bool)
    forged[box] = to_pixels(alpha * copy + (1 - alpha) * pixels[box])
    target_mask[box] = alpha[..., 0] > 0.5
    return forged, disc > 0, target_mask


def compute_pixel_f1(predicted, expected):
    total = np.count_nonzero(predicted) + np.count_nonzero(expected)
    return 2 * np.count_nonzero(predicted & expected) / total
