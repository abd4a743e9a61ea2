"""The Muon optimizer (Jordan et al.), for convolution kernels as well as matrices.

`torch.optim.Muon` takes only matrices, and orthogonalizes in bfloat16. On a CPU that emulates it,
that is a third of the mask decoder's training time.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS, NEWTON_SCHULZ_COEFFICIENTS = 5, (3.4445, -4.7750, 2.0315)
ADAM_UPDATE_RMS = 0.2  # updates are scaled to it, so that one learning rate suits both optimizers


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalized updates, and decoupled weight decay."""

    def __init__(self, kernels: Iterable[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            if kernel.grad is None:
                continue
            gradient = kernel.grad.movedim(1, -1).flatten(1)
            momentum = self.state[kernel].setdefault("momentum_buffer", torch.zeros_like(gradient))
            update = orthogonalize_matrix(
                gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            )
            step_size = group["lr"] * ADAM_UPDATE_RMS * max(update.shape) ** 0.5
            weights = kernel.mul_(1 - group["lr"] * group["weight_decay"]).movedim(1, -1)
            weights.sub_(update.reshape(weights.shape), alpha=step_size)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move the singular values of `matrix` close to 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix
