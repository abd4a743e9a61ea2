from pathlib import Path

import pytest

from clonespot.training.data.photos import Photo
from clonespot.training.synthesis.compositing import scale_sample
from clonespot.training.synthesis.ground_truth import SyntheticSample


@pytest.fixture(scope="session")
def photo():
    return Photo(Path(__file__).parents[2] / "samples" / "authentic.jpg")


@pytest.fixture(scope="session")
def authentic(photo):
    """A sample that is 400 px wide. It is read-only, so a generator that modifies it fails."""
    sample = SyntheticSample.from_pixels(photo.read_pixels())
    sample = scale_sample(sample, 400 / sample.size[0])
    for plane in (sample.pixels, sample.layer, sample.offset, sample.instance, sample.category):
        plane.flags.writeable = False
    return sample
