from contextlib import nullcontext

import numpy as np
import pytest
import torch

from clonespot.models.matching.descriptor import RingDescriptor
from clonespot.models.ops.rings import ANGLE_COUNT, ROTATIONS, correlate_rings, transform_rings
from clonespot.models.ops.tensors import to_numpy
from tests.support.fake_gpu import use_fake_gpu

RING_WEIGHTS = np.array([0.1, 0.2, 0.3, 0.4])
RINGS = torch.rand(37, 4, ANGLE_COUNT, generator=torch.Generator().manual_seed(0)) * 255


@torch.inference_mode()
def describe_rings(descriptor, rings):
    harmonics, mean, contrast = transform_rings(rings.flatten(1), RING_WEIGHTS)
    return to_numpy(descriptor(harmonics, torch.stack([mean, contrast] * 2, 1) / 100))


def test_transform_of_a_cosine_has_one_harmonic():
    angles = torch.arange(ANGLE_COUNT) * 2 * torch.pi / ANGLE_COUNT
    rings = (100 + 8 * (2 * angles).cos()).repeat(1, 4)

    harmonics, mean, _ = transform_rings(rings, RING_WEIGHTS)

    assert mean.item() == pytest.approx(100)
    np.testing.assert_allclose(harmonics[0], np.outer(RING_WEIGHTS**0.5, np.eye(7)[2]), atol=1e-5)


@pytest.mark.parametrize("rings", [RINGS.roll(3, 2), RINGS.flip(2)], ids=["rotated", "mirrored"])
def test_descriptor_is_invariant(screen, rings):
    descriptor = screen.matcher.descriptor

    np.testing.assert_allclose(
        describe_rings(descriptor, rings), describe_rings(descriptor, RINGS), atol=1e-4
    )


@pytest.mark.parametrize(
    "use_device", [lambda: nullcontext("cpu"), use_fake_gpu], ids=["cpu", "gpu"]
)
def test_correlation_recovers_rotation_and_chirality(use_device):
    rings = torch.stack([RINGS[0], RINGS[0].roll(4, 1), RINGS[0].flip(1).roll(1, 1)])
    harmonics = transform_rings(rings.flatten(1), RING_WEIGHTS)[0]

    with use_device() as device, torch.inference_mode():
        results = correlate_rings(
            harmonics.to(device), torch.tensor([[0, 0, 0], [0, 1, 2]]).to(device)
        )
        peaks, angles, unrotated = map(to_numpy, results)

    assert (peaks > 0.999).tolist() == [[True, True, False], [False, False, True]]
    np.testing.assert_allclose(ROTATIONS[angles[[0, 0, 1], [0, 1, 2]]], [1, 1j, 1], atol=1e-6)
    assert (unrotated > 0.999).tolist() == [True, False, False]


def test_device_matches_the_cpu_kernels():
    descriptor = RingDescriptor().requires_grad_(False)
    expected = describe_rings(descriptor, RINGS)

    with use_fake_gpu() as device:
        actual = describe_rings(descriptor.to(device), RINGS.to(device))

    np.testing.assert_allclose(actual, expected, atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(expected, axis=1), 1, atol=1e-5)
