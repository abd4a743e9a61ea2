import numpy as np
import pytest
from PIL import Image

from clonespot.training.data.photos import Photo
from clonespot.training.synthesis.samples import generate_sample


def generate_seeded_sample(photo, seed, paste_count):
    return generate_sample([photo], paste_count, np.random.default_rng(seed))


def test_generate_sample_is_deterministic(photo):
    first, repeated, other = (generate_seeded_sample(photo, seed, 2) for seed in (1, 1, 2))

    assert np.array_equal(first.pixels, repeated.pixels)
    assert not np.array_equal(first.pixels, other.pixels)


def test_authentic_and_forged_samples_get_the_same_processing(photo):
    forged_count = 0
    for seed in range(40):
        authentic, forged = (generate_seeded_sample(photo, seed, count) for count in (0, 1))
        forged_count += forged.layer.any()

        assert not np.any(authentic.compute_masks())
        assert authentic.size == forged.size
        assert set(authentic.kind.split("+")) <= set(forged.kind.split("+"))
    assert forged_count > 25


@pytest.mark.parametrize("size", [(1, 1), (900, 5), (40, 700)])
def test_generate_sample_accepts_a_degenerate_photo(tmp_path, size):
    Image.new("RGB", size, "white").save(tmp_path / "photo.png")
    for seed in range(20):
        sample = generate_seeded_sample(Photo(tmp_path / "photo.png"), seed, 2)

        planes = sample.layer, sample.offset, sample.instance, sample.category
        assert {plane.shape for plane in planes} == {sample.pixels.shape[:2]}
        assert np.isfinite(sample.offset).all()
