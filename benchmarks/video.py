"""Measure recall and false positives on video, then the speed and memory of `check`.

usage: python -m benchmarks.video DIRECTORY [--each 3] [--seed 0] [--only accuracy|speed]
"""

import argparse
import io
import itertools
import json
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.common import list_files, measure_peak_mib, start_local_service
from clonespot.models.process import configure_process
from clonespot.pipeline.pipeline import AnalysisOptions, Pipeline
from clonespot.settings import load_settings

EXCERPT_SECONDS = 5
SOURCE_CANDIDATE_COUNT = 4


def read_excerpt(path, fraction):
    """Return the frame rate and up to 5 s of frames, from `fraction` of the way through."""
    with av.open(path) as container:
        rate = container.streams.video[0].average_rate
        start = fraction * max(0, container.duration / 1e6 - EXCERPT_SECONDS)
        remaining = itertools.dropwhile(lambda frame: frame.time < start, container.decode(video=0))
        frames = itertools.islice(remaining, int(EXCERPT_SECONDS * rate))
        return rate, [frame.to_ndarray(format="rgb24") for frame in frames]


def paste_clone(frames, rng, moving):
    """Copy an ellipse, a sixth to a third of the height, within each frame.

    The source is the most textured of a few candidates: forgers rarely copy flat regions.
    """
    height, width = frames[0].shape[:2]
    size = (rng.uniform(1 / 6, 1 / 3, 2) * height).astype(int)
    ellipse = cv2.ellipse(
        np.zeros(size[::-1]), ((size / 2).tolist(), (size - 6.0).tolist(), 0), 1, -1
    )
    alpha = cv2.GaussianBlur(ellipse, (5, 5), 0)[..., None]
    max_corner, drift = np.array([width, height]) - size, rng.uniform(-1, 1, 2) * size * moving

    def get_slices(corner):
        x, y = np.clip(corner, 0, max_corner).astype(int)
        return np.s_[y : y + size[1], x : x + size[0]]

    corners = rng.uniform(0, max_corner, (SOURCE_CANDIDATE_COUNT, 2))
    source = max(
        corners, key=lambda corner: cv2.Laplacian(frames[0][get_slices(corner)], cv2.CV_32F).std()
    )
    target = next(
        p for p in rng.uniform(0, max_corner, (999, 2)) if (abs(p - source) > 2 * size).any()
    )
    for index, frame in enumerate(frames):
        target_slices = get_slices(target + drift * index / len(frames))
        frame[target_slices] = (
            alpha * frame[get_slices(source)] + (1 - alpha) * frame[target_slices]
        ).round()


def encode_video(frames, rate):
    buffer = io.BytesIO()
    with av.open(buffer, "w", "mp4") as output:
        stream = output.add_stream("libx264", rate, {"crf": "23"})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        for frame in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        output.mux(stream.encode())
    return buffer.getvalue()


def generate_forgeries(paths, each, seed):
    """Yield a name, the encoded video, and the clone's start and end in seconds."""
    rng = np.random.default_rng(seed)
    for path, index in itertools.product(paths, range(each)):
        rate, frames = read_excerpt(path, rng.random())
        if len(frames) / rate < 2.5:
            continue
        length = min(len(frames), int(rng.uniform(2, 3) * rate) + 1)
        first = rng.integers(0, len(frames) - length + 1)
        paste_clone(frames[first : first + length], rng, moving=index % 2)
        name = f"{path.name} {'moving' if index % 2 else 'still'} {index}"
        yield (
            name,
            encode_video(frames, rate),
            (float(first / rate), float((first + length) / rate)),
        )


def measure_accuracy(paths, forged):
    settings = load_settings()
    configure_process(settings.threads)
    pipeline, detected, false_positive_count = Pipeline.load(settings), [], 0

    def find_segments(name, content, expected=()):
        result = pipeline.analyze_file(
            io.BytesIO(content), AnalysisOptions(settings.threshold)
        ).result
        segments = [(segment.start_ms / 1000, segment.end_ms / 1000) for segment in result.segments]
        print(
            f"  {name:<44} {result.score:.2f} {segments} {np.round(expected, 1)}",
            flush=True,
        )
        return segments

    for path in paths:
        false_positive_count += bool(find_segments(path.name, path.read_bytes()))
    for name, content, expected in forged:
        segments = find_segments(name, content, expected)
        detected.append(
            any(
                np.abs(np.subtract(segment_bounds, expected)).max() <= 1
                for segment_bounds in segments
            )
        )
    print(f"authentic videos flagged: {false_positive_count} of {len(paths)}")
    print(f"forgeries detected, with both ends within a second: {sum(detected)} of {len(detected)}")


def write_looped_video(path, loop_count, output_path):
    with av.open(output_path, "w", "mp4") as output:
        for loop_index in range(loop_count):
            with av.open(path) as container:
                source = container.streams.video[0]
                if not loop_index:
                    stream = output.add_stream_from_template(source)
                for packet in filter(lambda packet: packet.size, container.demux(source)):
                    shift = loop_index * source.duration
                    packet.pts, packet.dts, packet.stream = (
                        packet.pts + shift,
                        packet.dts + shift,
                        stream,
                    )
                    output.mux(packet)


def measure_check(path):
    """The result, and the command's seconds and peak MiB."""
    start = time.perf_counter()
    output, peak = measure_peak_mib("check", "--json", path)
    return json.loads(output), time.perf_counter() - start, peak


def is_720p_mp4(path):
    with av.open(path) as container:
        return container.streams.video[0].cctx.height == 720 and "mp4" in container.format.name


def measure_speed(paths):
    with tempfile.TemporaryDirectory() as directory, start_local_service({}) as up:
        for loop_count in (1, 10):
            write_looped_video(
                paths[0], loop_count, output_path := Path(directory) / f"{loop_count}.mp4"
            )
            result, seconds, peak = measure_check(output_path)
            length = result["duration_ms"] / 1000
            print(f"check x{loop_count}: {length:.0f} s in {seconds:.1f} s, {peak} MiB")
        for path in paths:
            content, start = path.read_bytes(), time.perf_counter()
            length = up.wait_for_job(up.submit_job(content))["duration_ms"] / 1000
            print(f"as a job, {path.name}: {length / (time.perf_counter() - start):.1f}x real time")


def main(directory, each=3, seed=0, only=None):
    paths = list_files(directory)
    if only != "speed":
        measure_accuracy(paths, generate_forgeries(paths, each, seed))
    if only != "accuracy":
        measure_speed(list(filter(is_720p_mp4, paths)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", help="of authentic videos, at least one a 720p MP4")
    parser.add_argument("--each", type=int, default=3, help="forgeries made from each video")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["accuracy", "speed"])
    main(**vars(parser.parse_args()))
