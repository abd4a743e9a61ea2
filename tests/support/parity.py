"""Compare batched results on any device with those of single images on a CPU."""

from itertools import cycle

import cv2
import numpy as np

from clonespot.models import loading, registry
from clonespot.models.stages import Finding, Suspect
from tests.support.forging import compute_pixel_f1, paste_disc

TRANSFORMS = [{}, {"rotation": 40}, {"scale": 0.8}, {"mirror": True}, {"scale": 1.3}]
SIZES = [(512, 512), (500, 424), (480, 440), (701, 467)]


def make_forgeries(photos):
    return [
        paste_disc(cv2.resize(photo, size), (150, 170), (370, 340), **transform)[0]
        for photo, transform, size in zip(photos, cycle(TRANSFORMS), cycle(SIZES))
    ]


def predict_masks(images, device, batch_size):
    """Return the source and target masks `(2, H, W)` of each image."""
    screen = loading.load_screen(registry.DEFAULT_SCREEN, device)
    localizer = loading.load_localizer(registry.DEFAULT_LOCALIZER, device)
    masks = [np.zeros((2, *pixels.shape[:2]), bool) for pixels in images]
    for start in range(0, len(images), batch_size):
        screenings = screen.screen_all(images[start : start + batch_size])
        suspects = {
            index: Suspect(images[index], 0.5, screening.leads)
            for index, screening in enumerate(screenings, start)
            if screening.suspect
        }
        results = localizer.localize_all([*suspects.values()])
        for index, (_, findings) in zip(suspects, results, strict=True):
            for finding in findings:
                if isinstance(finding, Finding):
                    masks[index] |= [finding.source, finding.target]
    return masks


def compare_with_cpu(images, device, batch_size):
    """Return the number of differing verdicts, and the pixel F1 of each pair of detections."""
    actual, expected = predict_masks(images, device, batch_size), predict_masks(images, "cpu", 1)
    pairs = list(zip(actual, expected, strict=True))
    mismatch_count = sum(a.any() != b.any() for a, b in pairs)
    f1_scores = [compute_pixel_f1(a.any(0), b.any(0)) for a, b in pairs if a.any() and b.any()]
    return mismatch_count, f1_scores
