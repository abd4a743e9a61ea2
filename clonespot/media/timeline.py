"""The interface of every media type: a sequence of frames that can be listed and decoded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from clonespot.media.decode import DecodedImage


@dataclass(frozen=True)
class FramePosition:
    index: int
    """Zero-based, in presentation order."""
    timestamp_ms: int | None


@dataclass(frozen=True)
class StillTimeline:
    """Separate images: a single one, TIFF pages, or a frame set. Only the last has timestamps."""

    timestamps_ms: Sequence[int | None]


@dataclass(frozen=True)
class VideoTimeline:
    timestamps_ms: Sequence[int]
    end_ms: int
    keyframe_indices: Sequence[int]
    """The frames at which decoding can start."""
    holds_last_frame: bool = False
    """True for an animation that stops, so that its last frame stays on the screen."""
    damage: str | None = None
    """An error message, if the container shows that frames are missing."""


class FrameSource(Protocol):
    @property
    def kind(self) -> Literal["image", "video"]: ...

    @property
    def max_frame_pixels(self) -> int:
        """An upper bound on the pixel count of a frame, known before any is decoded."""

    def read_timeline(self) -> StillTimeline | VideoTimeline:
        """List the frames. This may scan the whole file."""

    def read_frames(
        self, positions: Sequence[FramePosition], max_pixels: int
    ) -> Iterator[DecodedImage]:
        """Yield one image for each of `positions`, which must be in ascending order."""
