import pytest
import torch
from rich.progress import Progress

from clonespot.models.layers import MLP
from clonespot.training import loop


def train_network(checkpoint_path, stop_after=None):
    torch.manual_seed(0)
    network, losses = MLP(4, 8), []

    def compute_loss(rng):
        if len(losses) == stop_after:
            raise KeyboardInterrupt
        inputs = torch.from_numpy(rng.standard_normal((32, 4), "f"))
        losses.append((network(inputs)[:, 0] - inputs.sum(1)).square().mean())
        return losses[-1]

    progress = Progress(disable=True)
    loop.fit(
        network,
        compute_loss,
        step_count=40,
        learning_rate=0.05,
        seed=3,
        checkpoint_path=checkpoint_path,
        progress=progress,
    )
    return network.state_dict(), losses


def test_fit_resumes_to_identical_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    uninterrupted, losses = train_network(tmp_path / "complete.safetensors")
    with pytest.raises(KeyboardInterrupt):
        train_network(tmp_path / "interrupted.safetensors", stop_after=15)

    resumed, remaining_losses = train_network(tmp_path / "interrupted.safetensors")

    assert losses[-1] < losses[0] / 4
    assert len(remaining_losses) == 25
    torch.testing.assert_close(resumed, uninterrupted, rtol=0, atol=0)
