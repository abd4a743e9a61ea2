"""`submit`: sends local files, or the objects under an S3 prefix, to the API."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, tee
from pathlib import Path
from typing import Annotated, Literal
lazy from concurrent.futures import ThreadPoolExecutor

import typer

from clonespot.cli import batch
from clonespot.cli.remote import RETRY_TIMEOUT_SECONDS, open_api_connection
from clonespot.errors import UserError
lazy from clonespot.cli.backfill import submit_prefix
lazy from clonespot.client import ApiError, Client, Job, Options, Refusal

MAX_CONCURRENT_UPLOADS = 4

type Submission = Job | Refusal | batch.FileReport
"""An accepted job, the API's rejection of a URL, or the error report of an upload."""


def submit(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...", help="Images, videos, directories to search, or s3://BUCKET/PREFIX."
        ),
    ],
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Print the jobs and exit.")] = False,
    as_json: batch.JsonOption = False,
    output_directory: batch.OutputDirectoryOption = None,
    thorough: batch.ThoroughOption = False,
    sample_fps: batch.SampleFpsOption = None,
    threshold: Annotated[
        float | None,
        typer.Option(help="The minimum score for `forged`. [default: the deployment's]"),
    ] = None,
    priority: Annotated[
        Literal["normal", "bulk"] | None,
        typer.Option(help="The scheduling class. [default: normal; bulk for s3://]"),
    ] = None,
) -> None:
    """Send images and videos to the API and print their verdicts."""
    if no_wait and output_directory:
        raise UserError("--out requires results, so it cannot be combined with --no-wait")
    if threshold is not None and not 0 < threshold <= 1:
        raise UserError(f"--threshold must be above 0 and at most 1, not {threshold}")
    prefix_urls = [path for path in paths if path.startswith("s3://")]
    local_paths = [path for path in paths if path not in prefix_urls]
    files = batch.find_files(local_paths, output_directory) if local_paths else []
    if output_directory:
        output_directory.mkdir(parents=True, exist_ok=True)
    options: Options = {"thorough": thorough, "sample_fps": sample_fps, "threshold": threshold}

    def get_report(path: str, on_progress: batch.ProgressCallback) -> batch.FileReport:
        submission = next(submissions)
        if isinstance(submission, Refusal):
            return batch.build_error_report(submission.error.code, submission.error.message)
        if not isinstance(submission, Job):
            return submission
        if no_wait:
            return submission.model_dump(mode="json")
        return _wait_for_report(client, submission, path, output_directory, on_progress)

    with open_api_connection(Client) as client:
        # Fail once on an invalid key or URL, instead of once per file.
        client.request("GET", "/v1/jobs", params={"limit": 1})
        client.patience = RETRY_TIMEOUT_SECONDS
        executor = ThreadPoolExecutor(MAX_CONCURRENT_UPLOADS)
        try:
            upload_file = partial(
                _upload_file, client, options | {"priority": priority or "normal"}
            )
            submissions: Iterator[Submission] = executor.map(upload_file, files)
            names: Iterable[str] = files
            if prefix_urls:  # the object count is unknown, so both sequences are lazy
                options["priority"] = priority or "bulk"
                for_urls, for_jobs = tee(
                    chain.from_iterable(submit_prefix(client, url, options) for url in prefix_urls)
                )
                names = chain(files, (url for url, _ in for_urls))
                submissions = chain(submissions, (job for _, job in for_jobs))
            batch.print_reports(names, get_report, as_json)
        finally:
            executor.shutdown(wait=False, cancel_futures=True)


def _upload_file(client: Client, options: Options, path: str) -> Job | batch.FileReport:
    try:
        file = batch.require_regular_file(path)
        return client.submit(file, **options | {"reference": batch.to_reference(path)})
    except ApiError as error:
        return batch.build_error_report(error.code, str(error))
    except OSError as error:
        return batch.build_unreadable_report(error)


def _wait_for_report(
    client: Client,
    job: Job,
    path: str,
    output_directory: Path | None,
    on_progress: batch.ProgressCallback,
) -> batch.FileReport:
    """Wait for `job` to end, and save its mask and overlay if there is an `output_directory`."""
    extra_fields = {}
    try:
        job = client.wait(job, on_progress)
        if output_directory and job.mask_url:
            names = ("mask.png", "overlay.jpg")
            images = (client.picture(job.id, job.frame or 0, name) for name in names)
            extra_fields = batch.save_result_images(output_directory, path, *images)
    except ApiError as error:
        extra_fields = batch.build_error_report(error.code, str(error))
    return job.model_dump(mode="json") | extra_fields
