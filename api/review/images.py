"""Thumbnails, and the viewer's tiles and regions. A browser never stores any of them."""

from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Path, Request, Response

from clonespot.api.errors import Problem
from clonespot.api.review.regions import LabeledRegion, list_regions
from clonespot.api.stored_frame import FrameIndex, StoredFrame
from clonespot.media import masks
from clonespot.media.viewing import alignment
from clonespot.media.viewing.encoding import encode_at_reduction

router = APIRouter(prefix="/jobs/{job_id}/frames/{index}")

TILE_SIZE = 512
THUMBNAIL_PIXELS = 160_000
_NO_STORE = {"Cache-Control": "no-store"}

TileCoordinate = Annotated[int, Path(ge=0, le=2**16)]


@router.get("/thumbnail.jpg")
async def get_thumbnail(request: Request, job_id: UUID, index: FrameIndex) -> Response:
    stored = await StoredFrame.load(request, job_id, index)
    pyramid = stored.pyramid

    def render_thumbnail() -> bytes:
        return stored.get_or_compute(
            "thumbnail", lambda: masks.encode_jpeg(pyramid.read_scaled(THUMBNAIL_PIXELS))
        )

    return Response(await stored.render(render_thumbnail), 200, _NO_STORE, "image/jpeg")


@router.get("/regions")
async def get_regions(
    request: Request, response: Response, job_id: UUID, index: FrameIndex
) -> list[LabeledRegion]:
    stored = await StoredFrame.load(request, job_id, index)
    response.headers.update(_NO_STORE)
    return await stored.render(lambda: list_regions(stored))


@router.get("/tiles/{layer}/{reduction}/{column}/{row}")
async def get_tile(
    request: Request,
    job_id: UUID,
    index: FrameIndex,
    layer: Annotated[str, Path(pattern=r"^(image|(source|difference)-[0-9]{1,4})$")],
    reduction: Annotated[int, Path(ge=1, le=512)],
    column: TileCoordinate,
    row: TileCoordinate,
) -> Response:
    """`source-N` is the frame warped to put clone N's source on its target."""
    stored = await StoredFrame.load(request, job_id, index)
    pyramid = stored.pyramid
    x, y, (width, height) = column * TILE_SIZE, row * TILE_SIZE, pyramid.get_level_size(reduction)
    if reduction.bit_count() != 1 or x >= width or y >= height:
        raise Problem(404, "not_found", f"there is no tile {column}, {row} at 1/{reduction}")
    box = x, y, min(TILE_SIZE, width - x), min(TILE_SIZE, height - y)

    def render_tile() -> tuple[bytes, str]:
        name, _, clone_index = layer.partition("-")
        if name == "image":
            return encode_at_reduction(pyramid.read_box(box, reduction), reduction)
        read_layer = alignment.read_warped if name == "source" else alignment.read_difference
        pixels = read_layer(pyramid, stored.align_clone(int(clone_index)), box, reduction)
        return encode_at_reduction(pixels, reduction)

    content, media_type = await stored.render(render_tile)
    return Response(content, 200, _NO_STORE, media_type)
