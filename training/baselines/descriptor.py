"""A low-parameter form of Simi-Det's fourth VGG16 block, which a short training can learn.

With ImageNet features, a cell correlates with its neighbors as strongly as with its clone. A
linear filter after the third block discriminates much better. It has 70,000 weights, and the
fourth block can represent it exactly.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

CHANNEL_COUNT = 256
BLUR_KERNEL = torch.outer(*[torch.tensor([0.25, 0.5, 0.25])] * 2)
SHARPEN_KERNEL = functional.pad(torch.tensor([[9 / 8]]), [1] * 4) - 1 / 8
MEAN_PENALTY = 100  # zero padding adds no border artifact only if the mean is filtered out
MIN_OVERLAP = 0.15  # fraction of a cell that a clone's origin must cover to make it a positive
TEMPERATURE = 0.05  # of the soft maximum, in units of correlation
MARGIN = 0.1  # of the ranking loss, in units of correlation
MASKED_LOGIT = -1e4


class LinearDescriptor(nn.Module):
    """The third block's output `(B, 256, 32, 32)` -> `(B, 512, 16, 16)`"""

    whitening: Tensor

    def __init__(self, features: Tensor) -> None:
        """Initialize as a band-pass filter that whitens `features`."""
        super().__init__()
        high_pass = features - functional.avg_pool2d(features, 5, 1, 2, count_include_pad=False)
        vectors = functional.avg_pool2d(high_pass, 2).movedim(1, -1).flatten(0, 2)
        mean = features.mean((0, 2, 3))
        eigenvalues, eigenvectors = torch.linalg.eigh(
            vectors.T @ vectors / len(vectors) + MEAN_PENALTY * mean.outer(mean)
        )
        epsilon = 0.01 * eigenvalues[eigenvalues > 0].median()
        self.register_buffer(
            "whitening", eigenvectors * (eigenvalues.abs() + epsilon).rsqrt() @ eigenvectors.T
        )
        # Scaled up, so that a shared learning rate changes it more slowly than the 3x3 kernels.
        self.mixing = nn.Parameter(5 * torch.eye(CHANNEL_COUNT))
        # The depthwise kernels of the block's three convolutions. The names are checkpoint keys.
        self.first = nn.Parameter(BLUR_KERNEL.repeat(CHANNEL_COUNT, 1, 1, 1))
        self.second = nn.Parameter(SHARPEN_KERNEL.repeat(CHANNEL_COUNT, 1, 1, 1))
        self.third = nn.Parameter(
            torch.stack([BLUR_KERNEL, -BLUR_KERNEL])[:, None].repeat(CHANNEL_COUNT, 1, 1, 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        filtered = functional.conv2d(features, self._compute_projection())
        for kernel in (self.first, self.second):
            filtered = functional.conv2d(filtered, kernel, padding=1, groups=CHANNEL_COUNT)
        halves = [
            functional.conv2d(filtered, self.third[parity::2], padding=1, groups=CHANNEL_COUNT)
            for parity in (0, 1)
        ]
        return torch.cat([functional.max_pool2d(half, 2) for half in halves], 1).relu()

    @torch.no_grad()
    def export_weights(self, block: Sequence[nn.Module]) -> None:
        """Set the three convolutions of `block` so that it computes the same function.

        A signed value passes through a ReLU as two channels: its positive and its negative part.
        """

        def expand_depthwise(kernel: Tensor) -> Tensor:
            dense = kernel * torch.eye(CHANNEL_COUNT, device=kernel.device)[..., None, None]
            return torch.cat([dense, -dense], 1)

        first, second = self._compute_projection() * self.first, expand_depthwise(self.second)
        third = expand_depthwise(self.third[0::2]), expand_depthwise(self.third[1::2])
        layers = [layer for layer in block if isinstance(layer, nn.Conv2d)]
        for layer, halves in zip(layers, ((first, -first), (second, -second), third), strict=True):
            layer.weight.copy_(torch.cat(halves))
            layer.get_parameter("bias").zero_()

    def _compute_projection(self) -> Tensor:
        with torch.autocast(self.mixing.device.type, enabled=False):
            return (self.mixing @ self.whitening)[..., None, None]


def compute_matching_loss(correlation: Tensor, origins: Tensor, pristine: Tensor) -> Tensor:
    """Rank each clone's correlation with its source above every pristine cell's best correlation.

    Percentile pooling keeps a cell's correlation values but not their positions, so the negatives
    are the pristine cells of the whole batch. `correlation` is `(B, H * W, H, W)`; `origins` and
    `pristine` are `(B, H, W)`.
    """
    logits = correlation.flatten(2).mT / TEMPERATURE
    cells = torch.arange(logits.shape[1], device=logits.device)
    logits = logits.masked_fill(cells[:, None] == cells, MASKED_LOGIT)
    origins, grid_width = origins.flatten(1), origins.shape[2]
    is_target = ~origins.isnan()
    target_origins, target_logits = origins[is_target][:, None], logits[is_target]
    x_distance = (cells % grid_width - target_origins.real).abs()
    y_distance = (cells // grid_width - target_origins.imag).abs()
    overlap = (1 - x_distance).clamp(min=0) * (1 - y_distance).clamp(min=0)
    is_positive = (overlap > MIN_OVERLAP) & (target_logits > MASKED_LOGIT)
    positives = target_logits.masked_fill(~is_positive, MASKED_LOGIT).logsumexp(1)
    positives = positives[is_positive.any(1)]
    negatives = logits[pristine.flatten(1)].logsumexp(1)
    losses = functional.softplus((negatives - positives[:, None]) * TEMPERATURE / MARGIN)
    return losses.sum() / max(1, losses.numel())
