"""The layers of BusterNet's Figures 2 and 3, and the weight initialization of all baselines."""

import torch
from torch import Tensor, nn
from torch.nn import functional

MIN_STD = 1e-4
RANK_COUNT = 256
BATCH_NORM_EPSILON = 1e-3  # the default of Keras


def initialize_weights(module: nn.Module) -> None:
    """Apply the Keras defaults (Glorot uniform weights, zero biases), in channels-last format."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.get_parameter("bias"))
    module.to(memory_format=torch.channels_last)


class SelfCorrelation(nn.Module):
    """Equations 1 to 3: the Pearson correlation between the features of every pair of positions.

    `(B, C, H, W)` -> `(B, H * W, H, W)`
    """

    def forward(self, features: Tensor) -> Tensor:
        batch_size, channel_count, height, width = features.shape
        # The best and second-best correlations differ by less than bfloat16's resolution.
        with torch.autocast(features.device.type, enabled=False):
            vectors = features.flatten(2).mT.float()
            centered = vectors - vectors.mean(2, keepdim=True)
            variance = centered.square().mean(2, keepdim=True)
            standardized = centered * variance.clamp(min=MIN_STD**2).rsqrt()
            correlation = standardized @ standardized.mT / channel_count
        return correlation.view(batch_size, height, width, -1).permute(0, 3, 1, 2)


class PercentilePooling(nn.Module):
    """Equations 4 to 6: sort each position's scores and keep `rank_count` evenly spaced ranks.

    Rank 0, the correlation of a position with itself, is excluded.
    `(B, N, H, W)` -> `(B, rank_count, H, W)`
    """

    def __init__(self, rank_count: int = RANK_COUNT) -> None:
        super().__init__()
        self.rank_count = rank_count

    def forward(self, scores: Tensor) -> Tensor:
        sorted_scores = scores.permute(0, 2, 3, 1).sort(descending=True).values
        last_rank = sorted_scores.shape[3] - 1
        ranks = torch.linspace(1, last_rank, self.rank_count, device=scores.device)
        return sorted_scores[..., ranks.round().long()].permute(0, 3, 1, 2)


class BnInception(nn.Module):
    """Parallel convolutions with batch norm and ReLU: `filter_count@kernel_sizes` in the paper.

    `(B, in_channels, H, W)` -> `(B, filter_count * len(kernel_sizes), H, W)`
    """

    def __init__(
        self, in_channels: int, filter_count: int, kernel_sizes: tuple[int, ...] = (1, 3, 5)
    ) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            nn.Conv2d(in_channels, filter_count, size, padding=size // 2) for size in kernel_sizes
        )
        self.norm = nn.BatchNorm2d(filter_count * len(kernel_sizes), BATCH_NORM_EPSILON)

    def forward(self, features: Tensor) -> Tensor:
        # So few filters leave most SIMD lanes idle, so the convolutions are fused into one.
        kernels = [layer.get_parameter("weight") for layer in self.convolutions]
        max_size = kernels[-1].shape[-1]
        weight = torch.cat(
            [functional.pad(kernel, [(max_size - kernel.shape[-1]) // 2] * 4) for kernel in kernels]
        )
        bias = torch.cat([layer.get_parameter("bias") for layer in self.convolutions])
        activations = functional.conv2d(features, weight, bias, padding=max_size // 2)
        return functional.relu(self.norm(activations))


class MaskDecoder(nn.Module):
    """`(B, in_channels, H, W)` -> `(B, 6, 16 * H, 16 * W)`

    With `skip_connections`, as in Simi-Det, there is an additional block at full resolution, and
    the last four blocks also receive the first block's output.
    """

    UPSAMPLING_COUNT = 4

    def __init__(self, in_channels: int, *, skip_connections: bool) -> None:
        super().__init__()
        self.skip_connections = skip_connections
        self.blocks = nn.ModuleList()
        filter_counts = (8, 6, 4, 2, 2) if skip_connections else (8, 6, 4, 2)
        for index, filter_count in enumerate(filter_counts):
            self.blocks.append(BnInception(in_channels, filter_count))
            skip_channels = 3 * filter_counts[0] if skip_connections and index else 0
            in_channels = 3 * filter_count + skip_channels
        self.blocks.append(BnInception(in_channels, 2, (5, 7, 11)))

    def forward(self, features: Tensor, block_count: int | None = None) -> Tensor:
        """Run the first `block_count` blocks, or all blocks if it is None."""
        features = skip_features = self.blocks[0](features)
        for index, block in enumerate(list(self.blocks)[1:block_count], 1):
            if index <= self.UPSAMPLING_COUNT:
                features = _upsample_2x(features)
                if self.skip_connections:
                    skip_features = _upsample_2x(skip_features)
            if self.skip_connections and index > 1:
                features = torch.cat([skip_features, features], 1)
            features = block(features)
        return features


def _upsample_2x(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2, mode="bilinear", align_corners=True)
