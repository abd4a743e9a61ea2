"""Recall on small clones, and the cost of repetitive content, through both stages.

usage: python -m benchmarks.detector PHOTOS LARGE [TRIALS]

PHOTOS is a directory of everyday photos, and LARGE one of camera photos of 10 megapixels or more.
All must be authentic and absent from the training data.
"""

import io
import sys
import time
from collections import Counter

import cv2
import numpy as np
from PIL import Image

from benchmarks.common import list_files
from clonespot.media.decode import read_pixels
from clonespot.media.pillow_config import configure_pillow
from clonespot.models.process import configure_process
from clonespot.pipeline.pipeline import AnalysisOptions, Pipeline
from clonespot.settings import load_settings
from tests.support.drawings import REPETITIVE_IMAGES
from tests.support.forging import compute_pixel_f1, paste_disc
from tests.support.images import encode_image

MEGAPIXEL_SIZE = (1224, 816)
ENCODINGS = {"lossless": ("TIFF", {}), "JPEG 90": ("JPEG", {"quality": 90})}
SETTINGS = load_settings().model_copy(update={"threads": 1})


def analyze_pixels(pipeline, pixels, encoding="JPEG 90"):
    """Return the analysis of the encoded image, and its CPU time in milliseconds."""
    image_format, options = ENCODINGS[encoding]
    file = io.BytesIO(encode_image(pixels, image_format, **options))
    start = time.process_time()
    analysis = pipeline.analyze_file(file, AnalysisOptions(SETTINGS.threshold))
    return analysis, (time.process_time() - start) * 1000


def crop_to_megapixel(photo, rng):
    """Return a random crop of 50% to 100% of the photo's height, downscaled."""
    factor = rng.uniform(0.5, 1) * min(np.divide(photo.shape[1::-1], MEGAPIXEL_SIZE))
    width, height = (int(size * factor) for size in MEGAPIXEL_SIZE)
    top, left = rng.integers(np.subtract(photo.shape[:2], (height, width)) + 1)
    crop = photo[top : top + height, left : left + width]
    return cv2.resize(crop, MEGAPIXEL_SIZE, interpolation=cv2.INTER_AREA)


def paste_random_disc(pixels, diameter, rng):
    """Copy a disc between two uniformly random positions, smooth regions included."""
    while True:
        centers = rng.integers(diameter, np.subtract(pixels.shape[1::-1], diameter), (2, 2))
        if np.linalg.norm(centers[0] - centers[1]) > diameter:
            forged, source, target = paste_disc(
                pixels, *map(tuple, centers.tolist()), radius=diameter // 2
            )
            return forged, source | target


def is_detected(pipeline, forged, true_mask, encoding):
    if not (mask_png := analyze_pixels(pipeline, forged, encoding)[0].mask_png):
        return False
    mask = np.asarray(Image.open(io.BytesIO(mask_png)).convert("RGB")).any(2)
    return compute_pixel_f1(mask, true_mask) > 0.5


def report_small_clones(pipeline, photos, large_photos, trial_count):
    cases = [(200, "a large photo", large_photos), (64, "1 megapixel", large_photos)]
    cases += [(diameter, "an everyday photo", photos) for diameter in (40, 30, 20)]
    for diameter, name, images in cases:
        detections = Counter()
        for trial in range(trial_count):
            rng, image = np.random.default_rng([diameter, trial]), images[trial % len(images)]
            image = crop_to_megapixel(image, rng) if name == "1 megapixel" else image
            forged, true_mask = paste_random_disc(image, diameter, rng)
            detections.update(e for e in ENCODINGS if is_detected(pipeline, forged, true_mask, e))
        counts = "; ".join(f"{e}, {detections[e]} of {trial_count}" for e in ENCODINGS)
        print(f"{diameter} px in {name}: {counts}", flush=True)


def report_repetition_cost(pipeline, large_photos):
    rng = np.random.default_rng(0)
    images = {name: draw_image() for name, draw_image in REPETITIVE_IMAGES.items()}
    for index, photo in enumerate(large_photos):
        images[f"photo {index}"] = photo
        images[f"photo {index} at 1 MP"] = crop_to_megapixel(photo, rng)
    for name, pixels in images.items():
        runs = [analyze_pixels(pipeline, pixels) for _ in range(3)]
        analysis, cpu_ms = min(runs, key=lambda run: run[1])
        stages = "both stages" if analysis.result.localized else "the screen"
        print(f"{name:24} {analysis.result.verdict} by {stages:12} {cpu_ms:5.0f} CPU-ms")


def main(photo_directory, large_photo_directory, trial_count=40):
    configure_pillow()
    configure_process(SETTINGS.threads)
    pipeline = Pipeline.load(SETTINGS)
    photos, large_photos = (
        [read_pixels(path, 10**9) for path in list_files(directory)]
        for directory in (photo_directory, large_photo_directory)
    )
    photos = [photo for photo in photos if min(photo.shape[:2]) > 200]
    report_small_clones(pipeline, photos, large_photos, int(trial_count))
    report_repetition_cost(pipeline, large_photos)


if __name__ == "__main__":
    main(*sys.argv[1:])
