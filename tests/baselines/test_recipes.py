import json
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from torch import nn
from typer.testing import CliRunner

from clonespot.cli import app
from clonespot.errors import UserError
from clonespot.evaluation.datasets import read_dataset
from clonespot.models import loading, registry
from clonespot.models.baselines import vgg
from clonespot.models.baselines.classifiers import Custom, Transferred2
from clonespot.models.baselines.preprocessing import to_input_tensor
from clonespot.training.baselines import losses, short_recipe
from clonespot.training.baselines.busternet import train_busternet
from clonespot.training.baselines.classifiers import train_classifier
from clonespot.training.baselines.descriptor import LinearDescriptor, compute_matching_loss
from clonespot.training.baselines.options import RecipeOptions
from clonespot.training.baselines.splits import export_test_split
from clonespot.training.baselines.trainer import (
    EpochTrainer,
    compute_inverse_time_scale,
    compute_plateau_scale,
)
from clonespot.training.loop import OptimizationConfig
from tests.support import images

FROZEN_OPTIONS = {"epochs": 1, "batch": 2, "no_filter": True, "freeze_trunks": True}


@cache
def get_initial_busternet():
    model = registry.build_network("busternet-paper")
    model.input_size = 64
    return model


@pytest.fixture
def model():
    return deepcopy(get_initial_busternet())


@pytest.fixture(autouse=True)
def shrink_custom_classifiers(monkeypatch):
    """test_networks.py covers the published input size, which costs 17 times as much."""
    monkeypatch.setattr(Custom, "input_size", 96)


def get_module_names(parameter_keys):
    return {".".join(key.split(".")[:2]) for key in parameter_keys}


def find_updated_modules(model):
    """Return the names of the submodules whose parameters differ from their initial values."""
    initial = dict(get_initial_busternet().named_parameters())
    return get_module_names(
        key for key, value in model.named_parameters() if not value.equal(initial[key])
    )


def list_checkpoint_names(run):
    return {path.stem for path in run.work_directory.glob("*.safetensors")}


@pytest.mark.parametrize(
    "validation_losses, expected_scale",
    [
        ([3, 2, 1], 1),
        ([1] * 10, 1),
        ([1] * 11, 0.5),
        ([1] * 11 + [0.5] * 11, 0.25),
        ([1] * 20, 0.5),
        ([1] * 21, 0),
    ],
)
def test_plateau_schedule_halves_after_10_epochs_and_stops_after_20(
    validation_losses, expected_scale
):
    assert compute_plateau_scale(0, validation_losses) == expected_scale


def test_inverse_time_schedule_halves_after_10_000_steps():
    assert compute_inverse_time_scale(10_000, []) == 0.5


def test_early_stopped_stage_takes_no_steps_on_resume(run):
    layer, training_batches = nn.Linear(1, 1), []

    def compute_constant_loss(batch, rng):
        if rng:
            training_batches.append(batch)
        return 0 * layer.weight.sum()

    config = OptimizationConfig(torch.optim.Adam, compute_plateau_scale)
    for _ in range(2):
        trainer = EpochTrainer(run, config, max_epochs=1000, batch_size=2)
        trainer.fit("constant", layer, compute_constant_loss, range(4), range(2), 0.1)
    assert len(training_batches) == 21 * 2


def test_published_recipe_trains_discriminator_and_every_module(run, model):
    test_shards = train_busternet(run, model, RecipeOptions(epochs=1, batch=2))
    expected_stages = {"custom-5", "mani-det", "simi-det", "fusion", "everything"}
    assert list_checkpoint_names(run) == expected_stages
    assert find_updated_modules(model) == get_module_names(dict(model.named_parameters()))
    assert "mani_det.trunk.features.0.weight" in model.state_dict()
    export_test_split(test_shards, test_directory := run.work_directory / "test")
    samples = read_dataset(test_directory).samples
    assert [bool(sample.mask_files) for sample in samples] == [True, True]


def test_frozen_backbones_are_not_saved_and_manipulations_train_mani_det(run, model, tmp_path):
    files = {"forged": images.make_forged_pixels(), "masks": images.make_true_mask()}
    for directory_name, pixels in files.items():
        (tmp_path / "real" / directory_name).mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / "real" / directory_name / "one.png")
    manipulations = read_dataset(tmp_path / "real").samples
    train_busternet(run, model, RecipeOptions(**FROZEN_OPTIONS), manipulations)
    step_counts = [
        safetensors.torch.load_file(run.work_directory / f"{name}.safetensors")["step"]
        for name in ("mani-det", "simi-det")
    ]
    assert step_counts == [2, 1]
    model.save(path := tmp_path / "weights")
    assert path.stat().st_size < 2e6
    image = torch.rand(1, 3, 64, 64)
    assert torch.allclose(loading.load_localizer(str(path), "cpu")(image), model(image))


@pytest.mark.parametrize("strategy", ["direct", "simi-det-only"])
def test_single_stage_strategy_trains_only_the_main_task(run, model, strategy):
    train_busternet(run, model, RecipeOptions(**FROZEN_OPTIONS, strategy=strategy))
    assert list_checkpoint_names(run) == {strategy}
    updated_modules = find_updated_modules(model)
    assert {"simi_det.decoder", "fusion.classifier"} <= updated_modules
    assert "simi_det.head" not in updated_modules
    mani_det_is_zero = not model.mani_det.decode(torch.rand(1, 512, 4, 4)).any()
    assert mani_det_is_zero == (strategy == "simi-det-only")


def test_short_recipe_saves_a_network_equivalent_to_the_trained_one(run, model, monkeypatch):
    recorded_logits, calibrate_bias = [], short_recipe._calibrate_bias

    def record_logits(model, examples):
        recorded_logits.append(losses.compute_main_logits(model, examples).detach())
        calibrate_bias(deepcopy(model), examples)

    monkeypatch.setattr(short_recipe, "_calibrate_bias", record_logits)
    for module in (short_recipe, losses):
        monkeypatch.setattr(module, "autocast_half", lambda _: torch.autocast("cpu", enabled=False))
    short_recipe.train_busternet(run, model)
    model.save(path := run.work_directory / "weights")
    assert path.stat().st_size < 7e6
    pixels = np.load(run.work_directory / "validation-000000.npy")["pixels"]
    logits = loading.load_localizer(str(path), "cpu")(to_input_tensor(pixels, "cpu"))
    (expected,) = recorded_logits
    assert (logits - expected).abs().mean() < 0.02 * expected.std((2, 3)).mean()


def test_exported_vgg_block_equals_linear_descriptor():
    features = torch.rand(2, 256, 16, 16)
    descriptor, backbone = LinearDescriptor(features), vgg.VggBackbone(vgg.BLOCK4_POOL)
    for parameter in descriptor.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    descriptor.export_weights(list(backbone.features[vgg.BLOCK3_POOL :]))
    expected = descriptor(features)
    assert (backbone(features, vgg.BLOCK3_POOL) - expected).abs().max() < 1e-3 * expected.std()


def test_matching_loss_is_low_only_if_source_is_best_match():
    origins = torch.full((1, 4, 4), torch.nan, dtype=torch.complex64)
    origins[0, 3, 2] = 1 + 0j
    pristine = origins.isnan()
    pristine[0, 0, 1] = False

    def compute_loss(matched_cell):
        correlation = torch.eye(16)
        correlation[14, matched_cell] = correlation[matched_cell, 14] = 0.9
        return compute_matching_loss(correlation.view(1, 16, 4, 4), origins, pristine)

    assert compute_loss(1) < 0.01 < 1 < compute_loss(4)


def test_transferred_classifier_trains_on_cached_features_of_each_flip(run):
    class SmallClassifier(Transferred2):
        input_size = 32

    model = SmallClassifier()
    initial_weight = model.head[1].weight.clone()
    train_classifier(run, model, RecipeOptions(epochs=1))
    assert np.load(run.work_directory / "features-training-000000.npy").shape == (4, 4, 512, 2, 2)
    assert not model.head[1].weight.equal(initial_weight)
    assert not any(key.startswith("trunk") for key in model.state_dict())


def test_classifier_trained_on_labeled_dataset_loads_as_screen(tmp_path, monkeypatch):
    """The forgeries are white and the originals black, so that a few steps separate them."""
    # tests/training covers the process pool, whose startup would take most of this test's time.
    monkeypatch.setattr(
        "clonespot.training.run.ProcessPoolExecutor", lambda *args, **kwargs: ThreadPoolExecutor(1)
    )
    for directory_name, level in (("ORIGINAL", 0), ("TAMPERED", 255)):
        (directory := tmp_path / "dataset" / directory_name).mkdir(parents=True)
        for index in range(5):
            Image.new("L", (60, 40), level).save(directory / f"Im{index}.bmp")
    options = ["--model", "custom-5", "--epochs", "2", "--batch", "2", "--out", str(tmp_path)]
    thread_count = torch.get_num_threads()
    training = CliRunner(env={"CLONESPOT_THREADS": "1"}).invoke(
        app, ["train", str(tmp_path / "dataset"), *options]
    )
    torch.set_num_threads(thread_count)
    weights_path = training.stdout.strip().removeprefix("export CLONESPOT_SCREEN=")
    assert loading.load_screen(weights_path).label.startswith("custom-5@")
    evaluation = CliRunner().invoke(
        app, ["evaluate", f"{tmp_path}/test", "--model", weights_path, "--json"]
    )
    summary = json.loads(evaluation.stdout)
    assert (summary["forged"], summary["authentic"]) == (1, 1)
    assert summary["picture"]["roc"] == {"auc": 1}


@pytest.mark.parametrize(
    "options, message",
    [
        ("--model resnet", "unknown model 'resnet'"),
        ("--epochs 2", "--epochs cannot be used with busternet-aligned"),
        ("--model custom-4 --strategy direct", "--strategy cannot be used with custom-4"),
        ("--model busternet-paper --short --batch 2", "--batch cannot be used with --short"),
        ("--model busternet-paper --manipulations .", "no forgeries with masks"),
        ("--model busternet-paper --strategy direct --manipulations .", "with --strategy direct"),
    ],
)
def test_train_rejects_ineffective_options(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    error = CliRunner().invoke(app, ["train", ".", "--out", "out", *options.split()]).exception
    assert isinstance(error, UserError) and message in str(error)
    assert not Path("out").exists()
