"""The rate of flags and the CPU time on authentic uploads, with decoding and default settings.

usage: python -m benchmarks.uploads DIRECTORY ...

Each directory gets a row. Flags have a 95% Wilson interval, and B is one pass of `busternet-paper`.
"""

import sys
import time
from statistics import fmean

from benchmarks.common import list_files
from benchmarks.conventional import measure_forward_ms
from benchmarks.generated import compute_wilson_interval, initialize_worker, load_pipeline
from clonespot.models import registry
from clonespot.pipeline.pipeline import AnalysisOptions
from clonespot.results import Verdict

ROW_FORMAT = "{:16} {:>28} {:>10} {:>16} {:>16}"


def measure_upload(path):
    """Return the result of `path` and its CPU time in milliseconds."""
    pipeline, threshold = load_pipeline()
    start = time.process_time()
    with path.open("rb") as file:
        result = pipeline.analyze_file(file, AnalysisOptions(threshold)).result
    return result, 1000 * (time.process_time() - start)


def format_row(name, measurements, busternet_ms):
    results, durations = zip(*measurements, strict=True)
    flag_count = sum(result.verdict == Verdict.FORGED for result in results)
    low, high = compute_wilson_interval(flag_count, len(results))
    return ROW_FORMAT.format(
        name,
        f"{flag_count}/{len(results)} ({low:.1%}-{high:.1%})",
        f"{fmean(result.localized for result in results):.0%}",
        *(f"{ms:.0f} (B/{busternet_ms / ms:.1f})" for ms in (fmean(durations), max(durations))),
    )


def main(directories):
    initialize_worker()
    busternet_ms = measure_forward_ms(registry.PAPER_LOCALIZER)
    measure_upload(list_files(directories[0])[0])  # loads the models
    print(ROW_FORMAT.format("directory", "flagged", "localized", "mean CPU-ms", "slowest"))
    for directory in directories:
        measurements = list(map(measure_upload, list_files(directory)))
        print(format_row(directory[-16:], measurements, busternet_ms), flush=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
