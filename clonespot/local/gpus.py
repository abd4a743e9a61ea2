"""Worker allocation. A worker uses one GPU, so a multi-GPU host runs one worker per GPU."""

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import cv2

from clonespot.local.supervisor import ManagedProcess
from clonespot.settings import Settings


def list_gpus_to_pin() -> list[str]:
    """Return the names of the GPUs that torch can use, if the host has several NVIDIA devices.

    Importing torch takes seconds, so it is skipped when one `auto` worker is enough.
    """
    if len([*Path("/dev").glob("nvidia[0-9]*")]) < 2:
        return []
    script = "from clonespot.models.device import list_usable_gpus; print(*list_usable_gpus())"
    return subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split()


def build_workers(
    settings: Settings, log_directory: Path, env: Mapping[str, str]
) -> list[ManagedProcess]:
    """Return the worker processes for this host, not yet started."""
    if settings.device != "auto" or not (devices := list_gpus_to_pin()):
        return [ManagedProcess.for_clonespot_command(["worker"], log_directory, env)]
    process_count, thread_count = settings.allocate_cores(cv2.getNumberOfCPUs() // len(devices))
    env = {
        **env,
        "CLONESPOT_CONCURRENCY": str(process_count),
        "CLONESPOT_THREADS": str(thread_count),
    }
    return [
        ManagedProcess.for_clonespot_command(
            ["worker"],
            log_directory,
            {**env, "CLONESPOT_DEVICE": device},
            name=f"worker-{device.removeprefix('cuda:')}",
        )
        for device in devices
    ]
