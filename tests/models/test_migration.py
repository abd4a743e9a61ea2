"""Weights files of release 0.1.0 load into the current architecture."""

from pathlib import Path

import pytest
import safetensors.torch
import torch

from clonespot.models import loading
from clonespot.models.layers import MLP
from clonespot.models.localization.fusion import compute_log_odds
from tests.support.forging import compute_pixel_f1, paste_disc

RELEASE = Path(__file__).parents[1] / "upgrade" / "f25e64c"
LOCALIZER_PATH = RELEASE / "busternet-aligned.safetensors"


def test_released_weights_detect_a_clone(photo):
    screen = loading.load_screen(str(RELEASE / "similarity-screen.safetensors"), "cpu")
    localizer = loading.load_localizer(str(LOCALIZER_PATH), "cpu")
    forged, _, target = paste_disc(photo, (170, 270), (600, 420), rotation=20)

    screening = screen.screen(forged)
    _, (finding,) = localizer.localize(forged, 0.5, screening.leads)

    assert screening.suspect
    assert compute_pixel_f1(finding.target, target) > 0.8
    assert localizer.localize(photo, 0.5)[1] == []


def test_upgraded_classifier_ignores_added_inputs():
    stored = safetensors.torch.load_file(LOCALIZER_PATH)
    released = MLP(121, 64).eval()
    released.load_state_dict({key: stored[f"fusion.judge.{key}"] for key in released.state_dict()})
    upgraded = loading.load_localizer(str(LOCALIZER_PATH), "cpu").fusion.judge
    torch.manual_seed(0)
    is_kept = ~torch.isin(torch.arange(121), 53 + torch.tensor([37, 38, 62, 63, 66, 67]))
    normalization = released[0]
    noise = torch.randn(50, 121) * normalization.running_var.sqrt()
    features = normalization.running_mean + is_kept * noise
    added = torch.randn(50, upgraded[0].num_features - 115)

    log_odds = compute_log_odds(upgraded(torch.cat([features[:, is_kept], added], 1)))

    assert log_odds[:, 0].tolist() == pytest.approx(released(features)[:, 0].tolist(), abs=0.02)
