"""Both stages on a GPU: parity with the CPU, and throughput against the conventional design.

usage: python -m benchmarks.device PHOTOS [PROCESSES ...] [--large DIRECTORY] [--device NAME]

It needs no servers, and fails if a result differs. Each count of PROCESSES (default 1) shares the
device and the cores as a worker's processes do. `--large` adds a directory of camera photos.
"""

import argparse
import io
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from itertools import cycle
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import torch

from clonespot.media.decode import read_pixels
from clonespot.models import registry
from clonespot.models.device import resolve_device
from clonespot.models.process import configure_process
from clonespot.pipeline.pipeline import AnalysisOptions, Pipeline
from clonespot.results import MODEL_STAGES
from clonespot.settings import Settings
from tests.support import parity

WARMUP_SECONDS, MEASURED_SECONDS = 4, 5
BARRIER_TIMEOUT_SECONDS = 60  # ends the benchmark if one process fails to start
PARITY_PHOTO_COUNT = 16
# The conventional design runs `custom-4` on every image, and `busternet-paper` on a third.
CONVENTIONAL_SHARES = {"custom-4": 1, registry.PAPER_LOCALIZER: 1 / 3}
CONVENTIONAL_BATCH_SIZE, CONVENTIONAL_SECONDS = 32, 1
START_TIME = time.perf_counter()


def print_progress(message):
    print(f"[{time.perf_counter() - START_TIME:3.0f} s] {message}", flush=True)


def check_parity(device, paths):
    photos = [read_pixels(path, 1_000_000) for path in paths[:PARITY_PHOTO_COUNT]]
    images = photos + parity.make_forgeries(photos)
    mismatch_count, f1_scores = parity.compare_with_cpu(images, device, batch_size=20)
    print_progress(
        f"{mismatch_count} of {len(images)} verdicts differ from the CPU's; pixel F1 of "
        f"{len(f1_scores)} masks: mean {np.mean(f1_scores):.4f}, minimum {min(f1_scores):.4f}"
    )
    return not mismatch_count and min(f1_scores) > 0.95


@torch.inference_mode()
def measure_conventional(device, batch_size, use_float16):
    """Return images per second of its networks only, on inputs that are already on the device."""
    seconds_per_image, device_type = 0, torch.device(device).type
    for name, share in CONVENTIONAL_SHARES.items():
        network = registry.build_network(name).eval().to(device)
        images = torch.rand(batch_size, 3, network.input_size, network.input_size, device=device)
        durations = []
        while len(durations) < 2 or sum(durations[1:]) < CONVENTIONAL_SECONDS:
            start = time.perf_counter()
            with torch.autocast(device_type, torch.float16, enabled=use_float16):
                network(images)
            torch.get_device_module(device).synchronize()
            durations.append(time.perf_counter() - start)
        seconds_per_image += share * np.median(durations[1:]) / batch_size
    return 1 / seconds_per_image


def measure_call_rate(function, thread_count):
    """Return calls per second, between the end of the warm-up and the deadline."""
    start = time.perf_counter() + WARMUP_SECONDS
    deadline = start + MEASURED_SECONDS

    def count_calls(_):
        """A call counts by the fraction of its duration that lies in the measured interval."""
        call_count = 0
        while (call_start := time.perf_counter()) < deadline:
            function()
            call_end = time.perf_counter()
            overlap = min(call_end, deadline) - max(call_start, start)
            call_count += max(overlap, 0) / (call_end - call_start)
        return call_count

    with ThreadPoolExecutor(thread_count) as pool:
        return sum(pool.map(count_calls, range(thread_count))) / MEASURED_SECONDS


@cache
def load_pipeline(device, thread_count):
    configure_process(thread_count)
    settings = Settings(device=device, threads=thread_count)
    return Pipeline.load(settings), AnalysisOptions(settings.threshold)


def measure_clonespot(device, thread_count, paths, barrier):
    """Return this process's images per second, from a file's bytes to its result and mask."""
    pipeline, options = load_pipeline(device, thread_count)
    contents = cycle([path.read_bytes() for path in paths])

    def analyze_next_file():
        pipeline.analyze_file(io.BytesIO(next(contents)), options)

    analyze_next_file()
    barrier.wait(BARRIER_TIMEOUT_SECONDS)
    return measure_call_rate(analyze_next_file, pipeline.get_concurrency(*MODEL_STAGES))


def report_throughput(device, process_count, workloads, conventional_rates):
    thread_count = max(1, cv2.getNumberOfCPUs() // process_count)
    context = get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(process_count, context) as pool:
        for name, paths in workloads.items():
            measure_rate = partial(measure_clonespot, device, thread_count, paths)
            rate = sum(pool.map(measure_rate, [manager.Barrier(process_count)] * process_count))
            ratios = ", ".join(
                f"{rate / other:.2f} times {key}" for key, other in conventional_rates.items()
            )
            print_progress(
                f"{name}, {process_count} processes: {rate:.1f} images per second; {ratios}"
            )


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("processes", type=int, nargs="*", default=[1])
    parser.add_argument("--large", type=Path)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    directories = {"everyday photos": arguments.photos, "camera photos": arguments.large}
    workloads = {name: sorted(path.iterdir()) for name, path in directories.items() if path}

    configure_process(1)
    device = str(resolve_device(arguments.device))
    print_progress("the CPU" if device == "cpu" else torch.cuda.get_device_name(device))
    has_parity = check_parity(device, workloads["everyday photos"])
    variants = {"single float32": (1, False)}
    if device != "cpu":  # a CPU emulates float16
        variants["batched float16"] = CONVENTIONAL_BATCH_SIZE, True
    conventional_rates = {}
    for name, options in variants.items():
        conventional_rates[name] = rate = measure_conventional(device, *options)
        print_progress(f"the conventional design, {name}: {rate:.1f} images per second")
    torch.cuda.empty_cache()
    for process_count in arguments.processes:
        report_throughput(device, process_count, workloads, conventional_rates)
    return not has_parity


if __name__ == "__main__":
    sys.exit(main())
