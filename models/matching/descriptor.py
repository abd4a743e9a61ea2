"""A learned keypoint descriptor that is invariant to rotation and mirroring."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from clonespot.models.matching.keypoints import RING_RADII, Keypoints
from clonespot.models.ops.rings import (
    HARMONIC_COUNT,
    HARMONIC_PAIRS,
    embed_invariants,
    transform_rings,
)

MIX_COUNT = 6  # learned linear combinations of the rings, per harmonic
DESCRIPTOR_SIZE = 32
TONE_NAMES = ("brightness", "log_contrast", "red_chroma", "blue_chroma")
BRIGHTNESS, LOG_CONTRAST = TONE_NAMES.index("brightness"), TONE_NAMES.index("log_contrast")


@dataclass(frozen=True)
class Spectra:
    """The Fourier series of each ring. Rotation shifts its phases; mirroring conjugates it."""

    harmonics: Tensor  # (N, radii, HARMONIC_COUNT) complex, with a norm of about 1 per keypoint
    tone: Tensor  # (N, len(TONE_NAMES))

    @classmethod
    def from_keypoints(cls, keypoints: Keypoints) -> "Spectra":
        """Transform the rings `(N, radii * angles)` of `keypoints`."""
        harmonics, mean, contrast = transform_rings(keypoints.rings, RING_RADII / RING_RADII.sum())
        columns = [mean / 64 - 2, (contrast + 0.3).log(), keypoints.chroma / 24]
        return cls(harmonics, torch.column_stack(columns))


class RingDescriptor(nn.Module):
    """An MLP on the magnitudes and the bispectrum of learned combinations of the rings."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Parameter(torch.randn(HARMONIC_COUNT - 1, MIX_COUNT, len(RING_RADII)) / 2)
        mixed_count = (HARMONIC_COUNT - 1 + len(HARMONIC_PAIRS)) * MIX_COUNT
        self.embed = nn.Sequential(
            nn.Linear(mixed_count + len(RING_RADII) + len(TONE_NAMES), 96),
            nn.ReLU(inplace=True),
            nn.Linear(96, DESCRIPTOR_SIZE),
        )

    def forward(self, harmonics: Tensor, tone: Tensor) -> Tensor:
        """Map the fields of `Spectra` to unit vectors `(N, DESCRIPTOR_SIZE)`."""
        return embed_invariants(harmonics, tone, self.mix, self.embed)
