"""torchvision's VGG16 (Simonyan and Zisserman) as a backbone, with its ImageNet weights."""

from itertools import accumulate

import safetensors
from huggingface_hub import constants as hub_constants
from huggingface_hub import hf_hub_download
from torch import Tensor, nn
from torchvision.models import vgg

from clonespot.models.registry import ModelError

IMAGENET_REPOSITORY = "timm/vgg16.tv_in1k"
IMAGENET_REVISION = "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"
HUB_TIMEOUT_SECONDS, MAX_HUB_TIMEOUT_SECONDS = 60, 3600  # of the metadata request
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

# The number of layers up to and including each output that the papers name.
BLOCK3_POOL, BLOCK4_POOL, BLOCK5_CONV3, BLOCK5_POOL = 17, 24, 30, 31
MAX_SPARSE_DENSITY = 0.1  # a kernel with a smaller fraction of nonzero weights is saved as COO


class VggBackbone(nn.Module):
    """The first `layer_count` layers of VGG16's feature extractor.

    The first `frozen_layer_count` of them are frozen at their ImageNet weights. The state dict
    omits those weights, and loading it reads them from the model hub's cache.
    """

    def __init__(self, layer_count: int) -> None:
        super().__init__()
        self.features: nn.Sequential = vgg.make_layers(_truncate_config(layer_count))
        convolutions = [layer for layer in self.features if isinstance(layer, nn.Conv2d)]
        self.out_channels = convolutions[-1].out_channels
        self.frozen_layer_count = 0
        self.register_state_dict_post_hook(_compress_state_dict)
        self.register_load_state_dict_pre_hook(_expand_state_dict)

    def forward(self, inputs: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        """Run layers `start:stop` on `(B, C, H, W)`. Layer 0 takes RGB images in [0, 1]."""
        if start == 0 and stop != 0:
            mean, std = inputs.new_tensor([IMAGENET_MEAN, IMAGENET_STD])
            inputs = (inputs - mean[:, None, None]) / std[:, None, None]
        outputs: Tensor = self.features[start:stop](inputs)
        return outputs

    def load_imagenet_weights(self, frozen_layer_count: int) -> None:
        """Initialize every layer from ImageNet, and freeze the first `frozen_layer_count`."""
        self.load_state_dict({})  # `_expand_state_dict` supplies the missing keys
        self.frozen_layer_count = frozen_layer_count
        self.features[:frozen_layer_count].requires_grad_(False)

    def list_parameter_keys(self, layer_count: int | None = None) -> list[str]:
        """Return the state dict keys of the first `layer_count` layers, or of all layers."""
        return [key for key, _ in self.features[:layer_count].named_parameters("features")]


def _truncate_config(layer_count: int) -> list[int | str]:
    """Return the part of torchvision's VGG16 configuration that yields `layer_count` layers."""
    config = vgg.cfgs["D"]
    # "M" is a max pooling layer; a channel count is a convolution and a ReLU.
    totals = accumulate(1 if entry == "M" else 2 for entry in config)
    return [entry for entry, total in zip(config, totals, strict=True) if total <= layer_count]


def _compress_state_dict(
    backbone: VggBackbone, state: dict[str, Tensor], prefix: str, *_: object
) -> None:
    """Remove the frozen layers from `state`, and store sparse kernels as indices and values."""
    for key in backbone.list_parameter_keys(backbone.frozen_layer_count):
        del state[prefix + key]
    for key in (prefix + key for key in backbone.list_parameter_keys() if key.endswith("weight")):
        if key in state and state[key].count_nonzero() < MAX_SPARSE_DENSITY * state[key].numel():
            kernel = state.pop(key).to_sparse()
            state[f"{key}.indices"], state[f"{key}.values"] = kernel.indices(), kernel.values()


def _expand_state_dict(
    backbone: VggBackbone, state: dict[str, Tensor], prefix: str, *_: object
) -> None:
    """Invert `_compress_state_dict`: leading layers absent from `state` get ImageNet weights."""
    for key, parameter in backbone.named_parameters(prefix.rstrip(".")):
        if f"{key}.values" in state:
            values = state.pop(f"{key}.values")
            state[key] = values.new_zeros(parameter.shape)
            state[key][tuple(state.pop(f"{key}.indices"))] = values
    stored_layer_indices = [
        int(key.split(".")[1]) for key in backbone.list_parameter_keys() if prefix + key in state
    ]
    backbone.frozen_layer_count = min(stored_layer_indices, default=len(backbone.features))
    if frozen_keys := backbone.list_parameter_keys(backbone.frozen_layer_count):
        with safetensors.safe_open(_download_imagenet_weights(), "pt") as file:
            state.update({prefix + key: file.get_tensor(key) for key in frozen_keys})


def _download_imagenet_weights() -> str:
    """Return the path of the weights file in the model hub's cache.

    Weights files depend on these exact values. With a commit as the revision, a cached file is also
    returned without a request.
    """
    # HF_HUB_ETAG_TIMEOUT takes precedence over `etag_timeout`, and epoll overflows above 24 days.
    hub_constants.HF_HUB_ETAG_TIMEOUT = min(
        hub_constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT_SECONDS
    )
    try:
        return hf_hub_download(
            IMAGENET_REPOSITORY,
            "model.safetensors",
            revision=IMAGENET_REVISION,
            etag_timeout=HUB_TIMEOUT_SECONDS,
        )
    except OSError as error:
        raise ModelError(
            f"cannot download VGG16's ImageNet weights ({IMAGENET_REPOSITORY} on huggingface.co, "
            f"553 MB): {error}"
        ) from error
