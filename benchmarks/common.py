"""Helpers shared by the benchmarks."""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.stack import LocalService, list_process_tree

# A process inherits its parent's peak memory, so a minimal launcher spawns and measures it.
LAUNCHER = """import os, sys
print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"""


@contextmanager
def start_local_service(env, parent_directory=None):
    """Run `clonespot up` in a temporary directory, with default settings except for `env`."""
    with (
        tempfile.TemporaryDirectory(dir=parent_directory) as directory,
        LocalService(Path(directory), env) as up,
    ):
        yield up


def add_small_disk_option(parser):
    parser.add_argument(
        "--small-disk",
        type=Path,
        metavar="DIRECTORY",
        help="an otherwise unused filesystem of 1 to 2 GiB, to run the service on and fill",
    )


def list_files(directory):
    return sorted(path for path in Path(directory).rglob("*") if path.is_file())


def measure_seconds(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def get_cpu_seconds(process):
    """Return the CPU time of `process` and its descendants."""
    return sum(sum(member.cpu_times()[:4]) for member in list_process_tree(process))


def measure_peak_mib(*arguments):
    """Run a `clonespot` command, and return its output and peak memory."""
    command = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "clonespot", *arguments]
    *output, kib = subprocess.check_output(command).splitlines()
    return b"\n".join(output), int(kib) >> 10


def measure_repeatedly(count, function, *args, **kwargs):
    return [measure_seconds(function, *args, **kwargs) for _ in range(count)]


def print_timings(name, durations):
    median, worst = statistics.median(durations) * 1000, max(durations) * 1000
    print(
        f"{name:<52} median {median:8.1f} ms   worst {worst:8.1f} ms   n={len(durations)}",
        flush=True,
    )
