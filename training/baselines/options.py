"""Deviations from the published recipes. This module has no heavy imports."""

from dataclasses import dataclass
from enum import StrEnum


class Strategy(StrEnum):
    """The training strategies of BusterNet's Table 1."""

    STAGE_WISE = "stage-wise"
    DIRECT = "direct"
    SIMI_DET_ONLY = "simi-det-only"


@dataclass(frozen=True)
class RecipeOptions:
    """The defaults give the published recipes.

    Each field has the name of its `clonespot train` option, which is also its key in `plan.json`.
    """

    epochs: int | None = None
    batch: int = 32  # neither paper states a batch size; this is the default of Keras
    gentle: bool = False
    no_flips: bool = False
    strategy: Strategy = Strategy.STAGE_WISE
    freeze_trunks: bool = False
    no_filter: bool = False
    short: bool = False
