import numpy as np
import pytest
import torch

from clonespot.models.ops.batching import MAX_BATCH_PIXELS, map_by_size

GPU = torch.device("cuda")


def count_bucket(bucket):
    return [len(bucket)] * len(bucket)


@pytest.mark.parametrize("seed", range(3))
def test_buckets_respect_the_pixel_limit_and_results_keep_their_order(seed):
    shapes = np.random.default_rng(seed).integers(16, 2000, (100, 2))
    padded_pixel_counts = []

    def record_bucket(indices):
        padded_pixel_counts.append(len(indices) * shapes[indices].max(0).prod())
        return indices

    assert map_by_size(record_bucket, range(100), shapes.tolist(), GPU) == list(range(100))
    assert max(padded_pixel_counts) <= MAX_BATCH_PIXELS
    assert len(padded_pixel_counts) < len(shapes) / 2


def test_wide_and_tall_images_are_not_padded_together():
    assert map_by_size(count_bucket, "ab", [(20, 9000), (9000, 20)], GPU) == [1, 1]


def test_only_a_gpu_gets_batches():
    shapes = [(64, 64)] * 3

    assert map_by_size(count_bucket, "abc", shapes, GPU) == [3] * 3
    assert map_by_size(count_bucket, "abc", shapes, torch.device("cpu")) == [1] * 3
