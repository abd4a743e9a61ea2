"""Epoch-based training on a fixed set of examples, with the papers' learning rate schedules."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn

from clonespot.training.loop import OptimizationConfig
from clonespot.training.run import Run

# Both count epochs without an improvement of the validation loss.
PLATEAU_EPOCHS, EARLY_STOPPING_EPOCHS = 10, 20
SGD_DECAY = 1e-4


def compute_plateau_scale(step: int, validation_losses: list[float]) -> float:
    """BusterNet's schedule: halve the learning rate on each plateau; return 0 to stop early."""
    scale, best_loss, stale_epochs = 1.0, math.inf, 0
    for loss in validation_losses:
        best_loss, stale_epochs = (loss, 0) if loss < best_loss else (best_loss, stale_epochs + 1)
        if stale_epochs == PLATEAU_EPOCHS:
            scale /= 2
    return scale if stale_epochs < EARLY_STOPPING_EPOCHS else 0


def compute_inverse_time_scale(step: int, validation_losses: list[float]) -> float:
    """The classifiers' schedule: inverse time decay, the `decay` parameter of SGD in Keras."""
    return 1 / (1 + SGD_DECAY * step)


def sample_batch[Example](
    examples: Sequence[Example], batch_size: int, rng: Generator
) -> list[Example]:
    """Sample at most `batch_size` examples without replacement."""
    indices = rng.choice(len(examples), min(batch_size, len(examples)), replace=False)
    return [examples[index] for index in indices.tolist()]


@dataclass(frozen=True)
class EpochTrainer:
    run: Run
    config: OptimizationConfig
    max_epochs: int
    batch_size: int

    def fit[Example](
        self,
        stage_name: str,
        module: nn.Module,
        compute_loss: Callable[[Sequence[Example], Generator | None], Tensor],
        training_examples: Sequence[Example],
        validation_examples: Sequence[Example],
        learning_rate: float,
    ) -> None:
        """During validation `compute_loss` receives None as its generator, and must not augment."""
        steps_per_epoch = math.ceil(len(training_examples) / self.batch_size)

        def compute_validation_loss() -> float:
            batches = [
                validation_examples[start : start + self.batch_size]
                for start in range(0, len(validation_examples), self.batch_size)
            ]
            losses = [compute_loss(batch, None).item() for batch in batches]
            return float(np.average(losses, weights=list(map(len, batches))))

        # `budget_scale` has already scaled the example count, and with it `steps_per_epoch`.
        replace(self.run, budget_scale=1, min_count=1).fit(
            stage_name,
            module,
            lambda rng: compute_loss(sample_batch(training_examples, self.batch_size, rng), rng),
            self.max_epochs * steps_per_epoch,
            learning_rate,
            config=replace(
                self.config,
                compute_validation_loss=compute_validation_loss,
                steps_per_epoch=steps_per_epoch,
            ),
        )
