"""Per-frame results: the frame rows with their masks, and their clones."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter
from pydantic_core import to_json
from sqlalchemy import Connection, Row, select, tuple_

from clonespot.chunks import FrameResult
from clonespot.results import Clone, Frame, Region, Verdict
from clonespot.store.statements import BoundStatement, build_insert
from clonespot.store.tables import clones, frames

type FrameKey = tuple[UUID, int]
"""A job's id and a frame's index."""

_FRAME_INDEX = frames.c["index"]
_SELECT_WITHOUT_MASKS = select(*(c for c in frames.c if c.name != "mask")).order_by(_FRAME_INDEX)
_FRAME_RESULTS = TypeAdapter(list[FrameResult])
_INSERT_FRAME = build_insert("frames", frames.c.keys())
_INSERT_CLONE = build_insert("clones", clones.c.keys())


def bind_inserts(job_id: UUID, results: Sequence[FrameResult]) -> list[BoundStatement]:
    inserts = []
    for frame in results:
        repetitions = to_json(frame.repetitions).decode()
        columns = {"job_id": job_id, "verdict": frame.verdict, "repetitions": repetitions}
        inserts.append(_INSERT_FRAME.bind(vars(frame) | columns))
        for index, clone in enumerate(frame.clones):
            key = {"job_id": job_id, "frame": frame.index, "index": index}
            inserts.append(_INSERT_CLONE.bind(key | _to_clone_columns(clone)))
    return inserts


def load_frame_results(db: Connection, job_id: UUID) -> list[FrameResult]:
    """Return all of a job's frames in index order, without masks."""
    rows = db.execute(_SELECT_WITHOUT_MASKS.where(frames.c.job_id == job_id)).all()
    return _FRAME_RESULTS.validate_python(
        [columns | {"mask": None} for columns in _attach_clones(db, rows)]
    )


def delete_frames(db: Connection, job_id: UUID) -> None:
    db.execute(frames.delete().where(frames.c.job_id == job_id))


def list_frames(db: Connection, job_id: UUID, first_index: int, limit: int) -> list[Frame]:
    query = _SELECT_WITHOUT_MASKS.where(frames.c.job_id == job_id, first_index <= _FRAME_INDEX)
    return list(map(_to_frame, _attach_clones(db, db.execute(query.limit(limit)).all())))


def get_frame(db: Connection, job_id: UUID, index: int) -> tuple[Frame, bytes | None] | None:
    """Return a frame and its mask as a PNG. The mask of a clean frame is None."""
    query = select(frames).where(frames.c.job_id == job_id, frames.c["index"] == index)
    row = db.execute(query).first()
    return (_to_frame(_attach_clones(db, [row])[0]), row.mask) if row else None


def load_clones(db: Connection, keys: Sequence[FrameKey]) -> dict[FrameKey, list[Clone]]:
    """Return the clones by frame. A missing key maps to an empty list."""
    clones_by_frame = defaultdict(list)
    if keys:
        query = select(clones).where(tuple_(clones.c.job_id, clones.c.frame).in_(keys))
        for row in db.execute(query.order_by(clones.c["index"])):
            clones_by_frame[row.job_id, row.frame].append(_to_clone(row))
    return clones_by_frame


def build_image_urls(job_id: UUID, index: int | None, verdict: str | None) -> dict[str, Any]:
    if verdict != Verdict.FORGED:
        return {"mask_url": None, "overlay_url": None}
    prefix = f"/v1/jobs/{job_id}/frames/{index}"
    return {"mask_url": f"{prefix}/mask.png", "overlay_url": f"{prefix}/overlay.jpg"}


def _attach_clones(db: Connection, rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Return each frame row's columns, plus its `clones`."""
    rows_by_key = {(row.job_id, row._mapping["index"]): row for row in rows}
    forged_keys = [key for key, row in rows_by_key.items() if row.verdict == Verdict.FORGED]
    clones_by_frame = load_clones(db, forged_keys)
    return [row._asdict() | {"clones": clones_by_frame[key]} for key, row in rows_by_key.items()]


def _to_frame(columns: dict[str, Any]) -> Frame:
    urls = build_image_urls(columns["job_id"], columns["index"], columns["verdict"])
    return Frame(**columns, **urls)


def _to_clone(row: Row) -> Clone:
    return Clone(
        **row._asdict(),
        source=Region(box=row.source_box, area=row.source_area),
        target=Region(box=row.target_box, area=row.target_area),
    )


def _to_clone_columns(clone: Clone) -> dict[str, Any]:
    return clone.model_dump(exclude={"source", "target"}) | {
        "source_box": list(clone.source.box),
        "source_area": clone.source.area,
        "target_box": list(clone.target.box),
        "target_area": clone.target.area,
    }
