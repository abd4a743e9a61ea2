"""Fake models for service tests. An image's first pixel can request a fault."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from clonespot.models.stages import DeviceFull, Finding, Screening

BLOCK_SIZE = 8
FAULTS = ("die", "raise", "hang", "hold", "slow")
FAULT_MARKER = (251, 7)  # red and green of a first pixel whose blue is an index into FAULTS


def inject_fault(pixels):
    if tuple(pixels[0, 0, :2]) != FAULT_MARKER or pixels[0, 0, 2] >= len(FAULTS):
        return
    match FAULTS[pixels[0, 0, 2]]:
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "raise":
            raise OSError("the model\0 broke")
        case "hang":
            time.sleep(3600)
        case "slow":
            time.sleep(0.1)
        case "hold":
            wait_at_barrier(Path(os.environ["TEST_BARRIER_DIRECTORY"]))


def wait_at_barrier(barrier_directory):
    """Publish this process's id, then block until the test calls `JobBarrier.release`."""
    (barrier_directory / f"{os.getpid()}.pid").touch()
    while not (barrier_directory / "released").exists():
        time.sleep(0.02)


def find_repeated_blocks(pixels):
    """Return masks of the first and later occurrences of textured blocks that repeat exactly."""
    source, target = np.zeros((2, *pixels.shape[:2]), bool)
    first_occurrences = {}
    for y in range(0, pixels.shape[0] - BLOCK_SIZE + 1, BLOCK_SIZE):
        for x in range(0, pixels.shape[1] - BLOCK_SIZE + 1, BLOCK_SIZE):
            block = np.s_[y : y + BLOCK_SIZE, x : x + BLOCK_SIZE]
            first = first_occurrences.setdefault(pixels[block].tobytes(), block)
            if first is not block and np.ptp(pixels[block][..., 0]) > 32:
                source[first] = target[block] = True
    return source, target


class NoOpScreen:
    """Does no work, so that benchmarks measure only the queue's overhead."""

    max_pixels = 1_300_000

    def __init__(self, device):
        self.label = "no-op@0"

    def screen(self, pixels):
        return Screening(0.0, suspect=False)


class NoOpBatchScreen(NoOpScreen):
    batch = 64  # as on a GPU

    def screen_all(self, images):
        return [self.screen(pixels) for pixels in images]


class ExactCopyModel:
    """Detects exactly repeated blocks. Implements both stages."""

    max_pixels = 1_300_000

    def __init__(self, device):
        self.label = f"exact-copies@{os.getpid()}"

    def screen(self, pixels):
        inject_fault(pixels)
        suspect = bool(find_repeated_blocks(pixels)[1].any())
        return Screening(0.9 if suspect else 0.1, suspect)

    def localize(self, pixels, threshold, leads=""):
        source, target = find_repeated_blocks(pixels)
        score = 0.95 if target.any() else 0.05
        finding = Finding(source, target, score, 0.9, 0.0, 1.0, False)
        return score, [finding] if score >= threshold else []


class ExactCopyBatchModel(ExactCopyModel):
    """Records each batch's size, and has memory for TEST_MAX_BATCH_SIZE images."""

    batch = 8

    def screen_all(self, images):
        self._record_batch(len(images))
        return [self.screen(pixels) for pixels in images]

    def localize_all(self, suspects):
        self._record_batch(len(suspects))
        return [self.localize(*suspect) for suspect in suspects]

    def _record_batch(self, batch_size):
        if barrier_directory := os.environ.get("TEST_BARRIER_DIRECTORY"):
            with Path(barrier_directory, "batch_sizes").open("a") as file:
                print(batch_size, file=file)
        if batch_size > int(os.environ.get("TEST_MAX_BATCH_SIZE", self.batch)):
            raise DeviceFull


def load_broken_model(device):
    raise RuntimeError("no kernel image is available for this device")
