"""The public data model, shared by the API, the client and `check --json`."""

from datetime import datetime
from enum import StrEnum
from typing import Literal
from uuid import UUID

from pydantic import BaseModel, Field, FiniteFloat, JsonValue

from clonespot import MIN_DIRECTION_CONFIDENCE


class Verdict(StrEnum):
    CLEAN = "clean"
    FORGED = "forged"


class Status(StrEnum):
    QUEUED = "queued"
    SCREENING = "screening"
    LOCALIZING = "localizing"
    DONE = "done"
    FAILED = "failed"

    @property
    def ended(self) -> bool:
        return self in (Status.DONE, Status.FAILED)


class Priority(StrEnum):
    NORMAL = "normal"
    BULK = "bulk"


class Decision(StrEnum):
    CONFIRMED = "confirmed"
    DISMISSED = "dismissed"


class Stage(StrEnum):
    FETCH = "fetch"  # only for a job that was given a URL
    SCREEN = "screen"
    LOCALIZE = "localize"


MODEL_STAGES = (Stage.SCREEN, Stage.LOCALIZE)
"""The stages that run a model. Each has a Celery queue."""


class Region(BaseModel):
    box: tuple[int, int, int, int] = Field(description="x, y, width, height in the upright image")
    area: int = Field(description="in pixels")


class Clone(BaseModel):
    source: Region
    target: Region = Field(description="the pasted copy")
    score: FiniteFloat
    direction_confidence: FiniteFloat = Field(
        description="that `target` is the copy; 0.5 is chance"
    )
    rotation_degrees: FiniteFloat = Field(description="counter-clockwise, from source to target")
    scale: FiniteFloat
    mirrored: bool

    @property
    def is_direction_confident(self) -> bool:
        return self.direction_confidence >= MIN_DIRECTION_CONFIDENCE


class Repetition(BaseModel):
    """Visible, harmless repetition. It does not affect the verdict, the clones or the mask."""

    category: Literal["panel", "mirror_effect", "inset", "overlay", "pattern"]
    score: FiniteFloat
    regions: list[Region]


class Segment(BaseModel):
    start_ms: int
    end_ms: int = Field(description="its last millisecond")
    score: float
    frame: int = Field(description="the index of its highest-scoring frame")


class Models(BaseModel):
    """`name@digest` of each model that analyzed the file."""

    screen: str | None = None
    localizer: str | None = None


class Failure(BaseModel):
    code: str
    message: str


class Result(BaseModel):
    kind: Literal["image", "video"] | None = None
    width: int | None = None
    height: int | None = None
    duration_ms: int | None = None
    verdict: Verdict | None = Field(None, description="null until done, and when there is an error")
    score: FiniteFloat | None = None
    threshold: float | None = None
    screen_score: float | None = None
    localized: bool = Field(False, description="false if the screen cleared the file")
    frame: int | None = Field(None, description="the frame that `clones` belongs to")
    analysis_scale: float | None = Field(None, description="the finest searched; 1 is native")
    clones: list[Clone] = []
    repetitions: list[Repetition] = []
    segments: list[Segment] = []
    models: Models = Models()
    error: Failure | None = None


class Review(BaseModel):
    decision: Decision
    note: str | None
    reviewer: str
    created_at: datetime


class Webhook(BaseModel):
    id: UUID = Field(description="its `webhook-id` header")
    type: Literal["job.finished", "job.reviewed", "job.reopened"]
    state: Literal["pending", "delivered", "failed"]
    attempts: int
    last_error: str | None
    next_attempt_at: datetime | None


class Job(Result):
    id: UUID
    owner: str
    status: Status
    progress: float
    priority: Priority
    thorough: bool
    sample_fps: float | None
    url: str | None
    sha256: str | None = Field(description="null until a URL has been fetched")
    reference: str | None
    metadata: JsonValue
    recheck_of: UUID | None
    duplicate_of: UUID | None = Field(description="the owner's job whose result this one reuses")
    legal_hold: bool = Field(description="while true, erasure and retention are blocked")
    review: Review | None = Field(description="the latest")
    webhook_url: str | None
    webhooks: list[Webhook]
    media_deleted: bool = Field(description="true once the retention period has passed")
    created_at: datetime
    finished_at: datetime | None
    mask_url: str | None
    overlay_url: str | None


class Frame(BaseModel):
    index: int
    timestamp_ms: int | None
    width: int
    height: int
    verdict: Verdict
    score: float
    screen_score: float | None = Field(description="null if sampled next to a flagged frame")
    localized: bool
    damage: str | None = Field(description="why part of this frame could not be decoded")
    analysis_scale: float | None
    clones: list[Clone]
    repetitions: list[Repetition]
    mask_url: str | None
    overlay_url: str | None


class Page[T](BaseModel):
    items: list[T]
    next_cursor: str | None


class Refusal(BaseModel):
    """The error for a batch item that created no job."""

    status: int = Field(description="the HTTP status of the item as a single request")
    error: Failure


class Batch(BaseModel):
    items: list[Job | Refusal]
