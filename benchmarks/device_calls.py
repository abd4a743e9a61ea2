"""What one batch costs the thread that feeds a GPU, counted without one.

usage: python -m benchmarks.device_calls PHOTOS

Both stages run on a fake GPU, so they take their GPU branches. For each batch it prints the torch
operators called (views included), the copies to the host, and the CPU time outside torch.
"""

import ctypes
import sys
import time
from pathlib import Path

from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from clonespot.media.decode import read_pixels
from clonespot.models import loading, registry
from clonespot.models.process import configure_process
from clonespot.models.stages import Suspect
from tests.support import parity
from tests.support.fake_gpu import DeviceTensor, use_fake_gpu

SCREEN_BATCH_SIZES, LOCALIZER_BATCH_SIZES = (4, 32), (2, 16)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


class OperatorCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += 1
        return function(*args, **kwargs or {})


class TorchTimer(TorchFunctionMode):
    seconds = 0.0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        start = time.thread_time()
        result = function(*args, **kwargs or {})
        self.seconds += time.thread_time() - start
        return result


def report_batch(name, run_batch, inputs):
    start, DeviceTensor.host_copy_count = time.thread_time(), 0
    with OperatorCounter() as operators, TorchTimer() as timer:
        run_batch(inputs)
    host_ms = (time.thread_time() - start - timer.seconds) * 1000
    print(
        f"{name}, {len(inputs)} images: {operators.count} torch calls, "
        f"{DeviceTensor.host_copy_count} copies to the host, "
        f"{host_ms / len(inputs):.1f} ms per image outside torch",
        flush=True,
    )


def main(photo_directory):
    configure_process(1)
    # Unmapping the fake GPU's freed tensors would count as time outside torch.
    ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 0)
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, -1)
    paths = sorted(Path(photo_directory).iterdir())[: max(SCREEN_BATCH_SIZES)]
    photos = [read_pixels(path, 250_000) for path in paths]
    cpu_screen = loading.load_screen(registry.DEFAULT_SCREEN, "cpu")
    forgeries = parity.make_forgeries(photos[: max(LOCALIZER_BATCH_SIZES)])
    suspects = [Suspect(pixels, 0.5, cpu_screen.screen(pixels).leads) for pixels in forgeries]
    with use_fake_gpu() as device:
        screen = loading.load_screen(registry.DEFAULT_SCREEN, device)
        localizer = loading.load_localizer(registry.DEFAULT_LOCALIZER, device)
        localizer.localize(photos[0], 0.5, screen.screen(photos[0]).leads)  # fills the caches
        for size in SCREEN_BATCH_SIZES:
            report_batch("the screen", screen.screen_all, photos[:size])
        for size in LOCALIZER_BATCH_SIZES:
            report_batch("the localizer", localizer.localize_all, suspects[:size])


if __name__ == "__main__":
    main(*sys.argv[1:])
