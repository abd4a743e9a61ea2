"""BusterNet as published: Wu, Abd-Almageed and Natarajan, ECCV 2018."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from clonespot.models.baselines.layers import (
    BATCH_NORM_EPSILON,
    RANK_COUNT,
    BnInception,
    MaskDecoder,
    PercentilePooling,
    SelfCorrelation,
    initialize_weights,
)
from clonespot.models.baselines.postprocessing import PRISTINE, extract_findings
from clonespot.models.baselines.preprocessing import MAX_PIXELS, resize_to_square, to_input_tensor
from clonespot.models.baselines.vgg import BLOCK4_POOL, VggBackbone
from clonespot.models.checkpoints import Network
from clonespot.models.device import autocast_half, get_device
from clonespot.models.registry import PAPER_LOCALIZER
from clonespot.models.stages import Finding, Pixels

DECODER_CHANNELS = 6  # of a mask decoder's output


class Branch(nn.Module):
    """A backbone, a transform of its features, a mask decoder and an auxiliary head."""

    def __init__(self, feature_transform: nn.Module, norm: nn.Module, decoder: MaskDecoder) -> None:
        super().__init__()
        self.trunk = VggBackbone(BLOCK4_POOL)  # `trunk` is a key in weights files
        self.feature_transform = feature_transform
        self.norm = norm
        self.decoder = decoder
        self.head = nn.Conv2d(DECODER_CHANNELS, 1, 3, padding=1)

    def encode(self, inputs: Tensor, start_layer: int = 0) -> Tensor:
        """The input of the backbone's `start_layer` -> `(B, C, 16, 16)`"""
        encoded: Tensor = self.feature_transform(self.trunk(inputs, start_layer))
        return encoded

    def decode(self, encoded: Tensor, block_count: int | None = None) -> Tensor:
        """`(B, C, 16, 16)` -> `(B, 6, 256, 256)`; stops early after `block_count` blocks."""
        decoded: Tensor = self.decoder(self.norm(encoded), block_count)
        return decoded


class ManiDet(Branch):
    """The manipulation detection branch. Its head segments the target."""

    def __init__(self) -> None:
        super().__init__(nn.Identity(), nn.Identity(), MaskDecoder(512, skip_connections=False))


class SimiDet(Branch):
    """The similarity detection branch. Its head segments the source and the target as one class."""

    def __init__(self) -> None:
        super().__init__(
            nn.Sequential(SelfCorrelation(), PercentilePooling()),
            nn.BatchNorm2d(RANK_COUNT, BATCH_NORM_EPSILON),
            MaskDecoder(RANK_COUNT, skip_connections=True),
        )


class Fusion(nn.Module):
    """Both branches' `(B, 6, H, W)` -> `(B, 3, H, W)`, logits of pristine, source and target."""

    def __init__(self) -> None:
        super().__init__()
        self.inception = BnInception(2 * DECODER_CHANNELS, 3)
        self.classifier = nn.Conv2d(9, 3, 3, padding=1)

    def forward(self, manipulation: Tensor, similarity: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.inception(torch.cat([manipulation, similarity], 1)))
        return logits


class BusterNet(Network):
    name = PAPER_LOCALIZER
    max_pixels = MAX_PIXELS
    input_size = 256

    def __init__(self) -> None:
        super().__init__()
        self.mani_det = ManiDet()
        self.simi_det = SimiDet()
        self.fusion = Fusion()
        initialize_weights(self)

    def forward(self, images: Tensor) -> Tensor:
        """`(B, 3, 256, 256)` in [0, 1] -> class logits `(B, 3, 256, 256)`"""
        return self._classify_pixels(*self._extract_features(images))

    def localize(
        self, pixels: Pixels, threshold: float, leads: str = ""
    ) -> tuple[float, list[Finding]]:
        return self.localize_with_heatmap(pixels, threshold)[:2]

    @torch.inference_mode()
    def localize_with_heatmap(
        self, pixels: Pixels, threshold: float
    ) -> tuple[float, list[Finding], np.ndarray]:
        """Return the result of `localize`, and each pixel's forgery probability `(H, W)`."""
        device = get_device(self)
        with autocast_half(device):
            image = to_input_tensor(resize_to_square(pixels, self.input_size)[None], device)
            mani_features, simi_features = self._extract_features(image)
        logits = self._classify_pixels(mani_features.float(), simi_features.float())
        probabilities = logits[0].softmax(0).permute(1, 2, 0).numpy(force=True)
        probabilities = cv2.resize(probabilities, pixels.shape[1::-1])
        correlation = SelfCorrelation()(simi_features)[0].flatten(1).numpy(force=True)
        score, findings = extract_findings(probabilities, correlation, threshold)
        return score, findings, 1 - probabilities[..., PRISTINE]

    def count_parameters(self) -> int:
        """Count as the paper does: with the running statistics, without the auxiliary heads."""
        return sum(
            tensor.numel()
            for key, tensor in (*self.named_parameters(), *self.named_buffers())
            if tensor.is_floating_point() and ".head." not in key
        )

    def _extract_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Run both backbones. Layers that are frozen in both are identical, so they run once."""
        mani_backbone, simi_backbone = self.mani_det.trunk, self.simi_det.trunk
        shared_count = min(mani_backbone.frozen_layer_count, simi_backbone.frozen_layer_count)
        stem = simi_backbone(images, 0, shared_count)
        return mani_backbone(stem, shared_count), simi_backbone(stem, shared_count)

    def _classify_pixels(self, mani_features: Tensor, simi_features: Tensor) -> Tensor:
        logits: Tensor = self.fusion(
            self.mani_det.decode(mani_features),
            self.simi_det.decode(self.simi_det.feature_transform(simi_features)),
        )
        return logits
