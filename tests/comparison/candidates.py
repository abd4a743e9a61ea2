"""A fake candidate model whose score is chosen by each test image."""

import numpy as np

from clonespot.models.stages import Finding, Screening
from tests.support import images

SCORE_PIXEL = 0, 1  # its green value is the candidate's score, in percent


def make_pixels(*, forged, candidate_percent, seed):
    """`forged` is the verdict of the service's fake models."""
    pixels = (images.make_forged_pixels if forged else images.make_authentic_pixels)(seed)
    pixels[SCORE_PIXEL] = candidate_percent
    return pixels


class CandidateModel:
    """Implements both stages. A score above 100 percent raises an exception."""

    label, max_pixels = "candidate@0", 1_000_000

    def __init__(self, device):
        pass

    def screen(self, pixels):
        return Screening(1.0, suspect=True)

    def localize(self, pixels, threshold, leads=""):
        score = int(pixels[SCORE_PIXEL][1]) / 100
        if score > 1:
            raise RuntimeError("the candidate failed")
        target, source, _ = np.moveaxis(images.make_true_mask() > 0, 2, 0)
        finding = Finding(source, target, score, 0.9, 0.0, 1.0, False)
        return score, [finding] if score >= threshold else []
