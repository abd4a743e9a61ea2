"""Save and load a network as one safetensors file whose metadata names its architecture."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

import safetensors
import safetensors.torch
import torch
from torch import nn

from clonespot.models.device import get_device
from clonespot.models.migration import upgrade_weights
from clonespot.models.registry import STAGES, ModelError, build_network

# A CPU is fastest with one image, whose planes stay in its cache.
BATCH_SIZES = {"cpu": 1, "cuda": 64}


class Network(nn.Module):
    """Base class of the built-in models. `name` is the architecture's key in the registry."""

    name: ClassVar[str]
    label = "untrained"

    def save(self, path: Path) -> None:
        tensors = {key: value.cpu().contiguous() for key, value in self.state_dict().items()}
        safetensors.torch.save_file(tensors, path, metadata={"architecture": self.name})

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())


class BatchingNetwork(Network):
    """A network that implements `BatchScreen` or `BatchLocalizer`."""

    @property
    def batch(self) -> int:
        return BATCH_SIZES[get_device(self).type]


def read_architecture(path: Path) -> str:
    """Return the architecture name stored in the weights file at `path`."""
    with _translate_read_errors(path), safetensors.safe_open(path, "pt") as file:
        name: str = (file.metadata() or {}).get("architecture", "")
    if name not in STAGES:
        raise ModelError(f"{path} does not hold the weights of a screen or of a localizer")
    return name


def load_network(path: Path, stage: str, device: torch.device) -> Network:
    """Load the weights at `path` for inference. Raise `ModelError` if they are not for `stage`."""
    name = read_architecture(path)
    if STAGES[name] != stage:
        raise ModelError(f"{path} does not hold the weights of a {stage}, but those of {name}")
    with torch.random.fork_rng([]):  # an upgrade adds the same initial weights in every process
        torch.default_generator.manual_seed(0)
        network: Network = build_network(name)
    with _translate_read_errors(path), path.open("rb") as file:
        tensors = safetensors.torch.load_file(path)
        network.load_state_dict(upgrade_weights(tensors, network.state_dict()))
        network.label = f"{name}@{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"
    return network.to(device).eval().requires_grad_(False)


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (safetensors.SafetensorError, RuntimeError, OSError) as error:
        raise ModelError(f"{path} is not a usable weights file: {error}") from error
