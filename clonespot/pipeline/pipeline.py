"""Screen a chunk, then localize its suspects. `check`, the workers and `evaluate` share this."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from threading import Semaphore
from typing import IO, Any, NamedTuple, Self

import cv2

from clonespot.aggregation import HYSTERESIS_RATIO, aggregate_frames
from clonespot.chunks import Chunk, ChunkResult, FrameResult, ScreenedFrame
from clonespot.errors import UserError
from clonespot.media.decode import DecodedImage
from clonespot.media.errors import MediaError
from clonespot.media.sources import open_source, open_still_source
from clonespot.media.timeline import FramePosition, FrameSource
from clonespot.models import loading, registry
from clonespot.models.stages import Localizer, Model, Pixels, Screen, Screening, Suspect
from clonespot.pipeline import sampling
from clonespot.pipeline.batcher import Batcher, Localization, share_localizer, share_screen
from clonespot.pipeline.frames import LocalizedFrame, build_frame_results, build_localized_frame
from clonespot.pipeline.pixel_budget import DecodeTimeoutError, PixelBudget
from clonespot.results import MODEL_STAGES, Failure, Models, Result, Stage
from clonespot.settings import Settings

MAX_DECODERS = 8  # concurrent image decodes; separately, concurrently open videos
# Decoded pixels that wait for a model or are in one: 768 MB of RGB, or 21 12-megapixel photos.
MAX_HELD_PIXELS = 256_000_000
# Full HD. Video compression removes the detail that a higher resolution would add.
MAX_VIDEO_FRAME_PIXELS = 2_100_000


@dataclass(frozen=True)
class AnalysisOptions:
    threshold: float
    thorough: bool = False
    """Run the localizer regardless of the screen's result."""
    sample_fps: float | None = None


@dataclass
class ImageTrace:
    """The raw inputs and outputs of the models for one image."""

    pixels: Pixels | None = None
    """The input of the last stage that ran."""
    native_size: tuple[int, int] | None = None
    screening: Screening | None = None
    localization: Localization | None = None
    model_seconds: float = 0.0


class FileAnalysis(NamedTuple):
    result: Result
    frames: list[FrameResult]

    @property
    def strongest_frame(self) -> FrameResult:
        return next(frame for frame in self.frames if frame.index == self.result.frame)

    @property
    def mask_png(self) -> bytes | None:
        return self.strongest_frame.mask if self.result.clones else None


class Pipeline:
    """Thread-safe. Call it from `get_concurrency` threads to keep batching models saturated."""

    def __init__(
        self, screen: Screen | None, localizer: Localizer | None, threads: int = 1
    ) -> None:
        self.screen_model, self.localizer_model = screen, localizer
        self.on_frame: Callable[[], None] = lambda: None
        """A progress callback, called before each frame is decoded."""
        self.decode_wait_timeout: float | None = None
        """Seconds to wait for a decoder or for memory before `DecodeTimeoutError` is raised."""
        self._model_calls: dict[Stage, Callable[[Any], Any]] = {}
        if screen:
            self._model_calls[Stage.SCREEN] = share_screen(screen)
        if localizer:
            self._model_calls[Stage.LOCALIZE] = share_localizer(localizer)
        # Decoding a large image can take a gigabyte, so few threads may decode at a time.
        self._decoder_slots = Semaphore(min(threads, MAX_DECODERS))
        self._video_slots = Semaphore(MAX_DECODERS)
        self._pixel_budget = PixelBudget(MAX_HELD_PIXELS)

    @classmethod
    def load(cls, settings: Settings, stages: Collection[Stage] = MODEL_STAGES) -> Self:
        """Load the models that `settings` names for `stages`."""
        screen = settings.screen or registry.DEFAULT_SCREEN
        localizer = settings.localizer or registry.DEFAULT_LOCALIZER
        try:
            return cls(
                loading.load_screen(screen, settings.device) if Stage.SCREEN in stages else None,
                loading.load_localizer(localizer, settings.device)
                if Stage.LOCALIZE in stages
                else None,
                settings.threads or cv2.getNumberOfCPUs(),
            )
        except registry.ModelError as error:
            raise UserError(str(error)) from error

    def get_concurrency(self, *stages: Stage) -> int:
        """Return the caller count that gives each stage one batch running and one being decoded."""
        calls = [self._model_calls[stage] for stage in stages]
        return max(1, sum(2 * call.size for call in calls if isinstance(call, Batcher)))

    def analyze_file(
        self,
        file: IO[bytes],
        options: AnalysisOptions,
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> FileAnalysis:
        return self.analyze_source(open_source(file), options, on_progress)

    def analyze_source(
        self,
        source: FrameSource,
        options: AnalysisOptions,
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> FileAnalysis:
        """Run both stages on every chunk of `source`, and aggregate the frames.

        Raises `MediaError` if the file gets no verdict.
        """
        frames, models = list[FrameResult](), Models()
        with self._video_slots if source.kind == "video" else nullcontext():
            self.on_frame()
            chunks = sampling.plan_chunks(source.read_timeline(), options.sample_fps)
            for completed_count, chunk in enumerate(chunks, 1):
                chunk_result = self.run_chunk(source, chunk, options)
                assert isinstance(chunk_result, ChunkResult)
                frames += chunk_result.frames
                models = models if models.localizer else chunk_result.models
                on_progress(completed_count / len(chunks))
        result = aggregate_frames(
            frames, kind=source.kind, threshold=options.threshold, models=models
        )
        if result.error:
            raise MediaError(result.error.code, result.error.message)
        return FileAnalysis(result, frames)

    def trace_image(self, file: IO[bytes], options: AnalysisOptions) -> ImageTrace:
        """Run whichever models are loaded on one still image, and return their raw outputs."""
        trace = ImageTrace()
        self.run_chunk(open_still_source(file), Chunk(), options, self._model_calls.keys(), trace)
        return trace

    def run_chunk(
        self,
        source: FrameSource,
        chunk: Chunk,
        options: AnalysisOptions,
        stages: Collection[Stage] = MODEL_STAGES,
        trace: ImageTrace | None = None,
    ) -> ChunkResult | Chunk:
        """Run `stages` on `chunk`, recording the model calls in `trace` if one is given.

        Returns the screened chunk if it has suspects and `stages` excludes the localizer. If the
        chunk was never screened, every sample is a suspect.
        """
        # One reservation covers both stages, since a source caches its image between them.
        loaded_models = filter(None, (self.screen_model, self.localizer_model))
        pixel_count = max((_get_max_pixels(source, model) for model in loaded_models), default=0)
        with self._pixel_budget.reserve(pixel_count, self.decode_wait_timeout):
            if Stage.SCREEN in stages:
                chunk = self._screen_chunk(source, chunk, options, trace)
            suspects = chunk.sample_indices
            if chunk.screened_frames:
                suspects = [frame.index for frame in chunk.screened_frames if frame.suspect]
            if suspects and Stage.LOCALIZE not in stages:
                return chunk
            localized = self._localize_frames(source, chunk, suspects, options.threshold, trace)
        localizer = self.localizer_model.label if localized and self.localizer_model else None
        models = Models(screen=chunk.screen_model, localizer=localizer)
        frames = list(build_frame_results(chunk, localized))
        return ChunkResult(source.kind, frames, options.threshold, models)

    def _screen_chunk(
        self, source: FrameSource, chunk: Chunk, options: AnalysisOptions, trace: ImageTrace | None
    ) -> Chunk:
        assert self.screen_model
        screened: list[ScreenedFrame] = []
        previous: DecodedImage | None = None
        independent = chunk.independent_indices
        for index, image in self._read(source, chunk, chunk.sample_indices, self.screen_model):
            if (
                previous
                and sampling.is_near_duplicate(previous.pixels, image.pixels)
                # The earlier frame represents a skipped one, so it must be scored the same way.
                and bool(previous.damage) == bool(image.damage)
                and (index in independent) == (screened[-1].index in independent)
            ):
                screened[-1].last_unchanged_index = index
                continue
            previous = image if chunk.is_continuous else None
            screening = self._call_model(Stage.SCREEN, image.pixels, trace)
            if trace:
                trace.pixels, trace.native_size = image.pixels, image.native_size
                trace.screening = screening
            screened.append(
                ScreenedFrame(
                    index=index,
                    last_unchanged_index=index,
                    native_size=image.native_size,
                    score=screening.score,
                    suspect=screening.suspect or options.thorough,
                    leads=screening.leads,
                    analysis_scale=image.scale,
                    damage=image.damage,
                )
            )
        update = {"screened_frames": screened, "screen_model": self.screen_model.label}
        return chunk.model_copy(update=update)

    def _localize_frames(
        self,
        source: FrameSource,
        chunk: Chunk,
        indices: Sequence[int],
        threshold: float,
        trace: ImageTrace | None,
    ) -> dict[int, LocalizedFrame]:
        """Localize `indices` and, in a video, the frames that refine the segment boundaries."""
        localized: dict[int, LocalizedFrame] = {}
        leads = {frame.index: frame.leads for frame in chunk.screened_frames}
        while indices:
            assert self.localizer_model
            for index, image in self._read(source, chunk, indices, self.localizer_model):
                suspect = Suspect(image.pixels, threshold, leads.get(index, ""))
                score, findings = self._call_model(Stage.LOCALIZE, suspect, trace)
                if not 0 <= score <= 1:
                    raise ValueError(f"the localizer returned score {score}, outside [0, 1]")
                if trace:
                    trace.pixels, trace.native_size = image.pixels, image.native_size
                    trace.localization = score, findings
                localized[index] = build_localized_frame(image, score, findings)
            if not chunk.is_continuous:
                break
            scores = {index: frame.score for index, frame in localized.items()}
            indices = sampling.select_refinement_frames(chunk, scores, threshold * HYSTERESIS_RATIO)
        return localized

    def _read(
        self, source: FrameSource, chunk: Chunk, indices: Sequence[int], model: Model
    ) -> Iterator[tuple[int, DecodedImage]]:
        positions = [FramePosition(index, chunk.get_timestamp_ms(index)) for index in indices]
        images = source.read_frames(positions, _get_max_pixels(source, model))
        for index in indices:
            if not self._decoder_slots.acquire(timeout=self.decode_wait_timeout):
                raise DecodeTimeoutError
            try:
                self.on_frame()
                image = next(images)
            finally:
                self._decoder_slots.release()
            yield index, image

    def _call_model(self, stage: Stage, model_input: object, trace: ImageTrace | None) -> Any:
        start = time.perf_counter()
        try:
            output = self._model_calls[stage](model_input)
        except OSError as error:
            # Callers treat OSError as unavailable storage, which a worker retries indefinitely.
            raise RuntimeError(error) from error
        if trace:
            trace.model_seconds += time.perf_counter() - start
        return output


def _get_max_pixels(source: FrameSource, model: Model) -> int:
    """Return the most pixels at which a frame of `source` is decoded for `model`."""
    limit = MAX_VIDEO_FRAME_PIXELS if source.kind == "video" else model.max_pixels
    return min(limit, model.max_pixels, source.max_frame_pixels)


def describe_crash(error: BaseException) -> Failure:
    """Return the user-visible failure for an unexpected exception."""
    detail = "".join(filter(str.isprintable, f"{type(error).__name__}: {error}"))[:200]
    return Failure(code="crashed", message=f"examining the file raised {detail}")
