"""With default settings: retry delays, behavior in outages, and latency beside a hostile owner.

usage: python -m benchmarks.recovery [--small-disk DIRECTORY]
"""

import argparse
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.common import (
    add_small_disk_option,
    measure_repeatedly,
    measure_seconds,
    print_timings,
    start_local_service,
)
from benchmarks.neighbor import build_allow_list_env, run_hostile_neighbor
from tests.support.barrier import JobBarrier
from tests.support.http_server import StubHttpServer
from tests.support.images import CLEAN_PNG, make_fault_png
from tests.support.outages import fail_over, fill_disk
from tests.support.stack import (
    FAKE_MODELS,
    kill_component,
    make_unique,
    submit_with_retries,
    suspend_component,
    suspend_processes,
    wait_until,
)

FAILOVER_SECONDS = 10
FULL_DISK_SECONDS = 40  # more than two lease periods


def measure_retry_delays(up, barrier):
    _, child = barrier.submit_blocked_job(up)
    for name in ("child", "worker"):
        start = time.perf_counter()
        (child if name == "child" else up.get_process(name)).kill()
        child = barrier.wait_for_blocked_process()
        print_timings(f"{name} killed, until its job is retried", [time.perf_counter() - start])
    with suspend_processes([child]):
        delay = measure_seconds(barrier.wait_for_blocked_process)
        print_timings("child suspended, until its job is retried", [delay])
    barrier.release()


def measure_outage(up, name, outage, duration=0):
    """Measure the API's responses within the context manager `outage`, and the recovery."""
    with outage, ThreadPoolExecutor(20) as pool:
        responses = list(pool.map(up.post_job, map(make_unique, [CLEAN_PNG] * 40)))
        time.sleep(duration)
        readiness = up.http.get("/readyz").status_code
    statuses = dict(Counter(response.status_code for response in responses))
    durations = [response.elapsed.total_seconds() for response in responses]
    print_timings(f"{name}: /readyz {readiness}, POST {statuses}", durations)
    start = time.perf_counter()
    up.wait_until_ready()
    up.wait_for_job(submit_with_retries(up, make_unique(CLEAN_PNG), name))
    print_timings("  from its end to a new job's result", [time.perf_counter() - start])


def measure_full_disk(up, directory):
    jobs = [up.submit_job(make_unique(make_fault_png("slow"))) for _ in range(100)]
    measure_outage(up, "full disk", fill_disk(directory), FULL_DISK_SECONDS)
    statuses = Counter(up.wait_for_job(job)["status"] for job in jobs)
    print(f"  jobs accepted before the disk filled: {dict(statuses)}")


def measure_hostile_neighbor(up, http_server):
    def fetch_url():
        url = http_server.add_url(make_unique(CLEAN_PNG))
        up.wait_for_job(up.http.post("/v1/jobs", files={"url": (None, url)}).json())

    def receive_webhook():
        up.submit_job(make_unique(CLEAN_PNG), webhook_url=(url := http_server.add_url(200)))
        wait_until(lambda: http_server.requests[url])

    with run_hostile_neighbor(up, http_server):
        print_timings("beside a hostile owner: a URL's result", measure_repeatedly(10, fetch_url))
        print_timings("  a webhook to the same host", measure_repeatedly(10, receive_webhook))


def main(small_disk):
    with tempfile.TemporaryDirectory() as directory, StubHttpServer() as http_server:
        env = FAKE_MODELS | build_allow_list_env(http_server)
        with start_local_service(env | {"TEST_BARRIER_DIRECTORY": directory}, small_disk) as up:
            measure_retry_delays(up, JobBarrier(Path(directory)))
            for component in ("redis", "postgres"):
                measure_outage(up, f"{component} killed", kill_component(up, component))
                measure_outage(up, f"{component} suspended", suspend_component(up, component))
            measure_outage(up, "failover", fail_over(up), FAILOVER_SECONDS)
            measure_hostile_neighbor(up, http_server)
            if small_disk:
                measure_full_disk(up, small_disk)
            else:
                print("full disk: not measured without --small-disk")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_small_disk_option(parser)
    main(parser.parse_args().small_disk)
