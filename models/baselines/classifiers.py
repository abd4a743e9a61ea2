"""The classifiers of "Copy-Move Forgery Detection (CMFD) Using Deep Learning for Image and Video
Forensics" (2021), Tables 1 and 2. Each can serve as the screen.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn

from clonespot.models.baselines import vgg
from clonespot.models.baselines.layers import initialize_weights
from clonespot.models.baselines.preprocessing import MAX_PIXELS, resize_to_square, to_input_tensor
from clonespot.models.checkpoints import Network
from clonespot.models.device import autocast_half, get_device
from clonespot.models.stages import Pixels, Screening

HIDDEN_UNITS = 1028  # as printed; the published parameter counts confirm that it is not 1024
CONVOLUTION_SLOPE, DENSE_SLOPE = 0.09, 0.1  # negative slopes of the leaky ReLUs
CUSTOM_BLOCKS = ((32, 3), (32, 2), (64, 2), (64, 2), (64, 2))  # (filter count, pool size)


class Classifier(Network):
    max_pixels = MAX_PIXELS
    input_size: ClassVar[int]
    depth: ClassVar[int]

    def __init__(self, backbone: nn.Module, feature_count: int, dropout: float) -> None:
        super().__init__()
        self.trunk = backbone  # `trunk` is a key in weights files
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Linear(feature_count, HIDDEN_UNITS),
            nn.LeakyReLU(DENSE_SLOPE),
            nn.Dropout(dropout),
            nn.Linear(HIDDEN_UNITS, 2),
        )
        initialize_weights(self)

    def forward(self, images: Tensor) -> Tensor:
        """`(B, 3, input_size, input_size)` in [0, 1] -> `(B, 2)`, logits of authentic and forged"""
        logits: Tensor = self.head(self.trunk(images))
        return logits

    @torch.inference_mode()
    def screen(self, pixels: Pixels) -> Screening:
        device = get_device(self)
        with autocast_half(device):
            image = to_input_tensor(resize_to_square(pixels, self.input_size)[None], device)
            features = self.trunk(image)
        score = self.head(features.float()).softmax(1)[0, 1].item()
        return Screening(score, suspect=score >= 0.5)


class Custom(Classifier):
    """Table 1: `depth` blocks of one convolution and one max pooling layer."""

    input_size = 400

    def __init__(self) -> None:
        blocks, channel_count, feature_size = nn.Sequential(), 3, self.input_size
        for filter_count, pool_size in CUSTOM_BLOCKS[: self.depth]:
            blocks.append(nn.Conv2d(channel_count, filter_count, 3, padding=1))
            blocks.append(nn.LeakyReLU(CONVOLUTION_SLOPE, inplace=True))
            blocks.append(nn.MaxPool2d(pool_size))
            channel_count, feature_size = filter_count, feature_size // pool_size
        super().__init__(blocks, channel_count * feature_size**2, dropout=0.3)


class Transferred(Classifier):
    """Table 2: transfer learning on the first `depth` layers of VGG16, which stay frozen."""

    input_size = 300
    trunk: vgg.VggBackbone

    def __init__(self) -> None:
        backbone = vgg.VggBackbone(self.depth).requires_grad_(False)
        pool_count = sum(isinstance(layer, nn.MaxPool2d) for layer in backbone.features)
        feature_size = self.input_size >> pool_count
        super().__init__(backbone, backbone.out_channels * feature_size**2, dropout=0.45)


class Custom1(Custom):
    name, depth = "custom-1", 1


class Custom2(Custom):
    name, depth = "custom-2", 2


class Custom3(Custom):
    name, depth = "custom-3", 3


class Custom4(Custom):
    name, depth = "custom-4", 4


class Custom5(Custom):
    name, depth = "custom-5", 5


class Transferred1(Transferred):
    name, depth = "vgg16-1", vgg.BLOCK3_POOL


class Transferred2(Transferred):
    name, depth = "vgg16-2", vgg.BLOCK4_POOL


class Transferred3(Transferred):
    name, depth = "vgg16-3", vgg.BLOCK5_CONV3


class Transferred4(Transferred):
    name, depth = "vgg16-4", vgg.BLOCK5_POOL
