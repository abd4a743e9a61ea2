"""Masks in image coordinates, stored by bounding box so that their cost is not the image's."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from clonespot.models.localization.masks import RegionPrediction
from clonespot.models.ops.views import View
from clonespot.models.stages import Mask


@dataclass(frozen=True, eq=False)
class ImageRegion:
    left: int
    top: int
    mask: Mask  # (h, w)

    @classmethod
    def from_prediction(cls, prediction: RegionPrediction, view: View) -> "ImageRegion":
        """Convert the non-empty `prediction` from the coordinates of `view`."""
        x, y, width, height = cv2.boundingRect(prediction.mask.view(np.uint8))
        logits = prediction.logits[y : y + height, x : x + width]
        corner = np.array([prediction.window.left + x, prediction.window.top + y])
        scale = view.image_transform.diagonal()[:2]
        start, end = (np.array([corner, corner + (width, height)]) * scale).round().astype(int)
        mask = cv2.resize(logits, (end - start).tolist()) > 0
        return cls(view.left + int(start[0]), view.top + int(start[1]), mask)

    @classmethod
    def from_union(cls, regions: Sequence["ImageRegion"]) -> "ImageRegion":
        boxes = np.array([region.box for region in regions])
        (left, top), (right, bottom) = boxes[:, :2].min(0).tolist(), boxes[:, 2:].max(0).tolist()
        union = cls(left, top, np.zeros((bottom - top, right - left), bool))
        for region in regions:
            union.crop_mask(region.box)[:] |= region.mask
        return union

    @property
    def box(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom. The last two are exclusive."""
        height, width = self.mask.shape
        return self.left, self.top, self.left + width, self.top + height

    @cached_property
    def area(self) -> int:
        return int(np.count_nonzero(self.mask))

    @cached_property
    def centroid(self) -> complex:
        moments = cv2.moments(self.mask.view(np.uint8))
        local = complex(moments["m10"], moments["m01"]) / moments["m00"]
        return complex(self.left, self.top) + local

    def crop_mask(self, box: Sequence[int]) -> Mask:
        """Return a view of the part of `mask` in `box`, which starts inside this region's box."""
        left, top, right, bottom = box
        return self.mask[top - self.top : bottom - self.top, left - self.left : right - self.left]

    def count_overlap(self, other: "ImageRegion") -> int:
        box = *map(max, self.box[:2], other.box[:2]), *map(min, self.box[2:], other.box[2:])
        if box[0] >= box[2] or box[1] >= box[3]:
            return 0
        return int(np.count_nonzero(self.crop_mask(box) & other.crop_mask(box)))

    def apply_morphology(self, operation: int, radius: int) -> "ImageRegion":
        """Apply an OpenCV `operation` with a disc. The box grows, possibly past the image."""
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
        padding = radius + 1
        mask = cv2.morphologyEx(np.pad(self.mask, padding).view(np.uint8), operation, disc)
        return ImageRegion(self.left - padding, self.top - padding, mask > 0)

    def to_image_mask(self, shape: Sequence[int]) -> Mask:
        """Return the mask `(H, W)` for an image of `shape`."""
        image = ImageRegion(0, 0, np.zeros(shape[:2], bool))
        left, top, right, bottom = self.box
        box = max(left, 0), max(top, 0), min(right, shape[1]), min(bottom, shape[0])
        image.crop_mask(box)[:] = self.crop_mask(box)
        return image.mask
