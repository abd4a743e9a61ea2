"""What surrounds a photo does not change its verdict."""

import cv2
import numpy as np
import pytest

from clonespot.training.synthesis.augmentation import compress_image
from tests.support.forging import compute_pixel_f1, paste_disc


def write_text(canvas, rng):
    for baseline in range(20, len(canvas), int(rng.integers(22, 40))):
        cv2.putText(
            canvas, "share this now " * 9, (4, baseline), 0, 0.7, (20, 20, 20), 1, cv2.LINE_AA
        )
    return canvas


def embed_in_canvas(pixels, margins, rng, has_text=False):
    """Return `pixels` within `margins` (top, bottom, left, right), and its top left corner."""
    top, bottom, left, right = (int(margin * rng.uniform(0.5, 1)) for margin in margins)
    height, width = pixels.shape[:2]
    canvas = np.full((top + height + bottom, left + width + right, 3), rng.integers(200, 256), "B")
    if has_text:
        write_text(canvas, rng)
    canvas[top : top + height, left : left + width] = pixels
    return canvas, (top, left)


CONTEXTS = {
    "padding": lambda pixels, rng: embed_in_canvas(pixels, (300, 300, 200, 200), rng),
    "frame": lambda pixels, rng: embed_in_canvas(pixels, (20, 20, 20, 20), rng),
    "caption": lambda pixels, rng: embed_in_canvas(pixels, (0, 120, 0, 0), rng, has_text=True),
    "page": lambda pixels, rng: embed_in_canvas(pixels, (500, 900, 150, 150), rng, has_text=True),
    "long page": lambda pixels, rng: embed_in_canvas(
        pixels, (9000, 9000, 0, 0), rng, has_text=True
    ),
    "stacked": lambda pixels, rng: (np.vstack([pixels, pixels]), (0, 0)),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("context", CONTEXTS)
def test_context_keeps_the_verdict(detect_clones, photo, context, seed):
    original = photo[150:500, 60:660]
    rng = np.random.default_rng(seed)
    target = int(rng.integers(350, 540)), int(rng.integers(80, 280))
    forged, source_mask, target_mask = paste_disc(
        original, (110, 120), target, radius=int(rng.integers(25, 45)), rotation=30 * seed
    )

    for pixels, is_forged in ((original, False), (forged, True)):
        page, (top, left) = CONTEXTS[context](pixels, np.random.default_rng(seed))
        findings = detect_clones(compress_image(page, 90))

        assert bool(findings) == is_forged
    predicted = np.any([finding.source | finding.target for finding in findings], 0)
    predicted = predicted[top : top + len(original), left : left + original.shape[1]]
    assert compute_pixel_f1(predicted, source_mask | target_mask) > 0.7
