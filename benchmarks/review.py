"""Measures opening a case in Chromium, and the effect of a huge image on another owner.

usage: python -m benchmarks.review DIRECTORY

DIRECTORY has camera photos of about 12 megapixels. Each gets one clone, whose result is written to
the database, so no model runs. The huge image is the first photo, tiled to 248 megapixels.
"""

import socket
import sys
import threading
import time
from contextlib import contextmanager

import cv2
import numpy as np
import psutil
from playwright.sync_api import expect, sync_playwright

from benchmarks.common import get_cpu_seconds, list_files, measure_seconds, start_local_service
from clonespot.media.decode import read_pixels
from clonespot.media.pillow_config import configure_pillow
from tests.support.review import CHROMIUM, Tenant, forge_image, replace_clones
from tests.support.stack import FAKE_MODELS

HUGE_SIZE = (18_200, 13_640)
ABANDONED_REQUEST_COUNT = 8
MAX_OPEN_CPU_SECONDS, MAX_NEIGHBOR_SECONDS, MAX_MEMORY_MIB = 0.5, 2, 1024


def create_forged_case(tenant, pixels, extension=".jpg"):
    clones, mask_png = forge_image(pixels, ((700, 700), (1900, 1800), 300, 25, 1.1))
    content = cv2.imencode(extension, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()
    job = tenant.create_case(content=content)
    replace_clones(tenant.service, job, clones, mask_png)
    return job


@contextmanager
def report_peak_memory(process, name, failures):
    is_done, samples = threading.Event(), [process.memory_info().rss]

    def sample_memory():
        while not is_done.wait(0.01):
            samples.append(process.memory_info().rss)

    threading.Thread(target=sample_memory, daemon=True).start()
    yield
    is_done.set()
    print(f"{name}: the API's peak memory is {max(samples) >> 20} MiB", flush=True)
    if max(samples) >> 20 >= MAX_MEMORY_MIB:
        failures.append(f"{name}: memory")


def measure_opening(page, api_process, name, job):
    """Return the API's CPU time until the aligned pair and the overview have loaded."""
    cpu_start, wall_start = get_cpu_seconds(api_process), time.perf_counter()
    page.goto(f"/review/jobs/{job['id']}")
    expect(page.locator("#viewer")).to_have_attribute("aria-busy", "false", timeout=120_000)
    wall_seconds = time.perf_counter() - wall_start
    page.wait_for_load_state("networkidle")
    cpu_seconds = get_cpu_seconds(api_process) - cpu_start
    assert page.locator("#viewer-error").is_hidden()
    print(f"{name}: opens in {cpu_seconds:.2f} s of API CPU time, {wall_seconds:.2f} s on screen")
    return cpu_seconds


def abandon_requests(tenant, path):
    url = tenant.service.http.base_url
    request = (
        f"GET {path} HTTP/1.1\r\nHost: test\r\nAuthorization: {tenant.headers['Authorization']}"
    )
    connections = [
        socket.create_connection((url.host, url.port)) for _ in range(ABANDONED_REQUEST_COUNT)
    ]
    for connection in connections:
        connection.sendall(f"{request}\r\n\r\n".encode())
    time.sleep(0.3)
    for connection in connections:
        connection.close()


def measure_neighbor(up, api_process, huge_tenant, huge_job, tenant, job):
    """Return the latency of `tenant`'s overlay after abandoned requests for the huge one."""

    def get_overlay(owner, owned_job):
        path = f"/v1/jobs/{owned_job['id']}/frames/0/overlay.jpg"
        up.http.get(path, headers=owner.headers).raise_for_status()

    cpu_start = get_cpu_seconds(api_process)
    abandon_requests(huge_tenant, f"/v1/jobs/{huge_job['id']}/frames/0/overlay.jpg")
    seconds = measure_seconds(get_overlay, tenant, job)
    get_overlay(huge_tenant, huge_job)
    cpu_seconds = get_cpu_seconds(api_process) - cpu_start
    print(
        f"another owner's overlay takes {seconds:.2f} s; it, {ABANDONED_REQUEST_COUNT} abandoned "
        f"huge overlays and a completed one take {cpu_seconds:.1f} s of CPU time"
    )
    return seconds


def run_benchmark(up, browser, photo_paths):
    failures, tenant, huge_tenant = [], Tenant(up), Tenant(up)
    api_process = psutil.Process(up.get_process("api").pid)
    page = browser.new_page(
        base_url=up.env["CLONESPOT_URL"], viewport={"width": 1440, "height": 900}
    )
    page.goto("/review")
    page.get_by_label("A moderator's key").fill(up.env["CLONESPOT_API_KEY"])
    with page.expect_navigation():
        page.keyboard.press("Enter")
    for path in photo_paths:
        job = create_forged_case(tenant, read_pixels(path, 10**8).copy())
        name = f"{path.name}, {job['width'] * job['height'] / 1e6:.1f} MP"
        if measure_opening(page, api_process, name, job) >= MAX_OPEN_CPU_SECONDS:
            failures.append(name)

    photo = read_pixels(photo_paths[0], 10**8)
    padding = [(0, total - side) for total, side in zip(HUGE_SIZE[::-1], photo.shape, strict=False)]
    for extension in (".jpg", ".png"):
        name = f"248 MP {extension}"
        huge_pixels = np.pad(photo, [*padding, (0, 0)], "wrap")
        huge_job = create_forged_case(huge_tenant, huge_pixels, extension)
        with report_peak_memory(api_process, name, failures):
            seconds = measure_neighbor(up, api_process, huge_tenant, huge_job, tenant, job)
            measure_opening(page, api_process, name, huge_job)
        if seconds >= MAX_NEIGHBOR_SECONDS:
            failures.append(f"{name}: another owner's latency")
    return failures


def main():
    if len(sys.argv) != 2 or not (photo_paths := list_files(sys.argv[1])):
        sys.exit(__doc__)
    configure_pillow()
    with start_local_service(FAKE_MODELS) as up, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        failures = run_benchmark(up, browser, photo_paths)
    sys.exit(f"missed the target: {'; '.join(failures)}" if failures else 0)


if __name__ == "__main__":
    main()
