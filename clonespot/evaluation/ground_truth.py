"""Read per-pixel ground truth from a dataset's mask files."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from clonespot.media.decode import read_pixels
from clonespot.media.errors import MediaError
from clonespot.models.stages import Mask, Pixels

MAX_DATASET_PIXELS = 64_000_000  # larger images are downscaled for scoring, which bounds memory


@dataclass(frozen=True)
class RoleMasks:
    """Source and target masks. A pixel that is set in both is cloned, with an unknown role."""

    source: Mask
    target: Mask

    @property
    def cloned(self) -> Mask:
        return self.source | self.target

    @property
    def has_roles(self) -> bool:
        return bool((self.target & ~self.source).any())


@dataclass(frozen=True)
class MaskFiles:
    """In `path`, red is the target, green is the source, and white is either."""

    path: Path
    white_is_target: bool = False
    source_path: Path | None = None  # for datasets with a separate mask of the source
    image_pair: tuple[Path, Path] | None = None  # original and forgery, which differ at the target

    def read_masks(self, shape: tuple[int, ...]) -> RoleMasks:
        """Return the masks resized to `shape`; a mask file's size may differ from its image's."""
        target, source = _read_red_and_green(self.path, shape)
        if self.white_is_target:
            source = source & ~target
        if self.source_path:
            source = _read_red_and_green(self.source_path, shape)[1] & ~target
        if self.image_pair and not (cloned := source | target).all():
            original, forgery = (_read_resized(path, shape) for path in self.image_pair)
            difference = cv2.absdiff(original, forgery).max(2)
            changed = (difference > np.quantile(difference[~cloned], 0.99)).astype(np.uint8)
            target = cloned & (cv2.morphologyEx(changed, cv2.MORPH_CLOSE, np.ones((5, 5))) > 0)
            source = cloned & ~target
        return RoleMasks(source, target)


def _read_red_and_green(path: Path, shape: tuple[int, ...]) -> tuple[Mask, Mask]:
    pixels = _read_resized(path, shape)
    return pixels[..., 0] > 127, pixels[..., 1] > 127


def _read_resized(path: Path, shape: tuple[int, ...]) -> Pixels:
    try:
        pixels = read_pixels(path, MAX_DATASET_PIXELS)
    except MediaError as error:
        raise MediaError(error.code, f"{path.name}: {error}") from error
    if pixels.max() == 1:  # a mask with the values 0 and 1
        pixels = pixels * np.uint8(255)
    size = shape[1], shape[0]
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST_EXACT))
