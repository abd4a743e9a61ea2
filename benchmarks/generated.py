"""Detection and false-positive rates on generated retouching, screenshots and layouts.

Cases are made from the validation split of the photos, and cached in the output directory. Use a
new one for other photos. Retouching needs photos of at least 1440x1080, and disc-12mp 4000x3000.
"""

import argparse
import fnmatch
import io
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from statistics import NormalDist, fmean

import numpy as np
from PIL import Image

from benchmarks.generated_cases import KINDS, list_cases, write_case
from clonespot.media.masks import TARGET
from clonespot.media.pillow_config import configure_pillow
from clonespot.models.process import configure_process
from clonespot.pipeline.pipeline import AnalysisOptions, Pipeline
from clonespot.results import Verdict
from clonespot.settings import load_settings
from clonespot.training.data.photos import find_photos
from tests.support.forging import compute_pixel_f1

# The rows that pool several kinds.
GROUPS = {
    "all retouching": ("stamp", "heal", "fill"),
    "all re-encoded": ("stamp-reencoded", "heal-reencoded", "fill-reencoded"),
    "screenshot, long page": ("disc-screenshot", "disc-long-page"),
    "watermark, backdrop": ("disc-watermark", "disc-backdrop"),
    "four main layouts": ("panels", "mirror", "inset", "stickers"),
    "all forged": tuple(name for name, kind in KINDS.items() if kind.forge),
}
LEGEND = """\
flagged: the verdict is forged, with a 95% Wilson interval.
located: the F1 of source and target together exceeds 0.25.
F1: mean pixel F1 over all cases, of the target, and of source and target together.
kept: flagged, of the cases that are flagged before re-encoding, the attack or the layout.
screen: flagged, of the cases that --thorough flags.
category: the top repetition has the expected category, of the cases that report one."""
ROW_FORMAT = "{:22} {:>28} {:>7} {:>9} {:>7} {:>9} {:>9} {:>9} {:>7} {:>6}"
COLUMNS = "flagged", "located", "target F1", "both F1", "kept", "screen", "category", "CPU-ms"


def initialize_worker():
    configure_pillow()
    configure_process(1)


@cache
def load_pipeline():
    """Return this process's pipeline and the threshold."""
    settings = load_settings().model_copy(update={"threads": 1})
    return Pipeline.load(settings), settings.threshold


def analyze_case(case, thorough):
    pipeline, threshold = load_pipeline()
    with case.path.open("rb") as file:
        return pipeline.analyze_file(file, AnalysisOptions(threshold, thorough))


def evaluate_case(case):
    """Generate `case` if necessary, run the pipeline on it, and return a JSON record."""
    write_case(case)
    load_pipeline()  # loading is not timed
    start = time.process_time()
    analysis = analyze_case(case, thorough=False)
    result = analysis.result
    top_repetition = max(result.repetitions, key=lambda r: r.score, default=None)
    record = {
        "kind": case.kind_name,
        "index": case.index,
        "path": str(case.path),
        "photo": str(case.photo_path),
        "cpu_ms": 1000 * (time.process_time() - start),
        "score": result.score,
        "screen_score": result.screen_score,
        "flagged": result.verdict == Verdict.FORGED,
        "category": top_repetition and top_repetition.category,
    }
    if not KINDS[case.kind_name].forge:
        return record
    expected = np.asarray(Image.open(case.mask_path))
    predicted = np.zeros_like(expected)
    if analysis.mask_png:
        predicted = np.asarray(Image.open(io.BytesIO(analysis.mask_png)))
    thorough_result = result if result.localized else analyze_case(case, thorough=True).result
    return record | {
        "target_f1": compute_pixel_f1(predicted == TARGET, expected == TARGET),
        "both_f1": compute_pixel_f1(predicted > 0, expected > 0),
        "flagged_thorough": thorough_result.verdict == Verdict.FORGED,
    }


def compute_wilson_interval(success_count, trial_count):
    """Return the 95% Wilson score interval of a proportion."""
    z = NormalDist().inv_cdf(0.975)
    variance = success_count * (trial_count - success_count) / trial_count
    center, radius = success_count + z**2 / 2, z * (variance + z**2 / 4) ** 0.5
    return max(0, center - radius) / (trial_count + z**2), (center + radius) / (trial_count + z**2)


def format_count(outcomes):
    return f"{sum(outcomes)}/{len(outcomes)}" if outcomes else "-"


def format_row(name, records, flagged_cases):
    """Summarize `records`. `flagged_cases` holds the `(kind, index)` of every flagged case."""
    flags = [record["flagged"] for record in records]
    low, high = compute_wilson_interval(sum(flags), len(flags))
    forged = [record for record in records if "target_f1" in record]
    mask_cells = ["-"] * 3
    if forged:
        mask_cells = [sum(record["both_f1"] > 0.25 for record in forged)]
        mask_cells += [f"{fmean(r[key] for r in forged):.2f}" for key in ("target_f1", "both_f1")]
    kept = [
        r["flagged"] for r in forged if (KINDS[r["kind"]].baseline, r["index"]) in flagged_cases
    ]
    categories = [
        record["category"] == KINDS[record["kind"]].category
        for record in records
        if record["category"] and KINDS[record["kind"]].category
    ]
    return ROW_FORMAT.format(
        name,
        f"{format_count(flags)} {fmean(flags):.1%} ({100 * low:.1f}-{100 * high:.1f})",
        *mask_cells,
        format_count(kept),
        format_count([record["flagged"] for record in forged if record["flagged_thorough"]]),
        format_count(categories),
        round(fmean(record["cpu_ms"] for record in records)),
        len({record["photo"] for record in records}),
    )


def read_photo_sizes(directories):
    """Return the size of each validation photo. Unreadable files are reported and skipped."""
    sizes = {}
    for directory in directories:
        for photo in find_photos(directory)[1]:
            try:
                with Image.open(photo.path) as image:
                    sizes[photo.path] = image.size
            except OSError as error:
                print(f"skipping {photo.path}: {error}")
    return sizes


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"kinds: {', '.join(KINDS)}")
    parser.add_argument("photo_directories", nargs="+", type=Path)
    parser.add_argument("--out", dest="output_directory", type=Path, required=True)
    parser.add_argument("--count", type=int, default=200, help="cases of each kind")
    parser.add_argument("--processes", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--kinds", nargs="+", default=["*"], help="names or glob patterns")
    parser.add_argument("--generate-only", action="store_true", help="only fill the cache")
    arguments = parser.parse_args()
    if min(arguments.count, arguments.processes) < 1:
        parser.error("--count and --processes must be at least 1")
    for pattern in arguments.kinds:
        if not fnmatch.filter(KINDS, pattern):
            parser.error(f"--kinds {pattern!r} matches none of: {', '.join(KINDS)}")
    return arguments


def main():
    arguments = parse_arguments()
    configure_pillow()
    photo_sizes = read_photo_sizes(arguments.photo_directories)
    if not photo_sizes:
        raise SystemExit("photo_directories hold no photo of the validation split")
    cases_by_kind = {
        name: list_cases(name, photo_sizes, arguments.count, arguments.output_directory)
        for name in KINDS
        if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.kinds)
    }
    cases = [case for kind_cases in cases_by_kind.values() for case in kind_cases]
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(arguments.processes, context, initialize_worker) as pool:
        if arguments.generate_only:
            print(f"{len(list(pool.map(write_case, cases)))} cases are cached")
        else:
            results_path = arguments.output_directory / "results.jsonl"
            print_report(cases_by_kind, pool.map(evaluate_case, cases), results_path)


def print_report(cases_by_kind, pending_records, results_path):
    """Print each kind's row as its records arrive, and write the records to `results_path`."""
    print(ROW_FORMAT.format("kind", *COLUMNS, "photos"), flush=True)
    records, flagged_cases = [], set()
    with results_path.open("w") as results_file:
        for name, cases in cases_by_kind.items():
            if not cases:
                print(f"{name:22} no photo is large enough", flush=True)
                continue
            kind_records = [next(pending_records) for _ in cases]
            records += kind_records
            flagged_cases |= {(name, r["index"]) for r in kind_records if r["flagged"]}
            print(*map(json.dumps, kind_records), sep="\n", file=results_file, flush=True)
            print(format_row(name, kind_records, flagged_cases), flush=True)
    print()
    for name, kind_names in GROUPS.items():
        if group_records := [record for record in records if record["kind"] in kind_names]:
            print(format_row(name, group_records, flagged_cases))
    print(f"\n{LEGEND}")


if __name__ == "__main__":
    main()
