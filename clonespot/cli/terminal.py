"""Terminal output. Text from users and servers is escaped, so it cannot emit control sequences."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

from clonespot import MIN_DIRECTION_CONFIDENCE

DETAIL_INDENT = " " * 9  # aligns detail lines with the name in a result's first line
MIN_REPORTED_SCALE_CHANGE = 0.02
MAX_LISTED_REGIONS = 4  # per repetition; a pattern can have hundreds


def escape_unprintable(value: object) -> str:
    """Backslash-escape control characters, and characters that stdout cannot encode."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value))
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def print_error(error: object) -> None:
    print("error:", "\n".join(map(escape_unprintable, str(error).split("\n"))), file=sys.stderr)


def format_result(name: str, result: dict[str, Any]) -> Iterator[str]:
    """Yield human-readable lines for the JSON form of a result or a job."""
    state = "error" if result["error"] else result["verdict"] or result["status"]
    columns = [f"{state:<7}", escape_unprintable(name)]
    if result["error"]:
        columns.append(escape_unprintable(result["error"]["message"]))
    elif result["verdict"]:
        columns.append(f"score {result['score']:.2f}" if result["localized"] else "screened")
    if result.get("id", name) != name:
        columns.append(f"job {escape_unprintable(result['id'])}")
    yield "  ".join(columns)
    for detail in _format_details(result):
        yield DETAIL_INDENT + detail


def _format_details(result: dict[str, Any]) -> Iterator[str]:
    for segment in result["segments"]:
        start, end = segment["start_ms"] / 1000, segment["end_ms"] / 1000
        yield f"from {start:.1f} s to {end:.1f} s; strongest in frame {segment['frame']}"
    if result["kind"] == "image" and result["frame"]:
        yield f"page {result['frame'] + 1}"
    yield from map(_format_clone, result["clones"])
    yield from map(_format_repetition, result.get("repetitions", ()))
    for image_kind in ("mask", "overlay"):
        if result.get(image_kind):
            yield f"{image_kind} {escape_unprintable(result[image_kind])}"


def _format_clone(clone: dict[str, Any]) -> str:
    source, target = _format_region(clone["source"]), _format_region(clone["target"])
    properties = [f"source {source} -> target {target}"]
    if clone["mirrored"]:
        properties.append("mirrored")
    if round(clone["rotation_degrees"]):
        properties.append(f"rotated {clone['rotation_degrees']:.0f} degrees")
    if abs(clone["scale"] - 1) >= MIN_REPORTED_SCALE_CHANGE:
        properties.append(f"scaled by {clone['scale']:.2f}")
    if clone["direction_confidence"] < MIN_DIRECTION_CONFIDENCE:
        properties.append("direction uncertain")
    return "; ".join(properties)


def _format_repetition(repetition: dict[str, Any]) -> str:
    regions = repetition["regions"]
    listed_regions = [_format_region(region) for region in regions[:MAX_LISTED_REGIONS]]
    if len(regions) > MAX_LISTED_REGIONS:
        listed_regions.append(f"{len(regions) - MAX_LISTED_REGIONS} more")
    category = escape_unprintable(repetition["category"]).replace("_", " ")
    return f"harmless repetition ({category}): {'; '.join(listed_regions)}"


def _format_region(region: dict[str, Any]) -> str:
    x, y, width, height = region["box"]
    return f"{width}x{height} at {x},{y}"


class ProgressBar:
    def __init__(self, progress: Progress, title: str, item_count: int | None) -> None:
        self._progress, self._completed_count = progress, 0
        self._task = progress.add_task(title, total=item_count)

    def set_item_progress(self, fraction: float) -> None:
        """Show that `fraction`, from 0 to 1, of the current item is complete."""
        self._progress.update(self._task, completed=self._completed_count + fraction)

    def complete_item(self, text: str) -> None:
        """Print `text` to stdout, and advance the bar by one item."""
        if sys.stdout.isatty() and not self._progress.disable:
            self._progress.console.out(text, highlight=False)  # prints above the bar
        else:
            print(text, flush=True)
        self.advance()

    def fail_item(self, error: object) -> None:
        """Print `error` to stderr, and advance the bar by one item."""
        print_error(error)
        self.advance()

    def advance(self) -> None:
        self._completed_count += 1
        self.set_item_progress(0)


@contextmanager
def show_progress_bar(title: str, item_count: int | None) -> Iterator[ProgressBar]:
    """Show a progress bar on stderr, if stderr is a terminal. `None` is an unknown total."""
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        disable=not sys.stderr.isatty(),
        redirect_stdout=False,
    ) as progress:
        yield ProgressBar(progress, title, item_count)
