"""Sampling, both stages and aggregation, with the fake models."""

import io

import numpy as np
import pytest

from clonespot.aggregation import aggregate_frames
from clonespot.chunks import Chunk, FrameResult
from clonespot.media.timeline import VideoTimeline
from clonespot.models.stages import Repetition
from clonespot.pipeline import sampling
from clonespot.pipeline.pipeline import AnalysisOptions, Pipeline
from clonespot.results import Clone, Models
from tests.support import images, videos
from tests.support.fakes import ExactCopyModel, NoOpScreen
from tests.support.videos import generate_frames


class CountingModel(ExactCopyModel):
    call_count = 0

    def screen(self, pixels):
        self.call_count += 1
        return super().screen(pixels)


def analyze_bytes(content, sample_fps=None, screen=None):
    pipeline = Pipeline(screen or ExactCopyModel("cpu"), ExactCopyModel("cpu"))
    return pipeline.analyze_file(
        io.BytesIO(content), AnalysisOptions(0.5, False, sample_fps)
    ).result


def get_segment_seconds(result):
    return [(segment.start_ms / 1000, segment.end_ms / 1000) for segment in result.segments]


@pytest.mark.parametrize("still", [False, True])
@pytest.mark.parametrize("sample_fps", [None, 1, 0.4])
def test_segments_match_forged_intervals(sample_fps, still):
    expected = [(1.3, 4.1), (8.8, 14.7), (17.2, 20)]
    result = analyze_bytes(videos.encode_video(generate_frames(20, expected, still)), sample_fps)
    np.testing.assert_allclose(get_segment_seconds(result), expected, atol=0.5)
    assert (result.kind, result.verdict, result.duration_ms) == ("video", "forged", 20_000)
    assert list(result.clones[0].target.box) == images.TARGET_BOX


def test_brief_detection_is_clean():
    result = analyze_bytes(videos.encode_video(generate_frames(10, [(2, 2.1), (7, 7.2)])))
    assert (result.verdict, result.segments, result.clones) == ("clean", [], [])
    assert result.localized and 0.05 < result.score < result.threshold


def test_short_gap_does_not_split_segment():
    result = analyze_bytes(videos.encode_video(generate_frames(8, [(1, 3), (3.3, 6)])))
    np.testing.assert_allclose(get_segment_seconds(result), [(1, 6)], atol=0.3)


def test_static_video_is_screened_once_per_chunk():
    screen = CountingModel("cpu")
    assert (
        analyze_bytes(
            videos.encode_video(generate_frames(20, still=True), gop_size=50), screen=screen
        ).verdict
        == "clean"
    )
    assert screen.call_count == 4


@pytest.mark.parametrize("noise", [0, 2])
def test_near_duplicate_check_ignores_noise_but_not_small_change(noise):
    rng, flat = np.random.default_rng(0), np.full((720, 1280, 3), 128)
    earlier, later = ((flat + rng.normal(0, noise, flat.shape)).astype(np.uint8) for _ in "ab")
    assert sampling.is_near_duplicate(earlier, later)
    later[300:312, 600:612] += 12
    assert not sampling.is_near_duplicate(earlier, later)


@pytest.mark.parametrize("image_format", ["GIF", "PNG", "WEBP"])
def test_frames_of_short_animation_are_independent(image_format):
    result = analyze_bytes(
        videos.encode_animation(generate_frames(0.3, [(0.1, 0.2)]), image_format)
    )
    assert (result.verdict, result.frame, get_segment_seconds(result)) == (
        "forged",
        1,
        [(0.1, 0.199)],
    )


def test_forged_page_makes_tiff_forged():
    result = analyze_bytes(videos.encode_animation(generate_frames(1.2, [(0.9, 1)]), "TIFF"))
    assert (result.kind, result.verdict, result.frame, result.segments) == (
        "image",
        "forged",
        9,
        [],
    )


@pytest.mark.parametrize("keyframe_interval", [1, 250, 10**6])
@pytest.mark.parametrize("sample_fps", [0.01, None, 60])
def test_chunks_cover_video_and_are_bounded(keyframe_interval, sample_fps):
    times = list(range(0, 600_000, 40))
    chunks = sampling.plan_chunks(
        VideoTimeline(times, 600_000, range(0, 15_000, keyframe_interval)), sample_fps
    )
    assert [time for chunk in chunks for time in chunk.timestamps_ms] == times
    assert [chunk.end_ms for chunk in chunks] == [
        chunk.timestamps_ms[0] for chunk in chunks[1:]
    ] + [600_000]
    assert max(len(chunk.sample_indices) for chunk in chunks) <= sampling.MAX_CHUNK_SAMPLES + 1
    assert chunks[-1].sample_indices[-1] == len(times) - 1


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0, 0.3, 0.7, 0.4, 0.3, 0], [(0.5, 2.499)]),
        ([0, 0, 0.7, 0, 0, 0], []),
        ([0.45] * 6, []),
    ],
)
def test_weak_frames_extend_detection_but_do_not_create_one(scores, expected):
    frames = [
        FrameResult(
            n,
            500 * n,
            500 * n + 500,
            False,
            1,
            1,
            score,
            1,
            True,
            [Clone.model_construct()] * (score >= 0.5),
            None,
        )
        for n, score in enumerate(scores)
    ]
    assert (
        get_segment_seconds(aggregate_frames(frames, kind="video", threshold=0.5, models=Models()))
        == expected
    )


def test_chunk_json_keeps_stored_keys():
    frame = {"number": 5, "same_until": 6, "size": [4, 3], "score": 0.5, "suspect": True}
    stored = {
        "first": 5,
        "times": [500, 600],
        "end_ms": 700,
        "samples": [5, 6],
        "alone": [5],
        "moving": True,
        "screened": [frame | {"leads": "x"}],
        "screen_model": "screen@1",
    }
    chunk = Chunk.model_validate(stored)
    assert (chunk.first_index, chunk.screened_frames[0].last_unchanged_index) == (5, 6)
    assert chunk.model_dump(mode="json", exclude_none=True) == stored


@pytest.mark.parametrize("has_screen", [False, True])
@pytest.mark.parametrize("has_localizer", [False, True])
def test_trace_has_outputs_of_loaded_models(has_screen, has_localizer):
    model = ExactCopyModel("cpu")
    pipeline = Pipeline(model if has_screen else None, model if has_localizer else None)
    trace = pipeline.trace_image(io.BytesIO(images.FORGED_PNG), AnalysisOptions(0.5))
    assert (trace.screening and trace.screening.score) == (0.9 if has_screen else None)
    assert (trace.localization and trace.localization[0]) == (0.95 if has_localizer else None)


@pytest.mark.parametrize("image_format", ["GIF", "PNG", "WEBP"])
@pytest.mark.parametrize(("loop", "expected"), [(1, "forged"), (0, "clean")])
def test_last_frame_of_stopping_animation_is_independent(image_format, loop, expected):
    frames = generate_frames(0.9, [(0.8, 0.9)])
    content = videos.encode_animation(frames, image_format, loop=loop)
    assert analyze_bytes(content).verdict == expected


class RepetitionModel(ExactCopyModel):
    """Reports each copy as an inset, and accepts native resolution."""

    max_pixels = 52_000_000

    def localize(self, pixels, threshold, leads=""):
        _, findings = super().localize(pixels, threshold, leads)
        return 0.1, [Repetition("inset", 0.8, [found.source, found.target]) for found in findings]


@pytest.mark.parametrize(
    "content",
    [images.FORGED_PNG, videos.encode_video(generate_frames(4, [(2, 3)]))],
    ids=["image", "video"],
)
def test_repetition_is_reported_without_verdict_or_mask(content):
    model = RepetitionModel("cpu")
    analysis = Pipeline(model, model).analyze_file(io.BytesIO(content), AnalysisOptions(0.5, True))
    (repetition,) = analysis.result.repetitions
    assert (analysis.result.verdict, analysis.result.clones, analysis.mask_png) == (
        "clean",
        [],
        None,
    )
    assert (repetition.category, repetition.score) == ("inset", 0.8)
    assert [list(region.box) for region in repetition.regions] == [
        images.SOURCE_BOX,
        images.TARGET_BOX,
    ]


def test_video_frames_are_capped_but_images_are_not():
    screen = NoOpScreen("cpu")
    screen.max_pixels = 52_000_000
    pixels = np.zeros((1440, 2560, 3), np.uint8)
    assert analyze_bytes(images.encode_image(pixels, "JPEG"), screen=screen).analysis_scale == 1
    video = analyze_bytes(videos.encode_video([pixels]), screen=screen)
    assert (video.width, video.analysis_scale) == (2560, pytest.approx(0.75, abs=0.01))


def test_threshold_applies_per_call():
    pipeline = Pipeline(ExactCopyModel("cpu"), ExactCopyModel("cpu"))
    for threshold, expected in ((0.97, "clean"), (0.5, "forged")):
        analysis = pipeline.analyze_file(io.BytesIO(images.FORGED_PNG), AnalysisOptions(threshold))
        assert (analysis.result.verdict, analysis.result.threshold) == (expected, threshold)
