"""A padded batch gives the results that OpenCV gives for each image."""

import numpy as np
import pytest
import torch

from clonespot.models.ops.image_batch import ImageBatch

COORDINATES = torch.rand(2, 1, 20, 30, generator=torch.Generator().manual_seed(0)) * 70 - 5
BOX_CENTERS = torch.tensor([[[2.0, 2.9], [30.5, 37.2], [11.0, 20.0]]])
OPERATIONS = {
    "luma": lambda batch: batch.to_luma().values,
    "boxes": lambda batch: batch.average_boxes(BOX_CENTERS.expand(len(batch), -1, -1), 5),
    "sample": lambda batch: batch.sample(*COORDINATES.expand(-1, len(batch), -1, -1), "bicubic"),
}


@pytest.mark.parametrize("count", [1, 2])
def test_host_and_device_padding_agree(photo, count):
    arrays = [photo[5:40, 7:61], photo[:64, :33]][:count]

    batch = ImageBatch.from_arrays(arrays, torch.device("cpu"))

    expected = ImageBatch.from_images([torch.tensor(array) for array in arrays])
    assert batch.values.equal(expected.values)
    assert (batch.sizes == expected.sizes).all()


@pytest.mark.parametrize("name", OPERATIONS)
def test_padding_does_not_affect_results(photo, name):
    operation = OPERATIONS[name]
    sizes = [(40, 61), (64, 33), (50, 50)]
    images = [torch.tensor(photo[250 : 250 + rows, 150 : 150 + columns]) for rows, columns in sizes]

    results = operation(ImageBatch.from_images(images))

    for image, padded in zip(images, results, strict=True):
        (expected,) = operation(ImageBatch.from_images([image]))
        tolerance = 1 if expected.dtype == torch.uint8 else 1e-2
        actual = padded[: len(expected), : expected.shape[1]]
        np.testing.assert_allclose(actual.float(), expected.float(), atol=tolerance)
