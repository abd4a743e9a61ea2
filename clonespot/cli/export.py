"""`export`: saves the frames that moderators dismissed, as authentic training images."""

import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from clonespot.cli.remote import RETRY_TIMEOUT_SECONDS, open_api_connection
from clonespot.cli.terminal import escape_unprintable, show_progress_bar
lazy from clonespot.client import ApiError, Client, Job

MAX_FRAMES_PER_JOB = 8  # further frames of one video would be near-duplicates
FATAL_ERROR_CODES = ("unreachable", "unauthorized")  # every remaining job would fail too


def export(
    output_directory: Annotated[Path, typer.Argument(metavar="DIR", file_okay=False)],
) -> None:
    """Save the flagged frames of dismissed cases, as hard negatives for `clonespot train`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    with open_api_connection(Client) as client:
        dismissed_jobs = list(client.jobs(decision="dismissed", verdict="forged"))
        client.patience = RETRY_TIMEOUT_SECONDS
        jobs = [job for job in dismissed_jobs if not job.media_deleted]
        failed_count = 0
        with show_progress_bar("Exporting", len(jobs)) as progress_bar:
            for job in jobs:
                try:
                    _save_flagged_frames(client, job, output_directory)
                except ApiError as error:
                    if error.code in FATAL_ERROR_CODES:
                        raise
                    failed_count += 1
                    progress_bar.fail_item(f"cannot export job {job.id}: {error}")
                else:
                    path_pattern = output_directory / f"{job.id}-*.png"
                    progress_bar.complete_item(escape_unprintable(path_pattern))
    deleted_count = len(dismissed_jobs) - len(jobs)
    print(
        f"Exported {len(jobs) - failed_count} cases; {failed_count} failed, "
        f"and the media of {deleted_count} more was deleted.",
        file=sys.stderr,
    )
    if failed_count:
        raise typer.Exit(1)


def _save_flagged_frames(client: Client, job: Job, output_directory: Path) -> None:
    # A segment is represented by its strongest frame. Still images and pages have no segments.
    segment_indices = [segment.frame for segment in job.segments]
    flagged_indices = (frame.index for frame in client.frames(job.id) if frame.clones)
    for frame_index in islice(segment_indices or flagged_indices, MAX_FRAMES_PER_JOB):
        path = output_directory / f"{job.id}-{frame_index}.png"
        path.write_bytes(client.picture(job.id, frame_index, "image.png"))
