"""Dynamic batching: collect the inputs of concurrent callers into batches for one model."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue

from clonespot.models.stages import (
    BatchLocalizer,
    BatchScreen,
    DeviceError,
    Finding,
    Localizer,
    Pixels,
    Repetition,
    Screen,
    Screening,
    Suspect,
)

log = logging.getLogger(__name__)

# A partial batch is dispatched when no input has arrived for this long.
LINGER_SECONDS = 0.004
# The memory may have been held by another process, so a reduced batch size expires.
REDUCED_SIZE_SECONDS = 600

type Localization = tuple[float, Sequence[Finding | Repetition]]
"""A localizer's output: the image's score, and its clones and repetitions."""


class Batcher[Input, Output]:
    """Runs the model on a dedicated thread, so that callers can decode the next batch meanwhile."""

    def __init__(self, run_batch: Callable[[Sequence[Input]], Sequence[Output]], size: int) -> None:
        self._run_batch = run_batch
        self._max_size = self._reduced_size = size
        self._reduced_until = 0.0
        self._requests: SimpleQueue[tuple[Input, Future[Output]]] = SimpleQueue()
        threading.Thread(target=self._serve_forever, name="batcher", daemon=True).start()

    @property
    def size(self) -> int:
        """The current batch size, which is reduced after an out-of-memory error."""
        return self._reduced_size if time.monotonic() < self._reduced_until else self._max_size

    def __call__(self, model_input: Input) -> Output:
        future: Future[Output] = Future()
        self._requests.put((model_input, future))
        return future.result()

    def _serve_forever(self) -> None:
        while True:
            self._serve_batch(self._collect_batch())

    def _collect_batch(self) -> list[tuple[Input, Future[Output]]]:
        batch = [self._requests.get()]
        with suppress(Empty):
            while len(batch) < self.size:
                batch.append(self._requests.get(timeout=LINGER_SECONDS))
        return batch

    def _serve_batch(self, batch: list[tuple[Input, Future[Output]]]) -> None:
        """Resolve each future. A failed batch is bisected, unless it raised `DeviceError`."""
        half = (len(batch) + 1) // 2
        try:
            outputs = self._run_batch([model_input for model_input, _ in batch])
            completed = list(zip(batch, outputs, strict=True))
        except BaseException as error:  # a model's `sys.exit` would silently end this thread
            if len(batch) == 1 or isinstance(error, DeviceError):
                for _, future in batch:
                    future.set_exception(error)
                return
            if isinstance(error, MemoryError):
                self._reduced_size = min(half, self.size)
                self._reduced_until = time.monotonic() + REDUCED_SIZE_SECONDS
                log.warning("out of memory; reduced the batch size to %d", self._reduced_size)
            else:
                log.warning("a batch of %d raised %r; retrying each half", len(batch), error)
        else:
            for (_, future), output in completed:
                future.set_result(output)
            return
        self._serve_batch(batch[:half])
        self._serve_batch(batch[half:])


def share_screen(model: Screen) -> Callable[[Pixels], Screening]:
    """Return a thread-safe function that calls `model`, in batches if it supports them."""
    if isinstance(model, BatchScreen) and model.batch > 1:
        return Batcher(model.screen_all, model.batch)
    return _serialize_calls(model.screen)


def share_localizer(model: Localizer) -> Callable[[Suspect], Localization]:
    """Return a thread-safe function that calls `model`, in batches if it supports them."""
    if isinstance(model, BatchLocalizer) and model.batch > 1:
        return Batcher(model.localize_all, model.batch)
    return _serialize_calls(lambda suspect: model.localize(*suspect))


def _serialize_calls[Input, Output](
    function: Callable[[Input], Output],
) -> Callable[[Input], Output]:
    lock = threading.Lock()

    def call_with_lock(model_input: Input) -> Output:
        with lock:
            return function(model_input)

    return call_with_lock
