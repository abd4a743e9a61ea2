"""The input and the unit of work of the queue: a submission, and a claim."""

import hashlib
import json
import time
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from pydantic import BaseModel, JsonValue

from clonespot.chunks import Chunk
from clonespot.results import Priority, Stage
from clonespot.store.scheduling import Lane


class Submission(BaseModel):
    """The content and options of a new job."""

    kind: str | None = None
    sha256: str | None = None
    url: str | None = None
    timestamps: list[int] | None = None
    reference: str | None = None
    metadata: JsonValue = None
    priority: Priority = Priority.NORMAL
    thorough: bool = False
    threshold: float | None = None
    sample_fps: float | None = None
    webhook_url: str | None = None
    recheck_of: UUID | None = None

    def compute_fingerprint(self) -> str:
        """Hash the non-default fields, so that adding an option keeps stored fingerprints valid."""
        fields = self.model_dump(mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True, eq=False)
class Claim:
    """A lease on one work row, with the options of its job."""

    work_id: int
    lease: UUID
    """The fencing token."""
    task_id: str
    job_id: UUID
    owner: str
    stage: Stage
    lane: Lane
    chunk: Chunk | None
    """None until the file has been opened."""
    is_whole_job: bool
    thorough: bool
    threshold: float
    sample_fps: float | None
    timestamps: list[int] | None
    url: str | None
    has_webhook: bool
    isolated: bool
    """A process died while running this work, so it must not share a batch."""
    may_be_repost: bool
    """If true, `reposts.resolve_repost` must run before the models do."""
    batch_slots: int
    claimed_at: float = field(default_factory=time.monotonic)

    @property
    def fencing_params(self) -> dict[str, Any]:
        return {"work_id": self.work_id, "lease": self.lease, "job_id": self.job_id}
