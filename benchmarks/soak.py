"""Checks that jobs complete exactly once under random faults, then looks for memory leaks.

usage: python -m benchmarks.soak [--jobs 5000] [--seed 0] [--batches] [--small-disk DIRECTORY]

One hostile owner's downloads and webhooks hang throughout the faults.
"""

import argparse
import random
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import psycopg2
from redis import Redis, RedisError

from benchmarks.common import add_small_disk_option, start_local_service
from benchmarks.neighbor import build_allow_list_env, run_hostile_neighbor
from tests.support.http_server import StubHttpServer
from tests.support.images import CLEAN_PNG, FORGED_PNG
from tests.support.outages import fail_over, fill_disk
from tests.support.stack import (
    FAKE_BATCH_MODELS,
    FAKE_MODELS,
    list_process_tree,
    send_signal,
    suspend_processes,
    wait_until,
)

COMPONENTS = ("api", "worker", "redis", "postgres", "flower")
JOBS_PER_SECOND = 60

AUDIT_SQL = """
CREATE TABLE completions (job_id uuid);
CREATE FUNCTION record_completion() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO completions VALUES (NEW.id); RETURN NULL; END';
CREATE TRIGGER record_completion AFTER UPDATE ON jobs
    FOR EACH ROW WHEN (NEW.finished_at IS NOT NULL) EXECUTE FUNCTION record_completion()"""


def list_faults(small_disk):
    """Return the (action, target) pairs to inject."""
    faults = [(action, name) for action in ("kill", "suspend") for name in (*COMPONENTS, "child")]
    faults += [("kill", "child"), ("flush", "redis"), ("fail over", "postgres")]
    return [*faults, ("fill", "disk")] if small_disk else faults


def inject_fault(up, rng, action, name, small_disk):
    def get_process():
        if name == "child":
            return rng.choice(up.get_process("worker").children())
        return up.get_process(name)

    match action:
        case "kill":
            send_signal([get_process()], signal.SIGKILL)
            return
        case "flush":
            Redis.from_url(up.env["CLONESPOT_REDIS_URL"]).flushall()
            return
        case "suspend":
            outage = suspend_processes(list_process_tree(get_process()))
        case "fail over":
            outage = fail_over(up)
        case "fill":
            outage = fill_disk(small_disk)
    with outage:
        time.sleep(rng.uniform(1, 5))


def inject_faults(up, rng, small_disk, stop_event, fault_counts):
    """Inject every fault once in random order, and repeat."""
    faults = list_faults(small_disk)
    while True:
        for action, name in rng.sample(faults, len(faults)):
            if stop_event.wait(rng.uniform(1, 4)):
                return
            with suppress(psutil.Error, IndexError, RedisError, psycopg2.OperationalError):
                inject_fault(up, rng, action, name, small_disk)
                fault_counts[f"{action} {name}"] += 1


def submit_jobs(up, indices, interval):
    """Retry with the same idempotency key until the response is 202, as a client would."""
    responses = Counter()

    def try_submit(index):
        # A distinct file per job, which stays the same across retries.
        content = (CLEAN_PNG if index % 3 else FORGED_PNG) + str(index).encode()
        response = up.post_job(content, {"Idempotency-Key": str(index)}, reference=str(index))
        responses[response.status_code] += 1
        return response.status_code == 202 and response.json()["id"]

    def submit_job(index):
        time.sleep(interval * 8)
        return wait_until(lambda: try_submit(index))

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(submit_job, indices)), responses


def wait_until_drained(up):
    wait_until(lambda: not up.execute_sql("SELECT 1 FROM work LIMIT 1"), 300)


def run_with_faults(up, http_server, count, seed, small_disk):
    up.execute_sql(AUDIT_SQL)
    stop_event, fault_counts = threading.Event(), Counter()
    arguments = (up, random.Random(seed), small_disk, stop_event, fault_counts)
    injector = threading.Thread(target=inject_faults, args=arguments)
    with run_hostile_neighbor(up, http_server):
        start = time.monotonic()
        injector.start()
        try:
            accepted, responses = submit_jobs(up, range(count), 1 / JOBS_PER_SECOND)
        finally:
            stop_event.set()
            injector.join()
    wait_until_drained(up)
    rows = up.execute_sql("""SELECT id::text, reference::int, verdict, count(job_id) AS completions
                     FROM jobs LEFT JOIN completions ON job_id = id GROUP BY id""")
    violations = {
        "lost": len(set(accepted) - {row.id for row in rows if row.completions}),
        "created twice": len(rows) - len({row.reference for row in rows}),
        "completed twice": sum(row.completions > 1 for row in rows),
        "wrong": sum(r.verdict != ("clean" if r.reference % 3 else "forged") for r in rows),
        "unexpected responses": sum(
            n for status, n in responses.items() if status not in (202, 503)
        ),
    }
    print(f"{count} jobs in {time.monotonic() - start:.0f} s; responses: {dict(responses)}")
    print(f"{fault_counts.total()} faults: {dict(sorted(fault_counts.items()))}\n{violations}")
    upload_count = len(list(up.data_directory.glob("media/*/*")))
    print(f"orphaned uploads: {upload_count - len(rows)}")
    return not any(violations.values())


def measure_memory_growth(up, count):
    """A killed process restarts with a new heap, so a leak shows only without faults."""
    for fifth in range(1, 6):
        start = time.monotonic()
        submit_jobs(up, range(count + (fifth - 1) * count // 5, count + fifth * count // 5), 0)
        wait_until_drained(up)
        rate = count / 5 / (time.monotonic() - start)
        private_mib = {
            n: sum(p.memory_full_info().uss for p in list_process_tree(up.get_process(n))) >> 20
            for n in COMPONENTS
        }
        print(f"after {fifth * count // 5} more jobs ({rate:.0f}/s), private MiB: {private_mib}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--batches", action="store_true", help="as on a GPU")
    add_small_disk_option(parser)
    options = parser.parse_args()
    models = FAKE_MODELS | FAKE_BATCH_MODELS if options.batches else FAKE_MODELS
    with StubHttpServer() as http_server:
        # The lease is short so that suspensions outlast it.
        env = models | build_allow_list_env(http_server) | {"CLONESPOT_LEASE_SECONDS": "3"}
        with start_local_service(env, options.small_disk) as service:
            passed = run_with_faults(
                service, http_server, options.jobs, options.seed, options.small_disk
            )
            measure_memory_growth(service, options.jobs)
    sys.exit(not passed)
