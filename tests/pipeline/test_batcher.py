import io
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from clonespot.models.stages import DeviceError
from clonespot.pipeline.batcher import Batcher
from clonespot.pipeline.pipeline import AnalysisOptions, Pipeline
from clonespot.pipeline.pixel_budget import DecodeTimeoutError, PixelBudget
from tests.support.fakes import NoOpBatchScreen
from tests.support.images import CLEAN_PNG


@pytest.mark.parametrize(
    ("error", "failure_count"), [(ValueError, 1), (SystemExit, 1), (DeviceError, 8)]
)
def test_only_device_error_fails_whole_batch(monkeypatch, error, failure_count):
    def double_values(values):
        if 5 in values:
            raise error
        return [2 * value for value in values]

    monkeypatch.setattr("clonespot.pipeline.batcher.LINGER_SECONDS", 60)
    batcher = Batcher(double_values, 8)
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(batcher, value) for value in range(8)]

    assert sum(isinstance(call.exception(), error) for call in calls) == failure_count
    assert all(call.exception() or call.result() == 2 * n for n, call in enumerate(calls))


def test_waiting_for_busy_decoder_times_out():
    pipeline, decoding, done = Pipeline(NoOpBatchScreen("cpu"), None), Event(), Event()
    pipeline.decode_wait_timeout = 0.01

    class BlockingFile(io.BytesIO):
        def read(self, size=-1):
            if size < 0:  # the header is read with a size, and the pixel data without
                decoding.set()
                done.wait(60)
            return super().read(size)

    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(pipeline.analyze_file, BlockingFile(CLEAN_PNG), AnalysisOptions(0.5))
        assert decoding.wait(60)
        with pytest.raises(DecodeTimeoutError):
            pipeline.analyze_file(io.BytesIO(CLEAN_PNG), AnalysisOptions(0.5))
        done.set()
    assert slow.result().result.verdict == "clean"


def test_pixel_budget_bounds_batch(monkeypatch):
    class RecordingScreen(NoOpBatchScreen):
        def screen_all(self, batch):
            batch_sizes.append(len(batch))
            return super().screen_all(batch)

    monkeypatch.setattr("clonespot.pipeline.pipeline.MAX_HELD_PIXELS", 3 * 144 * 96)
    monkeypatch.setattr("clonespot.pipeline.batcher.LINGER_SECONDS", 0.05)
    batch_sizes, pipeline = [], Pipeline(RecordingScreen("cpu"), None)
    files = [io.BytesIO(CLEAN_PNG) for _ in range(12)]
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda file: pipeline.analyze_file(file, AnalysisOptions(0.5)), files))
    assert sum(batch_sizes) == 12 and max(batch_sizes) <= 3


def test_pixel_budget_admits_oversized_request_alone():
    budget = PixelBudget(10)
    with budget.reserve(1000, 0), pytest.raises(DecodeTimeoutError), budget.reserve(1, 0):
        pass
    with budget.reserve(5, 0), budget.reserve(5, 0):
        pass
