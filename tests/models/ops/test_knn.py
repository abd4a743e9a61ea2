import pytest
import torch

from clonespot.models.ops.knn import find_nearest_neighbors

CLASS_COUNT = 3


def generate_inputs(class_sizes):
    """Return unit vectors, their classes and their sort keys, for one image."""
    generator = torch.Generator().manual_seed(0)
    classes = torch.arange(len(class_sizes)).repeat_interleave(torch.tensor(class_sizes))
    classes = classes[torch.randperm(len(classes), generator=generator)]
    vectors = torch.nn.functional.normalize(torch.randn(len(classes), 32, generator=generator))
    return vectors, classes, torch.randperm(len(classes), generator=generator) / len(classes)


def search_copies(batch_size, vectors, classes, keys):
    """Search a batch of identical images, and return the last one's results."""
    neighbors, similarities = find_nearest_neighbors(
        vectors.repeat(batch_size, 1),
        classes.repeat(batch_size, 1),
        CLASS_COUNT,
        keys.repeat(batch_size),
    )
    start = (batch_size - 1) * len(vectors)
    return neighbors[:, start:] - start, similarities[:, start:]


@pytest.mark.parametrize("batch_size", [1, 2])
def test_small_classes_match_brute_force(batch_size):
    vectors, classes, keys = generate_inputs([301, 5, 4, 20])

    neighbors, similarities = search_copies(batch_size, vectors, classes, keys)

    products = (vectors @ vectors.T).where(classes[:, None] == classes, -2).fill_diagonal_(-2)
    expected, is_searched = products.topk(4).values.T, classes < 2
    torch.testing.assert_close(
        similarities[:, is_searched], expected[:, is_searched], atol=1e-4, rtol=0
    )
    torch.testing.assert_close(
        similarities[:, is_searched], products.gather(0, neighbors)[:, is_searched]
    )
    assert (similarities[:, ~is_searched] == -1).all()
    assert (neighbors == torch.arange(len(vectors)))[:, ~is_searched].all()


def test_batch_matches_the_cpu_kernel_within_the_band():
    inputs = generate_inputs([2500, 700, 0, 9])

    single, batched = (search_copies(batch_size, *inputs)[1] for batch_size in (1, 2))

    torch.testing.assert_close(batched, single, atol=1e-4, rtol=0)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_identical_vectors_never_return_themselves(batch_size):
    vectors, classes, keys = generate_inputs([40])

    neighbors, similarities = search_copies(batch_size, vectors[:1].repeat(40, 1), classes, keys)

    assert (neighbors != torch.arange(40)).all()
    assert similarities.min() > 0.9999
