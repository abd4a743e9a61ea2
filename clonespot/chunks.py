"""Types exchanged by the pipeline and the store. A chunk is the frame range of one work row.

`Chunk` is stored as JSON in queued work rows. The field aliases are that format's keys.
"""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from clonespot.results import Clone, Models, Repetition, Verdict

type MediaKind = Literal["image", "video"]


class ScreenedFrame(BaseModel):
    """The screen's output for one sampled frame."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    index: int = Field(alias="number")
    last_unchanged_index: int = Field(alias="same_until")
    """The last following sample that was skipped as a near-duplicate of this frame."""
    native_size: tuple[int, int] = Field(alias="size")
    score: FiniteFloat
    suspect: bool
    leads: str = ""
    """The screen's serialized proposals, which the localizer can reuse."""
    analysis_scale: float | None = None
    damage: str | None = None


class Chunk(BaseModel):
    """A range of consecutive frames. The defaults describe a single image."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    first_index: int = Field(default=0, alias="first")
    timestamps_ms: list[int | None] = Field(default=[None], alias="times")
    """The timestamp of every frame in the range, sampled or not."""
    end_ms: int | None = None
    sample_indices: list[int] = Field(default=[0], alias="samples")
    """The frames to screen."""
    independent_indices: list[int] = Field(default=[], alias="alone")
    """The samples that are scored as still images, without temporal aggregation."""
    is_continuous: bool = Field(default=False, alias="moving")
    """True for part of a video or an animation; false for separate still images."""
    screened_frames: list[ScreenedFrame] = Field(default=[], alias="screened")
    screen_model: str | None = None
    damage: str | None = None
    """Set on a file's first chunk if frames are missing from its timeline."""

    @property
    def stop_index(self) -> int:
        """The index of the first frame after the chunk."""
        return self.first_index + len(self.timestamps_ms)

    def get_timestamp_ms(self, index: int) -> int | None:
        """Return the timestamp of frame `index`, or `end_ms` for a frame after the chunk."""
        if index >= self.stop_index:
            return self.end_ms
        return self.timestamps_ms[index - self.first_index]


@dataclass(frozen=True)
class FrameResult:
    """The result of one frame. It represents the interval from `timestamp_ms` to `until_ms`."""

    index: int
    timestamp_ms: int | None
    until_ms: int | None
    independent: bool
    """Whether the frame is scored as a still image, without temporal aggregation."""
    width: int
    height: int
    score: float
    screen_score: float | None
    localized: bool
    clones: list[Clone]
    mask: bytes | None
    """A palette PNG at the frame's native size; None if there are no clones."""
    repetitions: list[Repetition] = field(default_factory=list)
    analysis_scale: float | None = None
    """The width at which the frame was analyzed, divided by `width`."""
    damage: str | None = None
    """An error message, if content at or after this frame could not be decoded."""

    @property
    def verdict(self) -> Verdict:
        return Verdict.FORGED if self.clones else Verdict.CLEAN


@dataclass(frozen=True)
class ChunkResult:
    """The results of a chunk's analyzed frames, in index order."""

    kind: MediaKind
    frames: list[FrameResult]
    threshold: float
    models: Models
