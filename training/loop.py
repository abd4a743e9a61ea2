"""The training loop of every network, with checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from numpy.random import Generator
from rich.progress import Progress
from torch import Tensor, nn
from torch.optim import Optimizer

from clonespot.errors import UserError
from clonespot.training.muon import Muon

CHECKPOINT_SECONDS = 60
WARMUP_FRACTION = 0.02
DECAY_FRACTION = 0.6

LearningRateSchedule = Callable[[int, list[float]], float]
"""Maps the step and the validation losses to a learning-rate factor. 0 ends training."""


@dataclass(frozen=True)
class OptimizationConfig:
    """Replaces the default: Muon and AdamW, gradient clipping and a trapezoidal schedule."""

    create_optimizer: Callable[[list[nn.Parameter], float], Optimizer]
    schedule: LearningRateSchedule | None = None
    compute_validation_loss: Callable[[], float] | None = None
    steps_per_epoch: int = 1


def fit(
    module: nn.Module,
    compute_loss: Callable[[Generator], Tensor],
    *,
    step_count: int,
    learning_rate: float,
    seed: int,
    checkpoint_path: Path,
    progress: Progress,
    weight_decay: float = 0.03,
    config: OptimizationConfig | None = None,
) -> None:
    """Minimize `compute_loss`, which draws its own batch. Resume from `checkpoint_path`."""
    if config:
        optimizers = [config.create_optimizer(list(module.parameters()), learning_rate)]
    else:
        # Muon is more sample-efficient than Adam, but does not suit vectors or narrow outputs.
        kernels = [p for p in module.parameters() if p.ndim in (2, 4) and len(p) >= 8]
        other_parameters = [
            p for p in module.parameters() if all(p is not kernel for kernel in kernels)
        ]
        optimizers = [
            Muon(kernels, learning_rate, weight_decay),
            torch.optim.AdamW(other_parameters, learning_rate, weight_decay=0),
        ]
    schedule = (
        config and config.schedule or (lambda step, _: _compute_trapezoid_factor(step, step_count))
    )
    first_step, validation_losses = (
        _load_checkpoint(checkpoint_path, module, optimizers)
        if checkpoint_path.exists()
        else (0, [])
    )
    task = progress.add_task(checkpoint_path.stem, total=step_count, completed=first_step)
    last_save_time, mean_loss = time.monotonic(), 0.0
    module.train()
    for step in range(first_step, step_count):
        if not (rate_factor := schedule(step, validation_losses)):
            break
        module.zero_grad()
        batch_loss = compute_loss(np.random.default_rng([seed, step]))
        batch_loss.backward()
        if not config:
            nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        elif not math.isfinite(batch_loss.item()):
            raise UserError(
                f"{checkpoint_path.stem} diverged; try a larger --batch or another --seed"
            )
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate * rate_factor
            optimizer.step()
        mean_loss += (batch_loss.item() - mean_loss) / min(step - first_step + 1, 200)
        if config and config.compute_validation_loss and (step + 1) % config.steps_per_epoch == 0:
            module.eval()
            with torch.no_grad():
                validation_losses.append(config.compute_validation_loss())
            module.train()
        status = f"loss {mean_loss:.4f}" + (
            f", validation {validation_losses[-1]:.4f}" if validation_losses else ""
        )
        progress.update(task, advance=1, description=f"{checkpoint_path.stem}, {status}")
        is_last_step = step + 1 == step_count or not schedule(step + 1, validation_losses)
        if is_last_step or time.monotonic() - last_save_time > CHECKPOINT_SECONDS:
            _save_checkpoint(checkpoint_path, module, optimizers, step + 1, validation_losses)
            last_save_time = time.monotonic()
    module.eval()


def _compute_trapezoid_factor(step: int, step_count: int) -> float:
    fraction = (step + 1) / (step_count + 1)
    return min(fraction / WARMUP_FRACTION, 1, (1 - fraction) / DECAY_FRACTION)


def _save_checkpoint(
    path: Path,
    module: nn.Module,
    optimizers: list[Optimizer],
    step: int,
    validation_losses: list[float],
) -> None:
    tensors = {f"module/{key}": value for key, value in module.state_dict().items()}
    for optimizer_index, optimizer in enumerate(optimizers):
        for parameter_index, state in optimizer.state_dict()["state"].items():
            tensors |= {
                f"{optimizer_index}/{parameter_index}/{key}": value for key, value in state.items()
            }
    tensors["step"] = torch.tensor(step)
    tensors["losses"] = torch.tensor(validation_losses, dtype=torch.float64)
    temporary_path = path.with_suffix(".partial")
    safetensors.torch.save_file(
        {k: v.cpu().contiguous() for k, v in tensors.items()}, temporary_path
    )
    temporary_path.replace(path)


def _load_checkpoint(
    path: Path, module: nn.Module, optimizers: list[Optimizer]
) -> tuple[int, list[float]]:
    tensors = safetensors.torch.load_file(path)
    step, validation_losses = (
        int(tensors.pop("step")),
        tensors.pop("losses", torch.empty(0)).tolist(),
    )
    weights, states = {}, [optimizer.state_dict() for optimizer in optimizers]
    for name, value in tensors.items():
        match name.split("/"):
            case ["module", key]:
                weights[key] = value
            case [optimizer_index, parameter_index, key]:
                states[int(optimizer_index)]["state"].setdefault(int(parameter_index), {})[key] = (
                    value
                )
    module.load_state_dict(weights)
    for optimizer, state in zip(optimizers, states, strict=True):
        optimizer.load_state_dict(state)
    return step, validation_losses
