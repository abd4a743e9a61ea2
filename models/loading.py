"""Load a stage's model from its setting: a name, a weights file or `module:factory`.

torch is imported only to read a weights file, so a plug-in that does not use it starts quickly.
"""

import pkgutil
from pathlib import Path
from typing import Any, cast

from clonespot.models.registry import ARCHITECTURES, STAGES, ModelError, get_shipped_weights_path
from clonespot.models.stages import Localizer, Screen


def load_screen(model_spec: str, device: str = "auto") -> Screen:
    """Load a screen onto `device`. Raise `ModelError` if either argument is unusable."""
    return cast(Screen, _load_model("screen", model_spec, device))


def load_localizer(model_spec: str, device: str = "auto") -> Localizer:
    """Load a localizer onto `device`. Raise `ModelError` if either argument is unusable."""
    return cast(Localizer, _load_model("localizer", model_spec, device))


def get_stage(model_spec: str) -> str:
    """Return "screen" or "localizer" for an architecture name or a weights file."""
    if model_spec in STAGES:
        return STAGES[model_spec]
    path = Path(model_spec).expanduser()
    if not path.is_file():
        raise ModelError(
            f"{model_spec!r} is neither a weights file nor one of: {', '.join(STAGES)}"
        )
    from clonespot.models.checkpoints import read_architecture

    return STAGES[read_architecture(path)]


def _load_model(stage: str, model_spec: str, device: str) -> Any:
    names = ARCHITECTURES[stage]
    is_builtin = model_spec in names
    path = get_shipped_weights_path(model_spec) if is_builtin else Path(model_spec).expanduser()
    if path.is_file():
        from clonespot.models.checkpoints import load_network
        from clonespot.models.device import resolve_device

        return load_network(path, stage, resolve_device(device))
    if is_builtin:
        raise ModelError(
            f"the {stage} {model_spec} has no trained weights. Train it with "
            f"`clonespot train PHOTOS --model {model_spec} --out DIR`, then set "
            f"CLONESPOT_{stage.upper()}=DIR/{model_spec}.safetensors"
        )
    if ":" not in model_spec:
        raise ModelError(
            f"the {stage} {model_spec!r} is neither a weights file nor one of: {', '.join(names)}"
        )
    try:
        factory = pkgutil.resolve_name(model_spec)
    except (ImportError, AttributeError, ValueError) as error:
        raise ModelError(f"the {stage} {model_spec!r} cannot be imported: {error}") from error
    return factory(device)
