"""`train`: train a model's weights from directories of authentic photos."""

import hashlib
import os
import shlex
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from clonespot.errors import UserError
from clonespot.training.baselines.options import RecipeOptions, Strategy
lazy from clonespot.evaluation.datasets import SUPPORTED_LAYOUTS, Sample, read_dataset
lazy from clonespot.media.pillow_config import configure_pillow
lazy from clonespot.models import loading, registry
lazy from clonespot.models.checkpoints import Network
lazy from clonespot.models.device import resolve_device
lazy from clonespot.models.localization.localizer import BusterNetAligned
lazy from clonespot.models.process import configure_process
lazy from clonespot.settings import load_settings
lazy from clonespot.training import budget, recipe
lazy from clonespot.training.baselines import recipes as baseline_recipes
lazy from clonespot.training.data.photos import filter_readable_photos, find_photos
lazy from clonespot.training.run import Run, open_run

type RunFactory = Callable[..., AbstractContextManager[Run]]


def train(
    photos: Annotated[
        list[Path],
        typer.Argument(
            exists=True,
            file_okay=False,
            help="Directories of authentic photos. The classifiers also take labeled datasets.",
        ),
    ],
    output_directory: Annotated[
        Path,
        typer.Option("--out", file_okay=False, help="Directory for the weights and checkpoints."),
    ],
    model: Annotated[
        str | None,
        typer.Option(help="A name from `clonespot models`. Default: both default models."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1)] = 0,
    budget_scale: Annotated[
        float,
        typer.Option(
            "--effort", min=0.0001, max=1000, help="Scales the number of samples and steps."
        ),
    ] = 1.0,
    fine_tune: Annotated[
        bool, typer.Option("--fine-tune", help="Start from the configured localizer's weights.")
    ] = False,
    calibration: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="Authentic uploads that only bound the rate of flags. Repeatable.",
        ),
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="Baselines: maximum number of epochs per stage.")
    ] = None,
    batch_size: Annotated[
        int, typer.Option("--batch", min=1, help="Baselines: batch size.")
    ] = RecipeOptions.batch,
    mild_transforms: Annotated[
        bool, typer.Option("--gentle", help="Baselines: larger clones with milder transforms.")
    ] = False,
    no_flips: Annotated[
        bool, typer.Option("--no-flips", help="Classifiers: disable flip augmentation.")
    ] = False,
    strategy: Annotated[
        Strategy, typer.Option(help="busternet-paper: the training strategy.")
    ] = RecipeOptions.strategy,
    freeze_backbones: Annotated[
        bool, typer.Option("--freeze-trunks", help="busternet-paper: freeze the VGG16 backbones.")
    ] = False,
    no_filter: Annotated[
        bool, typer.Option("--no-filter", help="busternet-paper: do not discard obvious samples.")
    ] = False,
    manipulations: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="busternet-paper: forgeries with masks, for Mani-Det.",
        ),
    ] = None,
    short: Annotated[
        bool, typer.Option("--short", help="busternet-paper: the recipe of the shipped weights.")
    ] = False,
) -> None:
    """Train a model on forgeries synthesized from photos. Run it again to resume."""

    options = RecipeOptions(
        epochs, batch_size, mild_transforms, no_flips, strategy, freeze_backbones, no_filter, short
    )
    if model is None or model == registry.DEFAULT_SCREEN:
        model = registry.DEFAULT_LOCALIZER
    _validate_options(
        model,
        options,
        fine_tune=fine_tune,
        manipulations=bool(manipulations),
        calibration=bool(calibration),
    )

    settings = load_settings()
    configure_pillow()
    configure_process(settings.threads)
    try:
        create_run = partial(
            open_run,
            work_directory=output_directory / "work",
            seed=seed,
            budget_scale=budget_scale,
            device=resolve_device(settings.device),
        )
        test_directory = output_directory / "test"
        if model == registry.DEFAULT_LOCALIZER:
            initial_weights = (settings.localizer or model) if fine_tune else None
            networks = _train_default_models(create_run, photos, initial_weights, calibration or [])
        else:
            networks = [
                _train_baseline(
                    create_run, photos, manipulations or [], model, options, test_directory
                )
            ]
    except registry.ModelError as error:
        raise UserError(str(error)) from error
    for network in networks:
        path = (output_directory / f"{network.name}.safetensors").resolve()
        network.save(path)
        print(f"export CLONESPOT_{registry.STAGES[network.name].upper()}={shlex.quote(str(path))}")
    if model != registry.DEFAULT_LOCALIZER:
        command = shlex.join(["clonespot", "evaluate", str(test_directory), "--model", str(path)])
        print(f"To evaluate it on its test split: {command}", file=sys.stderr)


def _validate_options(model: str, options: RecipeOptions, **flags: bool) -> None:
    """Reject an unknown `model`, and any option that would have no effect on it."""
    if model not in registry.STAGES:
        raise UserError(f"unknown model {model!r}; choose from: {', '.join(registry.STAGES)}")
    common_options = {"epochs", "batch", "gentle"}
    busternet_options = common_options | {"strategy", "freeze_trunks", "no_filter"}
    if model == registry.DEFAULT_LOCALIZER:
        allowed, context = {"fine_tune", "calibration"}, model
    elif model != registry.PAPER_LOCALIZER:
        allowed, context = common_options | {"no_flips"}, model
    elif options.short:
        allowed, context = {"short"}, "--short"
    elif options.strategy != Strategy.STAGE_WISE:
        allowed, context = busternet_options, f"--strategy {options.strategy}"
    else:
        allowed, context = busternet_options | {"manipulations"}, model
    defaults = asdict(RecipeOptions())
    given = {name for name, value in asdict(options).items() if value != defaults[name]}
    given |= {name for name, is_set in flags.items() if is_set}
    if invalid := sorted(given - allowed):
        raise UserError(f"--{', --'.join(invalid).replace('_', '-')} cannot be used with {context}")


def _train_default_models(
    create_run: RunFactory,
    directories: list[Path],
    initial_weights: str | None,
    calibration_directories: list[Path],
) -> list[Network]:
    initial = loading.load_localizer(initial_weights, "cpu") if initial_weights else None
    if initial is not None and not isinstance(initial, BusterNetAligned):
        raise UserError(
            f"only {registry.DEFAULT_LOCALIZER} can be fine-tuned, not {initial_weights}"
        )
    with create_run(directories, initial_weights=initial.label if initial else None) as run:
        localizer = (initial or BusterNetAligned()).requires_grad_()
        uploads = [
            photo
            for path in calibration_directories
            for split in find_photos(path)
            for photo in split
        ]
        uploads = filter_readable_photos(uploads, run.pool, run.progress)
        budgets = budget.FINE_TUNING if initial else budget.FROM_SCRATCH
        return [recipe.train_models(run, localizer, budgets, uploads), localizer]


def _train_baseline(
    create_run: RunFactory,
    directories: list[Path],
    manipulation_directories: list[Path],
    model: str,
    options: RecipeOptions,
    test_directory: Path,
) -> Network:
    datasets = [read_dataset(directory) for directory in directories]
    # If any dataset has forgeries, one with only authentic/ images supplies negatives for it.
    has_forgeries = any(sample.forged for dataset in datasets for sample in dataset.samples)
    labeled = [item.unspliced_samples for item in datasets if has_forgeries and item.samples]
    photos = [item.directory for item in datasets if not (has_forgeries and item.samples)]
    manipulations = [
        sample
        for directory in manipulation_directories
        for sample in _read_masked_samples(directory)
    ]
    if labeled and model == registry.PAPER_LOCALIZER:
        raise UserError(f"{model} needs authentic photos; pass forgeries with --manipulations")
    file_names = b"\0".join(
        os.fsencode(sample.path.name) for samples in (*labeled, manipulations) for sample in samples
    )
    # These keys are stored in plan.json, which a resumed run must match.
    plan = {"model": model, "labelled pictures": hashlib.sha256(file_names).hexdigest()}
    with create_run(photos, initial_weights=None, extra_plan=plan | asdict(options)) as run:
        return baseline_recipes.train_baseline(
            run, model, options, labeled, manipulations, test_directory
        )


def _read_masked_samples(directory: Path) -> list[Sample]:
    if not (samples := [sample for sample in read_dataset(directory).samples if sample.mask_files]):
        raise UserError(f"{directory} has no forgeries with masks; expected {SUPPORTED_LAYOUTS}")
    return samples
