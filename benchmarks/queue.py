"""The queue's overhead with a no-op model, against a baseline of one Celery task per job.

usage: python -m benchmarks.queue [--jobs 1500] [--no-baseline]
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
from PIL import Image
from redis import Redis

from benchmarks.common import (
    get_cpu_seconds,
    measure_repeatedly,
    print_timings,
    start_local_service,
)
from clonespot.local import ports, supervisor
from tests.support.images import encode_image
from tests.support.stack import FAKE_MODELS, make_unique, suspend_component, wait_until

UPLOAD = encode_image(Image.new("RGB", (8, 8))) + bytes(
    200_000
)  # 200 KB that take no time to decode
CLIENT_COUNT = 16
POSTGRES_COUNTERS = """
    SELECT pg_current_wal_lsn() - '0/0', pg_current_xact_id()::text::bigint,
        (SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables
         WHERE relname IN ('jobs', 'frames'))"""


def run_jobs(http, count, has_unfinished_jobs):
    def submit_job(_):
        http.post("/v1/jobs", files={"file": make_unique(UPLOAD)}).raise_for_status()

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        list(pool.map(submit_job, range(count)))
    wait_until(lambda: not has_unfinished_jobs())


def measure_cpu_per_job(name, components, http, count, has_unfinished_jobs):
    """Return CPU-ms per job, summed over the servers and excluding the client."""
    run_jobs(http, 100, has_unfinished_jobs)  # to warm up
    before, start = (
        {component: get_cpu_seconds(p) for component, p in components.items()},
        time.perf_counter(),
    )
    run_jobs(http, count, has_unfinished_jobs)
    rate = count / (time.perf_counter() - start)
    cpu_ms = {
        component: (get_cpu_seconds(p) - before[component]) / count * 1000
        for component, p in components.items()
    }
    breakdown = ", ".join(f"{component} {ms:.2f}" for component, ms in cpu_ms.items())
    print(
        f"{name}: {sum(cpu_ms.values()):.2f} CPU-ms a job ({breakdown}); {rate:.0f} jobs a second"
    )
    return sum(cpu_ms.values())


def measure_clonespot(up, count):
    def read_counters():
        with Redis.from_url(up.env["CLONESPOT_REDIS_URL"]) as redis:
            return *up.execute_sql(POSTGRES_COUNTERS)[0], redis.info("stats")[
                "total_commands_processed"
            ]

    components = {
        name: up.get_process(name) for name in ("api", "worker", "postgres", "redis", "flower")
    }
    before = read_counters()
    cpu_ms = measure_cpu_per_job(
        "clonespot", components, up.http, count, lambda: up.execute_sql("SELECT FROM work LIMIT 1")
    )
    per_job = (float(b - a) / (count + 100) for a, b in zip(before, read_counters(), strict=True))
    print(
        "  a job: {:.0f} bytes of WAL, {:.1f} writing transactions, {:.0f} bytes stored, "
        "{:.1f} Redis commands".format(*per_job)
    )
    return cpu_ms


def measure_baseline(up, count):
    port, env = ports.find_free_port(), up.env | {"PLAIN_DIRECTORY": str(up.directory)}
    commands = {
        "api": f"uvicorn benchmarks.plain:api --port {port} --log-level warning",
        "worker": "celery -A benchmarks.plain:celery worker -c 2 --without-gossip --without-mingle",
    }
    up.execute_sql("CREATE TABLE plain_jobs (id uuid PRIMARY KEY, status text NOT NULL)")
    started = [
        supervisor.ManagedProcess(name, [sys.executable, "-m", *command.split()], up.directory, env)
        for name, command in commands.items()
    ]
    for component in started:
        component.start()
    try:
        components = {component.name: component.process for component in started}
        components |= {name: up.get_process(name) for name in ("postgres", "redis", "flower")}
        unfinished = "SELECT FROM plain_jobs WHERE status <> 'done' LIMIT 1"
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http:
            wait_until(lambda: ports.is_listening(port))
            return measure_cpu_per_job(
                "one task per job", components, http, count, lambda: up.execute_sql(unfinished)
            )
    finally:
        supervisor.stop_processes(started)


def main(count=1500, baseline=True):
    for model in ("NoOpScreen", "NoOpBatchScreen"):
        print("one image at a time" if model == "NoOpScreen" else "in batches, as on a GPU")
        measure_model(model, count, baseline)


def measure_model(model, count, baseline):
    with start_local_service(
        FAKE_MODELS | {"CLONESPOT_SCREEN": f"tests.support.fakes:{model}"}
    ) as up:
        cpu_ms = measure_clonespot(up, count)
        print_timings(
            "a single job, submission to result",
            measure_repeatedly(50, lambda: up.wait_for_job(up.submit_job(make_unique(UPLOAD)))),
        )
        if baseline:
            with suspend_component(up, "worker"), suspend_component(up, "api"):
                print(f"ratio: {cpu_ms / measure_baseline(up, count):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1500)
    parser.add_argument("--no-baseline", action="store_true")
    options = parser.parse_args()
    main(options.jobs, not options.no_baseline)
