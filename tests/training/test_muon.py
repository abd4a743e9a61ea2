import pytest
import torch
from torch import nn

from clonespot.training.muon import Muon


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_updates_match_those_of_torch(shape):
    torch.manual_seed(0)
    actual, expected = (nn.Parameter(torch.ones(shape)) for _ in range(2))
    optimizers = {
        actual: Muon([actual], 0.1, weight_decay=0.5),
        expected: torch.optim.Muon([expected], 0.1, 0.5, adjust_lr_fn="match_rms_adamw"),
    }

    for gradient in torch.randn(3, *shape):
        for parameter, optimizer in optimizers.items():
            parameter.grad = gradient
            optimizer.step()

    torch.testing.assert_close(actual, expected, atol=0.005, rtol=0)
