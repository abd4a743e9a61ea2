"""How many samples each training stage generates, and for how many steps it trains."""

from dataclasses import dataclass
from typing import NamedTuple


class Budget(NamedTuple):
    sample_count: int
    step_count: int


@dataclass(frozen=True)
class Budgets:
    """The counts at an `--effort` of 1."""

    descriptor: Budget
    match_scorer: Budget
    proposal_scorer: Budget
    translation_scorer: Budget
    decoder: Budget
    mani_det_step_count: int  # on the decoder's samples
    fusion: Budget


FROM_SCRATCH = Budgets(
    descriptor=Budget(2000, 4000),
    match_scorer=Budget(1200, 2500),
    proposal_scorer=Budget(12_000, 3000),
    translation_scorer=Budget(16_000, 8000),
    decoder=Budget(12_000, 28_000),
    mani_det_step_count=22_000,
    fusion=Budget(50_000, 4000),
)
FINE_TUNING = Budgets(
    descriptor=Budget(800, 1000),
    match_scorer=Budget(600, 1000),
    proposal_scorer=Budget(9000, 3000),
    translation_scorer=Budget(14_000, 6000),
    decoder=Budget(12_000, 10_000),
    mani_det_step_count=4000,
    fusion=Budget(26_000, 2500),
)
