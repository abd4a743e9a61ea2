"""A frame that the caller may see, with on-demand access to its pixels and geometry."""

from collections.abc import Callable
from functools import partial
from typing import Annotated
from uuid import UUID

from fastapi import Path, Request
from sqlalchemy import Connection, Row

from clonespot.api.dependencies import get_api_key, get_services
from clonespot.api.errors import Problem, job_not_found_error, media_deleted_error
from clonespot.api.schemas import MAX_INDEX
from clonespot.media.timeline import FramePosition
from clonespot.media.viewing import alignment, outlines
from clonespot.media.viewing.pyramid import FramePyramid
from clonespot.results import Frame
from clonespot.store import frames, jobs

FrameIndex = Annotated[int, Path(ge=0, le=MAX_INDEX)]


class StoredFrame:
    """Its synchronous methods block, so call them only inside `render`."""

    def __init__(self, request: Request, job: Row, frame: Frame, mask: bytes | None) -> None:
        self.frame, self.mask = frame, mask
        self.size = frame.width, frame.height
        self._request, self._job = request, job
        self._services = get_services(request)
        self._cache = self._services.renderer.cache
        self._cache_key = job.id, frame.index

    @classmethod
    async def load(cls, request: Request, job_id: UUID, index: int) -> StoredFrame:
        """Authorize against the database on every request, so that no cache outlives an erasure."""

        def query_frame(db: Connection) -> StoredFrame:
            if (job := jobs.get_job_row(db, job_id, get_api_key(request).scope)) is None:
                raise job_not_found_error(job_id)
            if (frame_and_mask := frames.get_frame(db, job_id, index)) is None:
                raise Problem(404, "not_found", f"the job is {job.status} and has no frame {index}")
            return cls(request, job, *frame_and_mask)

        return await get_services(request).database.run(query_frame)

    async def render[T](self, function: Callable[[], T]) -> T:
        return await self._services.renderer.run(self._request, self.size, function)

    @property
    def pyramid(self) -> FramePyramid:
        if self._job.media == "deleted":
            raise media_deleted_error()
        return FramePyramid(
            open_part=partial(self._services.storage.open, self._job.id),
            timestamps_ms=self._job.timestamps,
            position=FramePosition(self.frame.index, self.frame.timestamp_ms),
            size=self.size,
            cache=self._cache,
            cache_key=self._cache_key,
        )

    def get_or_compute[T](self, name: str, compute: Callable[[], T]) -> T:
        """Cache a small value that is derived from this frame."""
        return self._cache.get_or_compute((self._cache_key, name), compute)

    def trace_clones(self) -> list[tuple[outlines.Outline, outlines.Outline]]:
        if not self.mask:
            return []
        trace = partial(outlines.trace_clones, self.mask, self.frame.clones)
        return self.get_or_compute("outlines", trace)

    def align_clone(self, clone_index: int) -> alignment.Transform:
        """Return the transform from the clone's target to its source."""
        if clone_index >= len(self.frame.clones):
            raise Problem(404, "not_found", f"the frame has no clone {clone_index}")
        clone, pyramid = self.frame.clones[clone_index], self.pyramid
        return self.get_or_compute(
            f"transform {clone_index}",
            lambda: alignment.align_clone(pyramid, clone, *self.trace_clones()[clone_index]),
        )
