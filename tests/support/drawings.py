"""Authentic images with repeated content, drawn independently of the training data."""

import io

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

SENTENCE = "the rain in the hills fills the mills, and the mills fill the tills. "


def _draw_text(
    text,
    font_size,
    image_size=(800, 1000),
    background="white",
    color="black",
    font_name="DejaVu Serif",
):
    image = Image.new("RGB", image_size, background)
    font = ImageFont.truetype(font_manager.findfont(font_name), font_size)
    ImageDraw.Draw(image).multiline_text((30, 30), text, color, font, spacing=font_size // 2)
    return np.asarray(image)


def _draw_chart():
    figure, file = Figure((9, 6)), io.BytesIO()
    for axes in figure.subplots(2, 2).flat:
        axes.bar(range(8), [3, 5, 5, 2, 5, 3, 3, 4], hatch="/")
        axes.plot([1, 2] * 4, "ko-")
    figure.savefig(file, format="png")
    return np.asarray(Image.open(file).convert("RGB"))


def _draw_tiles():
    tile = Image.new("RGB", (90, 90), "#d9cbb0")
    draw = ImageDraw.Draw(tile)
    draw.regular_polygon((45, 45, 34), 8, fill="#27548a", outline="white", width=3)
    draw.rectangle((0, 0, 89, 89), outline="grey", width=2)
    return np.tile(tile, (7, 9, 1))


def _generate_noise(*shape):
    return np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)


REPETITIVE_IMAGES = {
    "text": lambda: _draw_text("\n".join((SENTENCE * 3)[7 * i :][:80] for i in range(18)) * 2, 18),
    "one symbol": lambda: _draw_text(("@" * 40 + "\n") * 34, 18),
    "card": lambda: _draw_text(
        "\n\n4444 4444 1111 1111\n11/11", 60, (860, 540), "#1d3f72", "white", "DejaVu Sans Mono"
    ),
    "icons": lambda: _draw_text("☎ ✉ ☎ ★ ☂\n" * 6, 84, color="#b03030", font_name="DejaVu Sans"),
    "chart": _draw_chart,
    "tiles": _draw_tiles,
    "flat color": lambda: np.full((600, 800, 3), (40, 120, 200), np.uint8),
    "gradient": lambda: np.asarray(Image.radial_gradient("L").resize((700, 700)).convert("RGB")),
    "1x1": lambda: _generate_noise(1, 1),
    "40x9000 strip": lambda: _generate_noise(9000, 40),
    "40x9000 strip of text": lambda: _draw_text("7\n" * 400, 14, (40, 9000)),
    "32000x20 strip": lambda: _generate_noise(20, 32_000),
}
