"""Dispatch each baseline model to its training recipe."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from clonespot.models import registry
from clonespot.models.baselines.busternet import BusterNet
from clonespot.models.baselines.classifiers import Classifier
from clonespot.training.baselines import short_recipe
from clonespot.training.baselines.busternet import train_busternet
from clonespot.training.baselines.classifiers import train_classifier
from clonespot.training.baselines.options import RecipeOptions
from clonespot.training.baselines.splits import LabeledImage, export_test_split
from clonespot.training.run import Run


def train_baseline(
    run: Run,
    model_name: str,
    options: RecipeOptions,
    datasets: Sequence[Sequence[LabeledImage]],
    manipulations: Sequence[LabeledImage],
    test_directory: Path,
) -> BusterNet | Classifier:
    """Train `model_name`, and export the held-out test split to `test_directory`."""
    model: BusterNet | Classifier = registry.build_network(model_name)
    run = replace(run, min_count=2)
    if isinstance(model, Classifier):
        test_shards = train_classifier(run, model, options, datasets)
    elif options.short:
        test_shards = short_recipe.train_busternet(run, model)
    else:
        test_shards = train_busternet(run, model, options, manipulations)
    export_test_split(test_shards, test_directory)
    return model
