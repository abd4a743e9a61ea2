"""Mani-Det, the manipulation branch, which tells a pasted region from its source."""

from torch import Tensor, nn
from torch.nn import functional

from clonespot.models.layers import ConvBlock, ResidualBlock
from clonespot.models.ops.crop_features import CROP_FEATURE_NAMES
from clonespot.models.ops.padding import apply_layers, zero_padding


class ManiDet(nn.Module):
    """Detects the traces of a paste: a seam, resampling, or a misaligned JPEG grid."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            ConvBlock(len(CROP_FEATURE_NAMES), 32, kernel_size=4, stride=2),
            ResidualBlock(32),
            ConvBlock(32, 48, stride=2),
            ResidualBlock(48),
            ConvBlock(48, 64, stride=2),
            ResidualBlock(64),
            ResidualBlock(64),
        )
        self.head = nn.Conv2d(64, 2, 1)

    def forward(
        self, features: Tensor, region_mask: Tensor, valid_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Score whether `region_mask` `(B, H, W)` was pasted, from crop `features` `(B, C, H, W)`.

        Return the attention-pooled logit `(B,)`, the cell logits `(B, H/8, W/8)`, and which cells
        `(B, H/8, W/8)` touch the region. `valid_mask` is from `compute_padded_features`.
        """
        encoded = apply_layers(valid_mask, features, *self.encoder)
        cell_logits, attention = self.head(encoded).float().unbind(1)
        coverage = functional.avg_pool2d(region_mask[:, None], 4)
        touches_region = functional.max_pool2d(coverage, 4, 2, 1)[:, 0] > 0.25
        weights = zero_padding(valid_mask, touches_region * attention.sigmoid())
        pooled = 3 * (weights * cell_logits).sum((1, 2)) / (weights.sum((1, 2)) + 2)
        return pooled, cell_logits, touches_region
