"""`compare`: replay stored jobs with a candidate, and report how their verdicts would change."""

import sys
from collections.abc import Sequence
from pathlib import Path
from threading import Event
from typing import Annotated
lazy from concurrent.futures import ThreadPoolExecutor

import typer

from clonespot.cli.serve import exit_on_database_error
from clonespot.cli.terminal import escape_unprintable, print_error, show_progress_bar
from clonespot.errors import UserError
lazy from clonespot.comparison.contact_sheet import write_contact_sheets
lazy from clonespot.comparison.replay import Replay, Replayer
lazy from clonespot.comparison.report import build_report, list_changes, render_report
lazy from clonespot.local.discovery import read_running_settings
lazy from clonespot.media.pillow_config import configure_pillow
lazy from clonespot.models.process import configure_process
lazy from clonespot.pipeline.pipeline import Pipeline
lazy from clonespot.results import MODEL_STAGES, Models
lazy from clonespot.settings import Settings, load_settings
lazy from clonespot.storage import open_storage
lazy from clonespot.store import database, schema
lazy from clonespot.store.comparison import StoredJob, select_jobs

MAX_JOB_COUNT = 100_000
_SERVICE_SETTINGS = "database_url", "storage_url", "screen", "localizer"


def compare(
    screen: Annotated[
        str | None,
        typer.Option(help="The candidate screen: a name or a weights file. [default: configured]"),
    ] = None,
    localizer: Annotated[
        str | None, typer.Option(help="The candidate localizer. [default: configured]")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The candidate threshold. [default: each job's own]")
    ] = None,
    max_cases: Annotated[
        int,
        typer.Option(
            "--cases",
            min=0,
            max=MAX_JOB_COUNT,
            help="Maximum number of confirmed cases, and of dismissed cases; the latest are used.",
        ),
    ] = 1000,
    clean_count: Annotated[
        int,
        typer.Option("--clean", min=0, max=MAX_JOB_COUNT, help="Size of the sample of clean jobs."),
    ] = 1000,
    output_directory: Annotated[
        Path,
        typer.Option("--out", file_okay=False, help="Directory for the report and the sheets."),
    ] = Path("comparison"),
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Run candidate models or a threshold on stored jobs, without changing them."""

    if threshold is not None and not 0 < threshold <= 1:
        raise UserError(f"--threshold must be above 0 and at most 1, not {threshold}")
    settings = _load_service_settings()
    settings.screen, settings.localizer = screen or settings.screen, localizer or settings.localizer
    storage = open_storage(settings.require("storage_url"))
    engine = database.create_engine(
        settings.require("database_url"),
        pool_pre_ping=True,  # a connection can stay idle throughout a long video
        execution_options={"postgresql_readonly": True},
    )
    configure_pillow()
    configure_process(settings.threads)
    with exit_on_database_error():
        with engine.connect() as db:
            schema.check_revision(db)
            jobs = select_jobs(db, max_cases, clean_count)
        if all(job.media_deleted for job in jobs):
            raise UserError("nothing to compare: no reviewed case or clean job has stored media")
        pipeline = Pipeline.load(settings)
        output_directory.mkdir(parents=True, exist_ok=True)
        replayer = Replayer(engine, storage, pipeline, threshold)
        replays = replayer.skip_erased_jobs(_replay_jobs(replayer, jobs))

        assert pipeline.screen_model and pipeline.localizer_model
        models = Models(
            screen=pipeline.screen_model.label, localizer=pipeline.localizer_model.label
        )
        report = build_report(replays, models, threshold, replayer.thresholds)
        print(report.model_dump_json() if as_json else render_report(report), flush=True)
        report_path = output_directory / "report.json"
        report_path.write_text(report.model_dump_json(indent=1), "utf-8")
        sheet_paths = write_contact_sheets(replayer, list_changes(replays), output_directory)
    engine.dispose()
    for path in (report_path, *sheet_paths):
        print(f"Saved {escape_unprintable(path)}", file=sys.stderr)
    for job in report.failed:
        print_error(f"job {job.id} ({job.decision or 'clean'}): {job.error.message}")
    if report.failed:
        raise typer.Exit(1)


def _load_service_settings() -> Settings:
    """Without CLONESPOT_DATABASE_URL, the latest running `up` supplies what is not set."""
    settings = load_settings()
    if not settings.database_url and (instances := read_running_settings()):
        for name in _SERVICE_SETTINGS:
            value = getattr(settings, name) or instances[0].get(f"CLONESPOT_{name.upper()}")
            setattr(settings, name, value)
    return settings


def _replay_jobs(replayer: Replayer, jobs: Sequence[StoredJob]) -> list[Replay]:
    stopped = Event()

    def abort_if_stopped() -> None:
        if stopped.is_set():
            raise KeyboardInterrupt

    replayer.pipeline.on_frame = abort_if_stopped  # so that Ctrl-C does not wait for a long video
    pool = ThreadPoolExecutor(replayer.pipeline.get_concurrency(*MODEL_STAGES))
    replays = []
    try:
        with show_progress_bar("Comparing", len(jobs)) as progress_bar:
            for replay in pool.map(replayer.replay_job, jobs):
                replays.append(replay)
                progress_bar.advance()
    finally:
        stopped.set()
        pool.shutdown(wait=False, cancel_futures=True)
    return replays
