"""`evaluate`: measure models on labeled datasets, by the papers' protocols."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

from clonespot.cli.batch import JsonOption
from clonespot.cli.terminal import escape_unprintable, print_error
from clonespot.errors import UserError
lazy from clonespot.evaluation.attacks import resolve_attack_names
lazy from clonespot.evaluation.contact_sheet import draw_worst_cases
lazy from clonespot.evaluation.datasets import (
    SUPPORTED_LAYOUTS,
    Sample,
    read_dataset,
    subsample_evenly,
)
lazy from clonespot.evaluation.detector import Detector
lazy from clonespot.evaluation.report import Report
lazy from clonespot.evaluation.runner import run_evaluation
lazy from clonespot.media.pillow_config import configure_pillow
lazy from clonespot.models import registry
lazy from clonespot.models.process import configure_process
lazy from clonespot.settings import load_settings


def evaluate(
    directories: Annotated[
        list[Path],
        typer.Argument(exists=True, file_okay=False, help="Labeled datasets, one directory each."),
    ],
    model_choices: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            help="A model's name or weights file; repeat it to compare models. "
            "Default: the configured screen, followed by the configured localizer.",
        ),
    ] = None,
    attack_selectors: Annotated[
        list[str] | None,
        typer.Option("--attack", help="Also measure after post-processing: jpeg-20, noise, all."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Maximum number of images per class and dataset.")
    ] = None,
    output_directory: Annotated[
        Path | None,
        typer.Option(
            "--out", file_okay=False, help="Directory for the tables, JSON, plots and worst cases."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Measure models on images with ground truth."""

    settings, attacks = load_settings(), resolve_attack_names(attack_selectors or [])
    datasets = {
        name: _read_samples(name, directory, limit)
        for name, directory in _name_datasets(directories).items()
    }
    configure_pillow()
    configure_process(settings.threads)
    try:
        choices: list[str | None] = [*dict.fromkeys(model_choices)] if model_choices else [None]
        detectors = [Detector.load(choice, settings) for choice in choices]
    except registry.ModelError as error:
        raise UserError(str(error)) from error
    if output_directory:
        output_directory.mkdir(parents=True, exist_ok=True)

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, disable=not sys.stderr.isatty()) as progress:
        evaluations = [run_evaluation(item, datasets, attacks, progress) for item in detectors]
    report = Report(evaluations)
    if as_json:
        print(*(summary.model_dump_json() for summary in report.summaries), sep="\n")
    else:
        print(report.render_tables())
    if output_directory:
        report.write_files(output_directory)
        for index, (detector, evaluation) in enumerate(zip(detectors, evaluations, strict=True), 1):
            path = output_directory / f"worst-{index}.jpg"
            draw_worst_cases(detector, evaluation.list_unattacked_results(), path)
    for skipped_path, message in report.errors.items():
        print_error(f"skipped {skipped_path}: {message}")
    if report.errors:
        raise typer.Exit(1)


def _name_datasets(directories: list[Path]) -> dict[str, Path]:
    """Key each directory by its base name, or by its path if the base name is not unique."""
    names = [Path(os.path.abspath(directory)).name for directory in directories]
    return {
        escape_unprintable(name if names.count(name) == 1 else directory): directory
        for name, directory in zip(names, directories, strict=True)
    }


def _read_samples(dataset_name: str, directory: Path, limit: int | None) -> list[Sample]:
    dataset = read_dataset(directory)
    if not (samples := dataset.unspliced_samples):
        raise UserError(f"{directory} has no labeled images; expected {SUPPORTED_LAYOUTS}")
    if count := dataset.unlabeled_count + len(dataset.samples) - len(samples):
        print(f"{dataset_name}: skipped {count} spliced or unlabeled images", file=sys.stderr)
    return subsample_evenly(samples, limit) if limit else samples
