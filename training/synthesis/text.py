"""Random text in varied fonts. Only the fonts that ship with Pillow and OpenCV are used."""

import string
from functools import lru_cache

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from clonespot.training.synthesis.augmentation import choose_option
from clonespot.training.synthesis.compositing import (
    BLACK,
    WHITE,
    Color,
    mark_category,
    paint_mask,
    sample_color,
)
from clonespot.training.synthesis.ground_truth import Box, SyntheticSample

_OPENCV_FACES = (
    cv2.FONT_HERSHEY_SIMPLEX,
    cv2.FONT_HERSHEY_DUPLEX,
    cv2.FONT_HERSHEY_COMPLEX,
    cv2.FONT_HERSHEY_TRIPLEX,
    cv2.FONT_HERSHEY_SCRIPT_SIMPLEX,
)
_LETTERS = "eeeeetttaaaoooiiinnnsssrrhhllddcumfpgwybvk"
_load_pillow_font = lru_cache(ImageFont.load_default)


class Font:
    """A random typeface, weight, slant and stretch, at `size` pixels."""

    def __init__(self, size: float, rng: Generator, *, bold: bool = False) -> None:
        self.size = max(7, round(size))
        self.height = round(1.3 * self.size)
        self._face = None if rng.random() < 0.45 else choose_option(rng, _OPENCV_FACES)
        is_bold = bold or rng.random() < 0.2
        self._weight = round(self.size * rng.uniform(0.02, 0.09)) if is_bold else 0
        self._slant = rng.uniform(0.1, 0.3) if rng.random() < 0.15 else 0
        self._stretch = rng.uniform(0.65, 1.3) if rng.random() < 0.4 else 1
        self._word_masks: dict[str, np.ndarray] = {}

    def render_line(self, words: list[str]) -> np.ndarray:
        """Return the uint8 coverage of `words`, with `height` rows."""
        for word in words:
            if word not in self._word_masks:
                self._word_masks[word] = self._render_word(word)
        return np.hstack([self._word_masks[word] for word in words])

    def _render_word(self, word: str) -> np.ndarray:
        mask = np.zeros((self.height, 2 * self.size * (len(word) + 1)), np.uint8)
        if self._face is None:
            image = Image.fromarray(mask)
            ImageDraw.Draw(image).text((2, 0), word, 255, _load_pillow_font(self.size))
            mask = np.asarray(image)
        else:
            scale, thickness = self.size / 31, 1 + self.size // 24
            cv2.putText(
                mask, word, (2, self.size), self._face, scale, (255,), thickness, cv2.LINE_AA
            )
        if self._weight:
            mask = np.asarray(cv2.dilate(mask, np.ones((self._weight + 1,) * 2)))
        if self._slant or self._stretch != 1:
            shear = np.array([[self._stretch, -self._slant, self._slant * self.size], [0, 1, 0]])
            mask = np.asarray(cv2.warpAffine(mask, shear, mask.shape[::-1]))
        left, _, width, _ = cv2.boundingRect(mask)
        return mask[:, : left + width + self.size // 4]


def generate_words(word_count: int, rng: Generator, *, uppercase: bool = False) -> list[str]:
    """Return pseudo-words with English letter frequencies, and a few numbers."""
    words = []
    for length in rng.integers(2, 9, word_count):
        alphabet = _LETTERS if rng.random() < 0.9 else string.digits
        word = "".join(alphabet[index] for index in rng.integers(len(alphabet), size=length))
        words.append(word.upper() if uppercase else word.title() if rng.random() < 0.25 else word)
    return words


def draw_text(
    canvas: SyntheticSample,
    mask: np.ndarray,
    left: int,
    top: int,
    color: Color,
    outline_width: int = 0,
) -> None:
    """Paint the text `mask` in place, and mark its bounding box as an overlay."""
    if outline_width:
        outline = dilate_mask(np.pad(mask, outline_width), outline_width)
        outline_color = BLACK if sum(color) > 300 else WHITE
        paint_mask(canvas, outline, left - outline_width, top - outline_width, outline_color)
    paint_mask(canvas, mask, left, top, color)
    mark_category(canvas, (left - 4, top - 4, mask.shape[1] + 8, mask.shape[0] + 8), "overlay")


class CaptionStyle:
    """A font, color and alignment that several captions share."""

    def __init__(self, size: float, rng: Generator, color: Color | None = None) -> None:
        """Without `color`, the captions are outlined so that they are legible over a photo."""
        self.font = Font(size, rng, bold=color is None and rng.random() < 0.8)
        self._color = color or (WHITE if rng.random() < 0.75 else sample_color(rng))
        self._outline_width = 0 if color else round(size * rng.uniform(0, 0.12))
        self._alignment = choose_option(rng, (0.5, 0.5, 0.03))
        self._vocabulary = generate_words(
            int(rng.integers(3, 12)), rng, uppercase=rng.random() < 0.6
        )

    def draw(self, canvas: SyntheticSample, box: Box, rng: Generator) -> None:
        """Fill `box` with as many lines as fit, and at least one."""
        left, top, width, height = box
        for row in range(max(1, height // self.font.height)):
            word_count = int(rng.integers(1, 2 + width // (3 * self.font.size)))
            words = [choose_option(rng, self._vocabulary) for _ in range(word_count)]
            mask = self.font.render_line(words)[:, :width]
            indent = int(self._alignment * (width - mask.shape[1]))
            line_top = top + row * self.font.height
            draw_text(canvas, mask, left + indent, line_top, self._color, self._outline_width)


def dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2))
