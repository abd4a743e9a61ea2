"""`models`: list the built-in models."""

import json

lazy import torch

from clonespot.cli.batch import JsonOption
lazy from clonespot.models import registry


def models(as_json: JsonOption = False) -> None:
    """List the models, and whether each comes with trained weights."""

    for name, stage in registry.STAGES.items():
        with torch.device("meta"):
            parameter_count = registry.build_network(name).count_parameters()
        trained = registry.get_shipped_weights_path(name).is_file()
        if as_json:
            row = {"name": name, "stage": stage, "parameters": parameter_count, "trained": trained}
            print(json.dumps(row))
        else:
            state = "trained" if trained else "untrained"
            print(f"{name:<19}{stage:<11}{parameter_count:>11,} parameters  {state}")
