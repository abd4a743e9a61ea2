import json

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from clonespot.cli import app
from clonespot.models import loading, registry
from clonespot.models.baselines.layers import BnInception, PercentilePooling, SelfCorrelation

PUBLISHED_PARAMETER_COUNTS = {
    "custom-1": 581_901_326,
    "custom-2": 143_308_206,
    "custom-3": 71_679_214,
    "custom-4": 16_911_406,
    "custom-5": 4_316_270,
    "vgg16-1": 362_015_566,
    "vgg16-2": 178_171_214,
    "vgg16-3": 185_250_638,
    "vgg16-4": 57_348_932 + 2058,  # Table 2 lists the last layer but omits it from the total
}


def test_busternet_parameter_count_and_output_shape():
    model = registry.build_network("busternet-paper")
    assert model.count_parameters() == 15_526_813
    with torch.inference_mode():
        assert model(torch.rand(1, 3, 48, 80)).shape == (1, 3, 48, 80)


@pytest.mark.parametrize("name", PUBLISHED_PARAMETER_COUNTS)
def test_classifier_parameter_count_and_output_shape(name):
    with torch.device("meta"):
        model = registry.build_network(name).eval()
        output = model(torch.empty(2, 3, model.input_size, model.input_size))
    assert model.count_parameters() == PUBLISHED_PARAMETER_COUNTS[name]
    assert output.shape == (2, 2)


def test_transferred_classifier_trains_only_dense_layers():
    with torch.device("meta"):
        parameters = registry.build_network("vgg16-2").parameters()
    trainable_count = sum(parameter.numel() for parameter in parameters if parameter.requires_grad)
    assert trainable_count == 170_535_950


def test_self_correlation_equals_pearson_correlation():
    features = torch.rand(1, 512, 3, 4)
    expected = np.corrcoef(features[0].flatten(1).T)
    assert SelfCorrelation()(features)[0].flatten(1).numpy() == pytest.approx(expected, abs=1e-5)


def test_self_correlation_of_constant_features_is_zero_with_finite_gradient():
    features = torch.zeros(1, 8, 2, 2, requires_grad=True)
    scores = SelfCorrelation()(features)
    scores.sum().backward()
    assert not scores.any() and features.grad.isfinite().all()


@pytest.mark.parametrize("length", [16, 256, 1024])
def test_percentile_pooling_keeps_evenly_spaced_ranks_except_the_first(length):
    scores = torch.rand(1, length, 1, 1, generator=torch.Generator().manual_seed(0))
    sorted_scores = sorted(scores.flatten().tolist(), reverse=True)
    percentiles = np.linspace(1 / (length - 1), 1, 256)
    expected = [sorted_scores[round(percentile * (length - 1))] for percentile in percentiles]
    assert PercentilePooling()(scores).flatten().tolist() == expected


def test_percentile_pooling_backpropagates_only_to_selected_scores():
    scores = torch.tensor([0.2, 1.0, 0.9, 0.1, 0.5]).view(1, 5, 1, 1).requires_grad_()
    PercentilePooling(2)(scores).sum().backward()
    assert scores.grad.flatten().tolist() == [0, 0, 1, 1, 0]


def test_fused_inception_block_equals_separate_convolutions():
    block, features = BnInception(4, 2, (5, 7, 11)).eval(), torch.randn(1, 4, 12, 12)
    separate = torch.cat([convolution(features) for convolution in block.convolutions], 1)
    assert torch.allclose(block(features), block.norm(separate).relu(), atol=1e-5)


def test_models_command_lists_every_model():
    output = CliRunner().invoke(app, ["models", "--json"]).stdout
    rows = {row.pop("name"): row for row in map(json.loads, output.splitlines())}
    shipped_names = {"busternet-paper", "similarity-screen", "busternet-aligned"}
    assert set(rows) == {*PUBLISHED_PARAMETER_COUNTS, *shipped_names}
    assert rows["custom-4"] == {"stage": "screen", "parameters": 16_911_406, "trained": False}
    assert rows["busternet-paper"]["stage"] == "localizer"


def test_loading_untrained_model_suggests_train_command():
    with pytest.raises(registry.ModelError, match="clonespot train PHOTOS --model vgg16-2"):
        loading.load_screen("vgg16-2")
