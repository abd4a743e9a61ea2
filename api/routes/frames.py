"""A job's frames, with their masks and rendered images. A still image is frame 0."""

from enum import StrEnum
from functools import partial
from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Query, Request, Response
from PIL import Image

from clonespot.api.dependencies import get_services, get_visible_job
from clonespot.api.errors import describe_errors
from clonespot.api.schemas import FRAME_CURSOR, PageQuery, decode_cursor, encode_cursor
from clonespot.api.stored_frame import FrameIndex, StoredFrame
from clonespot.media import masks
from clonespot.results import Frame, Page
from clonespot.store import frames

router = APIRouter(prefix="/jobs/{job_id}/frames", responses=describe_errors(404))


class Picture(StrEnum):
    MASK = "mask.png"
    SOURCE = "source.png"
    TARGET = "target.png"
    OVERLAY = "overlay.jpg"
    IMAGE = "image.jpg"
    LOSSLESS = "image.png"


_PLANE_LABELS = {Picture.SOURCE: masks.SOURCE, Picture.TARGET: masks.TARGET}


@router.get("")
async def list_frames(
    request: Request, job_id: UUID, query: Annotated[PageQuery, Query()]
) -> Page[Frame]:
    """The result of each analyzed frame."""
    await get_visible_job(request, job_id)
    first_index = decode_cursor(query.cursor, FRAME_CURSOR) if query.cursor else 0
    database = get_services(request).database
    items = await database.run(frames.list_frames, job_id, first_index, query.limit + 1)
    next_index = items.pop().index if len(items) > query.limit else None
    return Page(items=items, next_cursor=encode_cursor(next_index))


@router.get(
    "/{index}/{picture}",
    response_class=Response,
    responses=describe_errors(410) | {200: {"content": {"image/png": {}, "image/jpeg": {}}}},
)
async def get_picture(
    request: Request, job_id: UUID, index: FrameIndex, picture: Picture
) -> Response:
    """In `mask.png` red is the pasted copy and green its source. A clean frame's is black."""
    stored = await StoredFrame.load(request, job_id, index)
    if picture is Picture.MASK and stored.mask:
        content = stored.mask
    else:
        content = await stored.render(partial(_render_image, picture, stored))
    return Response(
        content,
        media_type="image/png" if picture.endswith(".png") else "image/jpeg",
        headers={"Cache-Control": "private, max-age=3600"},
    )


def _render_image(picture: Picture, stored: StoredFrame) -> bytes:
    if picture is Picture.MASK or picture in _PLANE_LABELS:
        mask = stored.mask or masks.MaskCanvas(stored.size).encode_png()
        label = _PLANE_LABELS.get(picture)
        return masks.encode_plane_png(mask, label) if label else mask
    pixels = stored.pyramid.read_scaled(masks.MAX_OVERLAY_PIXELS)
    if picture is Picture.LOSSLESS:
        return masks.encode_image(Image.fromarray(pixels), "PNG", compress_level=1)
    if picture is Picture.OVERLAY and stored.mask:
        pixels = masks.draw_overlay(pixels, stored.mask, stored.frame.clones)
    return masks.encode_jpeg(pixels)
