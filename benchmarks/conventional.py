"""Compare CPU time with the conventional design, whose networks are timed in the same run.

usage: python -m benchmarks.conventional PHOTOS LARGE

PHOTOS is a directory of typical uploads, and LARGE one of authentic 12-megapixel camera photos.
"""

import io
import json
import sys
import time
from statistics import mean, median

import cv2
import torch

from benchmarks.common import get_cpu_seconds, list_files, measure_peak_mib, start_local_service
from clonespot.media.decode import read_image, read_pixels
from clonespot.media.pillow_config import configure_pillow
from clonespot.models import registry
from clonespot.models.process import configure_process
from clonespot.pipeline.pipeline import AnalysisOptions, Pipeline
from clonespot.settings import load_settings
from tests.support.forging import paste_disc
from tests.support.images import encode_image
from tests.support.stack import ROOT, make_unique, run_clonespot

FORGERY_PATH = ROOT / "tests" / "samples" / "forged.jpg"
IMAGE_SIZE = 512


def measure_cpu_ms(function, *args):
    """Return the median CPU time of three calls."""
    durations = []
    for _ in range(3):
        start = time.process_time()
        function(*args)
        durations.append(time.process_time() - start)
    return 1000 * median(durations)


@torch.inference_mode()
def measure_forward_ms(model_name):
    network = registry.build_network(model_name).eval()
    return measure_cpu_ms(network, torch.rand(1, 3, network.input_size, network.input_size))


def print_ratio(name, cpu_ms, baseline_ms, baseline_name="B"):
    ratio = baseline_ms / cpu_ms
    print(f"{name:<44} {cpu_ms:6.1f} CPU-ms, 1/{ratio:.1f} of {baseline_name}", flush=True)


def benchmark_stages(pipeline, threshold, photo_paths, large_paths, busternet_ms):
    screen, localizer = pipeline.screen_model, pipeline.localizer_model
    size = IMAGE_SIZE, IMAGE_SIZE
    images = [cv2.resize(read_pixels(path, 10**6), size) for path in photo_paths[:40]]

    def decode_and_screen(content):
        screen.screen(read_image(io.BytesIO(content), screen.max_pixels).pixels)

    contents = [encode_image(pixels, "JPEG", quality=90) for pixels in images]
    durations = [measure_cpu_ms(decode_and_screen, content) for content in contents]
    print_ratio("the screen on 512x512, decoding included", mean(durations), busternet_ms)
    forgeries = [paste_disc(pixels, (150, 170), (370, 340), rotation=20)[0] for pixels in images]
    durations = [measure_cpu_ms(localizer.localize, pixels, threshold) for pixels in forgeries]
    print_ratio("the localizer on a 512x512 forgery", mean(durations), busternet_ms)

    def run_both_stages(path):
        with path.open("rb") as file:
            pipeline.analyze_file(file, AnalysisOptions(threshold, thorough=True))

    durations = [measure_cpu_ms(run_both_stages, path) for path in large_paths]
    print_ratio("a large photo through both stages", mean(durations), busternet_ms)
    _, small_mib = measure_peak_mib("check", "--thorough", FORGERY_PATH)
    _, large_mib = measure_peak_mib("check", "--thorough", *large_paths)
    print(f"peak memory of check: {small_mib} MiB on a small image, {large_mib} MiB on large ones")


def benchmark_service(photo_paths, conventional_ms):
    with start_local_service({}) as service:
        # Warm up, so that each process has loaded its models.
        forgery = FORGERY_PATH.read_bytes()
        for job in [service.submit_job(make_unique(forgery)) for _ in range(8)]:
            service.wait_for_job(job)
        cpu_start, wall_start = get_cpu_seconds(service.process), time.perf_counter()
        output = run_clonespot("submit", *photo_paths, "--json", env=service.env).stdout
        wall_seconds = time.perf_counter() - wall_start
        cpu_seconds = get_cpu_seconds(service.process) - cpu_start
    count = len(photo_paths)
    localized_fraction = mean(json.loads(line)["localized"] for line in output.splitlines())
    print(f"{count} photos at {count / wall_seconds:.1f}/s, {localized_fraction:.0%} localized")
    cpu_ms = 1000 * cpu_seconds / count
    print_ratio("HTTP to Postgres, all servers", cpu_ms, conventional_ms, "the conventional design")


def main(photo_directory, large_directory):
    settings = load_settings().model_copy(update={"threads": 1, "device": "cpu"})
    configure_pillow()
    configure_process(settings.threads)
    pipeline = Pipeline.load(settings)
    busternet_ms = measure_forward_ms(registry.PAPER_LOCALIZER)
    conventional_ms = measure_forward_ms("custom-4") + busternet_ms / 3
    print(f"B: {busternet_ms:.0f} CPU-ms. Conventional design: {conventional_ms:.0f} per image.")
    photo_paths, large_paths = list_files(photo_directory), list_files(large_directory)
    benchmark_stages(pipeline, settings.threshold, photo_paths, large_paths, busternet_ms)
    benchmark_service(photo_paths, conventional_ms)


if __name__ == "__main__":
    main(*sys.argv[1:])
