"""The protocols that a model implements to serve as the screen or the localizer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, get_args, runtime_checkable

import numpy as np
from numpy.typing import NDArray

type Pixels = NDArray[np.uint8]
"""An RGB image `(H, W, 3)` with its orientation applied, of any size from 1x1."""

type Mask = NDArray[np.bool_]
"""A binary mask `(H, W)` of the same size as the model's input."""

type Category = Literal["panel", "mirror_effect", "inset", "overlay", "pattern"]
CATEGORIES: tuple[Category, ...] = get_args(Category.__value__)


class DeviceFull(MemoryError):
    """The device ran out of memory for this batch. A smaller batch or a retry may succeed."""


class DeviceError(RuntimeError):
    """The device context is corrupt. Only a new process can use the device again."""


@dataclass(frozen=True)
class Screening:
    """The screen's result for one image. The localizer runs if `suspect` is true."""

    score: float
    suspect: bool
    leads: str = ""
    """Serialized proposals, which a compatible localizer reuses instead of recomputing them."""


@dataclass(frozen=True)
class Finding:
    """One detected clone. Its transform maps `source` to `target`.

    If `mirrored`, the source is flipped horizontally first. Rotation is counter-clockwise.
    """

    source: Mask
    target: Mask
    score: float
    direction_confidence: float
    rotation_degrees: float
    scale: float
    mirrored: bool


@dataclass(frozen=True)
class Repetition:
    """Repetition that is meant to be seen. It does not affect the image's score."""

    category: Category
    score: float
    regions: list[Mask]


class Model(Protocol):
    @property
    def label(self) -> str:
        """`name@digest`, as reported in results."""

    @property
    def max_pixels(self) -> int:
        """The caller downscales a larger image to this pixel count, with area interpolation."""


class Screen(Model, Protocol):
    def screen(self, pixels: Pixels) -> Screening:
        """Score one image `(H, W, 3)`."""


class Localizer(Model, Protocol):
    def localize(
        self, pixels: Pixels, threshold: float, leads: str = ""
    ) -> tuple[float, Sequence[Finding | Repetition]]:
        """Return the image's score and the findings that reach `threshold`, highest score first.

        There is a `Finding` exactly when the image's score reaches `threshold`. Any number of
        `Repetition`s may follow. `leads` is the screen's output for the same image. It may save
        time, and must not change the result.
        """


class Suspect(NamedTuple):
    """The arguments of one `Localizer.localize` call."""

    pixels: Pixels
    threshold: float
    leads: str


@runtime_checkable
class BatchScreen(Protocol):
    """Optional batch interface of a screen. Raise `DeviceFull` to request a smaller batch."""

    @property
    def batch(self) -> int:
        """The preferred batch size."""

    def screen_all(self, pictures: Sequence[Pixels]) -> list[Screening]:
        """Return one result per image, in order. The images may differ in size."""


@runtime_checkable
class BatchLocalizer(Protocol):
    """Optional batch interface of a localizer. Raise `DeviceFull` to request a smaller batch."""

    @property
    def batch(self) -> int:
        """The preferred batch size."""

    def localize_all(
        self, suspects: Sequence[Suspect]
    ) -> Sequence[tuple[float, Sequence[Finding | Repetition]]]:
        """Return the result of `Localizer.localize` for each suspect, in order."""
