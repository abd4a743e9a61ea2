"""The names of the built-in architectures. Importing this module does not import torch."""

import pkgutil
from pathlib import Path
from typing import Any

DEFAULT_SCREEN = "similarity-screen"
DEFAULT_LOCALIZER = "busternet-aligned"
PAPER_LOCALIZER = "busternet-paper"
_CLASSIFIERS = "clonespot.models.baselines.classifiers"
# Stage -> architecture name -> import path of its class.
ARCHITECTURES = {
    "screen": {
        DEFAULT_SCREEN: "clonespot.models.screen:SimilarityScreen",
        **{f"custom-{depth}": f"{_CLASSIFIERS}:Custom{depth}" for depth in range(1, 6)},
        **{f"vgg16-{depth}": f"{_CLASSIFIERS}:Transferred{depth}" for depth in range(1, 5)},
    },
    "localizer": {
        DEFAULT_LOCALIZER: "clonespot.models.localization.localizer:BusterNetAligned",
        PAPER_LOCALIZER: "clonespot.models.baselines.busternet:BusterNet",
    },
}
# Architecture name -> stage.
STAGES = {name: stage for stage, names in ARCHITECTURES.items() for name in names}


class ModelError(Exception):
    """A setting names a model or a device that cannot be used. The message is for the user."""


def build_network(name: str) -> Any:
    """Instantiate the architecture `name` with random weights."""
    if name not in STAGES:
        raise ModelError(f"there is no model {name!r}; there are: {', '.join(STAGES)}")
    return pkgutil.resolve_name(ARCHITECTURES[STAGES[name]][name])()


def get_shipped_weights_path(name: str) -> Path:
    """Return the packaged weights path of `name`. Not every architecture has a file there."""
    return Path(__file__).parent / "weights" / f"{name}.safetensors"
