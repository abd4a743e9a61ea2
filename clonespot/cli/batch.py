"""Options, file discovery and reporting shared by `check` and `submit`."""

import hashlib
import json
import os
import stat
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sized
from pathlib import Path
from typing import Annotated, Any

import typer

from clonespot import SAMPLE_FPS_RANGE
from clonespot.cli.terminal import format_result, show_progress_bar
from clonespot.errors import UserError
lazy from clonespot.results import Failure, Result

PathsArgument = Annotated[
    list[str], typer.Argument(metavar="PATH...", help="Images, videos, and directories to search.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
OutputDirectoryOption = Annotated[
    Path | None,
    typer.Option("--out", file_okay=False, help="Save each forgery's mask and overlay here."),
]
ThoroughOption = Annotated[
    bool, typer.Option("--thorough", help="Run the localizer regardless of the screen's result.")
]
SampleFpsOption = Annotated[
    float | None,
    typer.Option(
        min=SAMPLE_FPS_RANGE[0],
        max=SAMPLE_FPS_RANGE[1],
        help="Frames to analyze per second of video. [default: 2]",
    ),
]

ProgressCallback = Callable[[float], None]
"""Receives the completed fraction of the current file."""
FileReport = dict[str, Any]
"""The JSON form of one file's result or job."""

_MAX_STEM_BYTES = 200  # leaves room for the hash and suffix within the 255-byte file name limit
MAX_REFERENCE_LENGTH = 512  # the API's limit
_OUTPUT_SUFFIXES = {"mask": ".mask.png", "overlay": ".overlay.jpg"}


def find_files(paths: list[str], output_directory: Path | None) -> list[str]:
    """Expand the directories in `paths`, skipping hidden files and earlier output.

    There is no filter by extension, because a file's name does not determine its format.
    """
    files = [
        file
        for path in paths
        for file in (_walk_directory(path, output_directory) if os.path.isdir(path) else [path])
    ]
    if not files:
        raise UserError(f"there are no files in {', '.join(paths)}")
    return files


def _walk_directory(root: str, output_directory: Path | None) -> list[str]:
    """List files recursively, following symlinks once. Unreadable directories are listed too."""
    files: list[str] = []
    visited = {os.path.realpath(root)}
    real_output_directory = output_directory and os.path.realpath(output_directory)
    for parent, subdirectories, file_names in os.walk(
        root, onerror=lambda error: files.append(error.filename), followlinks=True
    ):
        real_paths = {
            name: os.path.realpath(os.path.join(parent, name)) for name in sorted(subdirectories)
        }
        subdirectories[:] = [
            name for name, path in real_paths.items() if name[0] != "." and path not in visited
        ]
        visited.update(real_paths.values())
        is_output_directory = os.path.realpath(parent) == real_output_directory
        skipped_suffixes = tuple(_OUTPUT_SUFFIXES.values()) if is_output_directory else ()
        files.extend(
            os.path.join(parent, name)
            for name in sorted(file_names)
            if name[0] != "." and not name.endswith(skipped_suffixes)
        )
    return files


def require_regular_file(path: str) -> Path:
    """Return `path`, or raise `OSError` if it is not a regular file."""
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        os.listdir(path)  # `find_files` returns only unreadable directories; this raises the cause
    if not stat.S_ISREG(mode):  # reading a FIFO could block indefinitely
        raise OSError("not a regular file")
    return Path(path)


def to_reference(path: str) -> str:
    """Return `path` as a valid job `reference`: bytes that are not UTF-8 are backslash-escaped,
    and an overlong path keeps its end.
    """
    text = path.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return text if len(text) <= MAX_REFERENCE_LENGTH else f"…{text[1 - MAX_REFERENCE_LENGTH :]}"


def build_error_report(code: str, message: str) -> FileReport:
    return Result(error=Failure(code=code, message=message)).model_dump(mode="json")


def build_unreadable_report(error: OSError) -> FileReport:
    return build_error_report("unreadable_file", f"cannot read the file: {error.strerror or error}")


def save_result_images(
    output_directory: Path, path: str, mask: bytes, overlay: bytes
) -> FileReport:
    """Write `mask` and `overlay`, and return their paths.

    The file names include a hash of the absolute `path`, so that equal base names do not collide.
    """
    base_name = os.fsencode(Path(path).name)[:_MAX_STEM_BYTES].decode(errors="ignore")
    path_hash = hashlib.sha256(os.fsencode(os.path.abspath(path))).hexdigest()[:12]
    saved_paths = {}
    for image_kind, content in (("mask", mask), ("overlay", overlay)):
        image_path = output_directory / f"{base_name}-{path_hash}{_OUTPUT_SUFFIXES[image_kind]}"
        image_path.write_bytes(content)
        saved_paths[image_kind] = str(image_path)
    return saved_paths


def print_reports(
    files: Iterable[str], get_report: Callable[[str, ProgressCallback], FileReport], as_json: bool
) -> None:
    """Print each file's report, in order. Exit with status 1 if any report has an error."""
    outcome_counts: Counter[str] = Counter()
    file_count = len(files) if isinstance(files, Sized) else None
    with show_progress_bar("Analyzing", file_count) as progress_bar:
        for path in files:
            report = {"path": path, "mask": None, "overlay": None}
            report |= get_report(path, progress_bar.set_item_progress)
            text = json.dumps(report) if as_json else "\n".join(format_result(path, report))
            progress_bar.complete_item(text)
            outcome_counts["failed" if report["error"] else report["verdict"] or "queued"] += 1
    if outcome_counts.total() > 1 and not as_json:
        summary = ", ".join(f"{count} {outcome}" for outcome, count in outcome_counts.items())
        print(summary, file=sys.stderr)
    if outcome_counts["failed"]:
        raise typer.Exit(1)
