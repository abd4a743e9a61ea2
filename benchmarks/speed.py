"""Measure the latency of each stage, of a single job and of each interface, with shipped models.

usage: python -m benchmarks.speed DIRECTORY [DIRECTORY...] [--most N]

Give a directory of small images and one of large images. Each is measured separately.
"""

import argparse
import io
import json
import time
from statistics import mean

from PIL import Image

from benchmarks.common import (
    get_cpu_seconds,
    list_files,
    measure_repeatedly,
    measure_seconds,
    print_timings,
    start_local_service,
)
from clonespot.media.decode import read_pixels
from clonespot.media.pillow_config import configure_pillow
from clonespot.models.process import configure_process
from clonespot.pipeline.pipeline import AnalysisOptions, Pipeline
from clonespot.settings import load_settings
from tests.support.images import encode_image
from tests.support.stack import ROOT, make_unique, run_clonespot

FORGERY_PATH = ROOT / "tests" / "samples" / "forged.jpg"


def benchmark_stages(pipeline, threshold, paths):
    screen, localizer = pipeline.screen_model, pipeline.localizer_model
    durations = {"decode": [], "screen": [], "localize": []}
    for path in paths:
        durations["decode"].append(measure_seconds(read_pixels, path, screen.max_pixels))
        pixels = read_pixels(path, screen.max_pixels)
        durations["screen"].append(measure_seconds(screen.screen, pixels))
        leads = screen.screen(pixels).leads
        durations["localize"].append(measure_seconds(localizer.localize, pixels, threshold, leads))
    for name, values in durations.items():
        print_timings(f"  {name}", values)


def benchmark_single_jobs(pipeline, threshold, paths, service):
    def run_job(content):
        service.wait_for_job(service.submit_job(content))

    latencies, overheads, options = [], [], AnalysisOptions(threshold)
    for content in (path.read_bytes() for path in paths):
        pipeline_seconds = measure_seconds(pipeline.analyze_file, io.BytesIO(content), options)
        latencies.append(measure_seconds(run_job, make_unique(content)))
        overheads.append(latencies[-1] - pipeline_seconds)
    print_timings("  HTTP, submission to result", latencies)
    print_timings("  the same, without decoding and the models", overheads)


def benchmark_commands(paths, service):
    cpu_start, wall_start = get_cpu_seconds(service.process), time.perf_counter()
    output = run_clonespot("submit", *paths, "--json", env=service.env).stdout
    wall_seconds = time.perf_counter() - wall_start
    cpu_seconds = get_cpu_seconds(service.process) - cpu_start
    localized_fraction = mean(json.loads(line)["localized"] for line in output.splitlines())
    print(
        f"  submit: {len(paths)} files in {wall_seconds:.1f} s, {localized_fraction:.0%} "
        f"localized, {cpu_seconds / len(paths) * 1000:.0f} CPU-ms each in all servers"
    )
    check_seconds = measure_seconds(run_clonespot, "check", *paths, env={})
    print(f"  check: {check_seconds:.1f} s, including startup")


def benchmark_rendering(path, service):
    """Time the image endpoints and review pages for a forgery with the dimensions of `path`."""
    with Image.open(path) as sample, Image.open(FORGERY_PATH) as forgery:
        content = encode_image(forgery.resize(sample.size), "JPEG", quality=92)
    job = service.wait_for_job(service.submit_job(make_unique(content), thorough=True))
    print(f"  a job of {job['width']}x{job['height']} that is {job['verdict']}:")
    frame_url, case_url = f"/v1/jobs/{job['id']}/frames/0", f"/review/jobs/{job['id']}"
    urls = [f"{frame_url}/{name}" for name in ("mask.png", "target.png", "overlay.jpg")]
    urls += ["/review", case_url, f"{case_url}/frames/0/thumbnail.jpg"]
    for url in urls:
        durations = measure_repeatedly(3, lambda url=url: service.http.get(url).raise_for_status())
        print_timings(f"    GET {url.replace(job['id'], 'ID')}", durations)
    return job


def main(directories, max_files=40):
    # One thread, as in each worker process on a small machine.
    settings = load_settings().model_copy(update={"threads": 1})
    configure_pillow()
    configure_process(settings.threads)
    pipeline, threshold = Pipeline.load(settings), settings.threshold
    with start_local_service({}) as service:
        # Warm up, so that each process has loaded its models.
        forgery = FORGERY_PATH.read_bytes()
        for job in [service.submit_job(make_unique(forgery)) for _ in range(6)]:
            service.wait_for_job(job)
        pipeline.analyze_file(io.BytesIO(forgery), AnalysisOptions(threshold, thorough=True))
        service.http.post("/review/sign-in", data={"key": service.env["CLONESPOT_API_KEY"]})
        for directory in directories:
            print(directory)
            paths = list_files(directory)[:max_files]
            benchmark_stages(pipeline, threshold, paths[:5])
            benchmark_single_jobs(pipeline, threshold, paths[:15], service)
            benchmark_commands(paths, service)
            job = benchmark_rendering(paths[0], service)
        print_timings("clonespot --help", measure_repeatedly(5, run_clonespot, "--help", env={}))
        durations = measure_repeatedly(5, run_clonespot, "status", job["id"], env=service.env)
        print_timings("clonespot status", durations)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", metavar="DIRECTORY")
    parser.add_argument("--most", dest="max_files", type=int, default=40, help="per directory")
    main(**vars(parser.parse_args()))
