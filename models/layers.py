"""Building blocks that the networks share."""

from typing import Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from clonespot.models.device import get_device
from clonespot.models.ops.tensors import to_device, to_numpy


class MLP(nn.Sequential):
    """Map unnormalized features `(N, in_features)` to `(N, out_features)`."""

    def __init__(self, in_features: int, hidden_features: int, out_features: int = 1) -> None:
        super().__init__(
            nn.BatchNorm1d(in_features, eps=1e-3, momentum=0.02, affine=False),
            nn.Linear(in_features, hidden_features),
            nn.ReLU(),
            nn.Linear(hidden_features, hidden_features),
            nn.ReLU(),
            nn.Linear(hidden_features, out_features),
        )

    def compute_logits(self, features: np.ndarray) -> np.ndarray:
        """Return the first output `(N,)` for `features` `(N, in_features)`."""
        return to_numpy(self(to_device(features, get_device(self)).float())[:, 0])


class ConvBlock(nn.Sequential):
    """Convolution, batch normalization and ReLU, in the channels-last memory format.

    In inference mode, the normalization is folded into the convolution.
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
    ) -> None:
        self._stride, self._padding = stride, (kernel_size - 1) // 2
        conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, self._padding, bias=False)
        conv.weight.data = conv.weight.data.contiguous(memory_format=torch.channels_last)
        super().__init__(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))
        self._folded_parameters: tuple[Tensor, ...] = ()

    def train(self, mode: bool = True) -> Self:
        self._folded_parameters = ()
        return super().train(mode)

    def forward(self, x: Tensor) -> Tensor:
        if self.training or not torch.is_inference_mode_enabled():
            return cast(Tensor, super().forward(x))
        if not self._folded_parameters:
            conv, norm = cast(nn.Conv2d, self[0]), cast(nn.BatchNorm2d, self[1])
            scale = norm.weight * (cast(Tensor, norm.running_var) + norm.eps).rsqrt()
            bias = norm.bias - scale * cast(Tensor, norm.running_mean)
            self._folded_parameters = conv.weight * scale[:, None, None, None], bias
        weight, bias = self._folded_parameters
        return functional.conv2d(x, weight, bias, self._stride, self._padding).relu_()


class ResidualBlock(nn.Module):
    """One convolution block with a skip connection. Preserves the shape `(B, C, H, W)`."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = ConvBlock(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


def sigmoid(logits: np.ndarray | float) -> np.ndarray:
    """The elementwise logistic function, in a form that does not overflow."""
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))
