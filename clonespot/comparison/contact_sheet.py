"""Draw contact sheets of the files whose verdict changed."""

import math
import re
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from clonespot.comparison.replay import Replayer, ReplayResult
from clonespot.media.errors import MediaError
from clonespot.media.masks import draw_overlay
from clonespot.media.sources import read_frame
from clonespot.media.timeline import FramePosition
from clonespot.store import frames

COLUMN_COUNT, CELLS_PER_SHEET = 4, 24
THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT = 480, 360
CAPTION_HEIGHT, FONT_SIZE, MARGIN = 48, 16, 12
CELL_WIDTH, CELL_HEIGHT = THUMBNAIL_WIDTH + MARGIN, CAPTION_HEIGHT + THUMBNAIL_HEIGHT + MARGIN
_SHEET_NAME_PATTERN = re.compile(r"changed-\d+\.jpg")


def write_contact_sheets(
    replayer: Replayer, changes: Sequence[ReplayResult], output_directory: Path
) -> list[Path]:
    """Write `changed-N.jpg` files in place of those of an earlier run, and return their paths."""
    for path in output_directory.iterdir():
        if _SHEET_NAME_PATTERN.fullmatch(path.name):
            path.unlink()
    paths = []
    for number, results in enumerate(batched(changes, CELLS_PER_SHEET, strict=False), 1):
        paths.append(output_directory / f"changed-{number}.jpg")
        _draw_sheet(replayer, results).save(paths[-1], quality=90)
    return paths


def _draw_sheet(replayer: Replayer, results: Sequence[ReplayResult]) -> Image.Image:
    width = MARGIN + CELL_WIDTH * min(COLUMN_COUNT, len(results))
    height = MARGIN + CELL_HEIGHT * math.ceil(len(results) / COLUMN_COUNT)
    sheet = Image.new("RGB", (width, height), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(FONT_SIZE)
    for index, result in enumerate(results):
        row, column = divmod(index, COLUMN_COUNT)
        left, top = MARGIN + column * CELL_WIDTH, MARGIN + row * CELL_HEIGHT
        scores = f"score {result.job.score:.2f} to {result.score:.2f}"
        draw.text((left, top), f"{result.outcome.label}: {scores}\n{result.job.id}", "black", font)
        if thumbnail := _draw_thumbnail(replayer, result):
            sheet.paste(thumbnail, (left, top + CAPTION_HEIGHT))
        else:
            draw.text((left, top + CAPTION_HEIGHT), "(the media was deleted)", "gray", font)
    return sheet


def _draw_thumbnail(replayer: Replayer, result: ReplayResult) -> Image.Image | None:
    """Draw the frame and the regions of whichever side flags the file. None if it is gone."""
    if flagged := result.new_flag_frame:
        position = FramePosition(flagged.index, flagged.timestamp_ms)
        mask_png, clones = flagged.mask, flagged.clones
    else:
        with replayer.engine.connect() as db:
            if not (stored := frames.get_frame(db, result.job.id, result.job.frame)):
                return None
        frame, mask_png = stored
        position, clones = FramePosition(frame.index, frame.timestamp_ms), frame.clones
    assert mask_png
    try:
        with replayer.open_media(result.job) as source:
            pixels = read_frame(source, position, THUMBNAIL_WIDTH * THUMBNAIL_HEIGHT)
    except MediaError:
        return None
    thumbnail = Image.fromarray(draw_overlay(pixels, mask_png, clones))
    thumbnail.thumbnail((THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT))
    return thumbnail
