"""List and decode a video's frames with PyAV, with a player's timestamps, starting at 0."""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Final, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video import VideoFrame, VideoStream

from clonespot.media import containers, limits
from clonespot.media.decode import LOST_CONTENT_LEVEL, DecodedImage, fit_size
from clonespot.media.errors import MediaError, make_damaged_error, translate_decode_errors
from clonespot.media.timeline import FramePosition, VideoTimeline
from clonespot.media.video_frames import DisplayGeometry, check_frame_size, convert_frame

# With no protocol allowed, a container cannot open another file or URL.
_CONTAINER_OPTIONS = {"protocol_whitelist": "none", "fflags": "+genpts"}
# By default, the MPEG-TS demuxer fails on a damaged range of more than 64 KiB.
_DEMUXER_OPTIONS = {"mpegts": {"resync_size": str(2**31 - 1)}}
# A decoder may drop the last few frames, such as those that only repeat their predecessor.
MAX_MISSING_TAIL_MS = 1000
SEEK_BACK_MS = (0, 3000, 12_000, 48_000)

# After a bad packet, a frame this near can substitute for the lost one. In a short video, where
# single frames decide the verdict, the limit is this fraction of the duration.
MAX_LOST_MS = 500
MAX_LOST_FRACTION = 1 / 8
# A broken container's packets must still reach its declared duration this closely.
MAX_DURATION_ERROR_MS = 50
# Errors propagate until the next keyframe. After more bad packets than this, little is left.
MAX_BAD_PACKETS = 2
# A longer gap beside a corrupt packet is lost content, and a longer step back is a new timeline.
MAX_TIMESTAMP_JUMP_MS = 1000
# These decoders accept zero-filled packets, although their encoders never write this zero run.
_ZERO_RUN, _UNCHECKED_CODECS = bytes(512), ("hevc", "libdav1d", "vp8", "vp9")


class _TimedFrame(NamedTuple):
    timestamp_ms: int
    frame: VideoFrame | None
    """None if errors have made the frame unusable."""
    follows_error: bool


@dataclass
class _PacketSummary:
    timestamps_ms: list[int] = field(default_factory=list)
    keyframes_ms: list[int] = field(default_factory=list)
    end_ms: int = 0
    reached_ms: float = 0
    """The end of the last packet of any stream, in the container's own time."""
    last_offset: int = 0
    is_complete: bool = False
    """Whether the demuxer reached the end without an error."""
    has_corrupt_packet: bool = False
    restarts: bool = False
    """Whether the timestamps start again, so that later frames cannot be addressed."""


class VideoSource:
    kind: Final = "video"
    max_frame_pixels: Final = limits.MAX_VIDEO_PIXELS

    def __init__(self, file: IO[bytes], demuxer: str) -> None:
        self._file, self._demuxer = file, demuxer
        with self._open_container() as (container, stream):
            self._coded_size = stream.cctx.width, stream.cctx.height
            check_frame_size(*self._coded_size)
            self._geometry = DisplayGeometry.from_stream(stream)
            self._declared_ms = (container.duration or 0) // 1000
            self._tick_ms = float(stream.time_base) * 1000
            self._origin_ms = (stream.start_time or 0) * self._tick_ms
            # Audio often starts slightly before the video; only a lead over 500 ms is kept.
            start = container.start_time
            if start is not None and self._origin_ms - start / 1000 > 500:
                self._origin_ms = start / 1000
            # AVI stores only decode order, and FFmpeg cannot always derive presentation order.
            self._lacks_pts = demuxer == "avi" and stream.cctx.name in ("h264", "hevc")
            if demuxer == "avi":  # AVI declares a start time of 0 even if B-frames delay it
                first_tick = self._get_pts(next(container.demux(stream)))
                self._origin_ms = (first_tick or 0) * self._tick_ms
                # FFmpeg scales the duration of a truncated AVI to its size.
                self._declared_ms = max(self._declared_ms, round(stream.frames * self._tick_ms))
            # A stream has no header with its total duration; FFmpeg derives one from the packets.
            is_fragmented = demuxer == "mov" and not stream.frames
            self._is_stream = is_fragmented or demuxer.startswith("mpeg") or not self._declared_ms
        self._max_lost_ms = min(MAX_LOST_MS, self._declared_ms * MAX_LOST_FRACTION or MAX_LOST_MS)
        _check_length(self._declared_ms - round(self._origin_ms), 0)

    def read_timeline(self) -> VideoTimeline:
        """List the frames by demuxing, without decoding."""
        packets = self._summarize_packets()
        if not packets.timestamps_ms:
            raise make_damaged_error("the video has no frames of its own")
        timestamps_ms = sorted(set(packets.timestamps_ms))
        keyframes = {bisect_left(timestamps_ms, keyframe) for keyframe in packets.keyframes_ms}
        detail = self._describe_missing_frames(packets)
        damage = make_damaged_error(detail).message if detail else None
        return VideoTimeline(timestamps_ms, packets.end_ms, sorted({0, *keyframes}), damage=damage)

    def read_frames(
        self, positions: Sequence[FramePosition], max_pixels: int
    ) -> Iterator[DecodedImage]:
        requested_ms = [position.timestamp_ms or 0 for position in positions]
        if not requested_ms:
            return
        with closing(self._decode_from(requested_ms[0], set(requested_ms))) as frames:
            current = None
            for timestamp_ms in requested_ms:
                while not current or current.timestamp_ms < timestamp_ms:
                    if (next_frame := next(frames, None)) is None:
                        break
                    current = next_frame
                if current and current.frame and self._can_represent(current, timestamp_ms):
                    with translate_decode_errors():
                        image = convert_frame(current.frame, self._geometry, max_pixels)
                else:
                    image = self._make_lost_frame(timestamp_ms, max_pixels)
                yield image

    def _summarize_packets(self) -> _PacketSummary:
        summary = _PacketSummary()
        timestamps_ms = summary.timestamps_ms
        with self._open_container() as (container, stream):
            # WMV and FLV packets have no duration.
            rate = stream.guessed_rate
            nominal_ticks = round(1000 / (rate * self._tick_ms)) if rate else 0
            for packet in _demux_until_error(container):
                summary.is_complete = not packet.size  # the last packets are empty, to flush
                if not packet.size or (tick := self._get_pts(packet)) is None:
                    continue
                is_video = packet.stream_index == stream.index
                end_tick = tick + (packet.duration or (nominal_ticks if is_video else 0))
                end_ms = end_tick * float(packet.time_base) * 1000
                summary.reached_ms = max(summary.reached_ms, end_ms)
                summary.last_offset = max(summary.last_offset, packet.pos or 0)
                if not is_video:
                    continue
                summary.has_corrupt_packet |= packet.is_corrupt
                timestamp_ms = self._convert_to_ms(tick)
                if packet.is_keyframe:
                    if timestamps_ms and not packet.is_discard:
                        summary.restarts |= timestamps_ms[-1] - timestamp_ms > MAX_TIMESTAMP_JUMP_MS
                    summary.keyframes_ms.append(timestamp_ms)
                if summary.keyframes_ms and not packet.is_discard and timestamp_ms >= 0:
                    timestamps_ms.append(timestamp_ms)
                    end_ms = self._convert_to_ms(end_tick)
                    summary.end_ms = max(summary.end_ms, end_ms, timestamp_ms + 1)
                    _check_length(summary.end_ms, len(timestamps_ms))
        return summary

    def _describe_missing_frames(self, packets: _PacketSummary) -> str | None:
        found_break = containers.find_break(self._file, self._demuxer)
        if not (found_break or packets.is_complete):
            return f"the video cannot be read after byte {packets.last_offset:,}"
        # A recording that declares no duration may stop anywhere, and data after the last packet,
        # such as an index, is not needed.
        if (
            found_break
            and not found_break.is_truncation
            and (found_break.offset < packets.last_offset or self._is_stream)
        ):
            return f"the video's data is missing at byte {found_break.offset:,}"
        # An intact file's declared duration is only approximate.
        tolerance_ms = MAX_DURATION_ERROR_MS if found_break else self._declared_ms * 0.1 + 2000
        if packets.reached_ms < self._declared_ms - tolerance_ms:
            reached, declared = packets.reached_ms / 1000, self._declared_ms / 1000
            return f"the video ends at {reached:.1f} s of the {declared:.1f} s it declares"
        gaps_ms = np.diff(sorted(packets.timestamps_ms))
        if packets.has_corrupt_packet and gaps_ms.max(initial=0) > MAX_TIMESTAMP_JUMP_MS:
            return "a part of the video is missing"
        return "the video's timestamps restart partway through" if packets.restarts else None

    def _can_represent(self, decoded: _TimedFrame, timestamp_ms: int) -> bool:
        if decoded.follows_error:
            return abs(decoded.timestamp_ms - timestamp_ms) <= self._max_lost_ms
        return decoded.timestamp_ms >= timestamp_ms - MAX_MISSING_TAIL_MS

    def _make_lost_frame(self, timestamp_ms: int, max_pixels: int) -> DecodedImage:
        error = make_damaged_error(f"the frame at {timestamp_ms / 1000:.1f} s cannot be decoded")
        if not all(self._coded_size):
            raise error
        width, height = fit_size(self._coded_size, max_pixels)
        pixels = np.full((height, width, 3), LOST_CONTENT_LEVEL, np.uint8)
        return DecodedImage(pixels, self._coded_size, error.message)

    def _decode_from(self, start_ms: int, requested_ms: Collection[int]) -> Generator[_TimedFrame]:
        """A seek can fail, or land after the keyframe that `start_ms` needs; then seek further."""
        for seek_ms in (start_ms - distance for distance in SEEK_BACK_MS if distance < start_ms):
            with closing(self._seek_and_decode(seek_ms, requested_ms)) as frames:
                first = None
                with suppress(MediaError):
                    first = next(frames, None)
                if first and first.timestamp_ms <= start_ms:
                    yield first
                    yield from frames
                    return
        yield from self._seek_and_decode(0, requested_ms)

    def _seek_and_decode(
        self, seek_ms: int, requested_ms: Collection[int]
    ) -> Generator[_TimedFrame]:
        with self._open_container() as (container, stream):
            decoder = stream.cctx
            decoder.options = {"max_pixels": str(limits.MAX_VIDEO_PIXELS)}
            # In H.264, unlike HEVC, a frame marked as non-reference is safe to skip.
            can_skip = decoder.name == "h264" and not self._lacks_pts
            if seek_ms:
                container.seek(
                    int((seek_ms + self._origin_ms + 0.5) / self._tick_ms), stream=stream
                )
            started, pending_ticks, errors = False, deque[int](), _ErrorTracker(self._max_lost_ms)
            for packet in _demux_until_error(container, stream):
                if not (started := started or packet.is_keyframe):
                    continue
                packet_ms = None
                if packet.size and (tick := self._get_pts(packet)) is not None:
                    packet.pts, packet_ms = tick, self._convert_to_ms(tick)
                    if self._lacks_pts:
                        pending_ticks.append(tick)
                    if can_skip:
                        decoder.skip_frame = "DEFAULT" if packet_ms in requested_ms else "NONREF"
                    if packet.is_keyframe:
                        errors.keyframes_ms.append(packet_ms)
                frames, is_bad = _decode_packet(packet, decoder.name)
                if is_bad and packet_ms is not None:
                    errors.record(packet_ms)
                    if self._lacks_pts and not frames:
                        pending_ticks.pop()
                for frame in frames:
                    if (tick := pending_ticks.popleft() if pending_ticks else frame.pts) is None:
                        continue
                    timestamp_ms = self._convert_to_ms(tick)
                    if frame.is_corrupt:
                        errors.record(timestamp_ms)
                    if errors.is_unusable(timestamp_ms):
                        yield _TimedFrame(timestamp_ms, None, follows_error=True)
                    elif not errors.is_bad(timestamp_ms):  # garbage can look like a clone
                        yield _TimedFrame(timestamp_ms, frame, bool(errors.bad_ms))
            # The last frame must not represent the undecodable ones after it.
            if errors.bad_ms and errors.is_unusable(errors.bad_ms[-1]):
                yield _TimedFrame(errors.bad_ms[-1], None, follows_error=True)

    def _get_pts(self, packet: av.Packet) -> int | None:
        return packet.dts if self._lacks_pts or packet.pts is None else packet.pts

    def _convert_to_ms(self, tick: int) -> int:
        return round(tick * self._tick_ms - self._origin_ms)

    @contextmanager
    def _open_container(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        self._file.seek(0)
        options = _CONTAINER_OPTIONS | _DEMUXER_OPTIONS.get(self._demuxer, {})
        with (
            translate_decode_errors(),
            av.open(self._file, "r", self._demuxer, container_options=options) as container,
        ):
            yield container, _select_stream(container)


@dataclass
class _ErrorTracker:
    """Decides which frames the errors since their keyframe have made unusable."""

    max_lost_ms: float
    keyframes_ms: list[int] = field(default_factory=list)
    bad_ms: list[int] = field(default_factory=list)
    """The timestamps of bad packets and corrupt frames, sorted."""

    def record(self, timestamp_ms: int) -> None:
        if not self.is_bad(timestamp_ms):
            insort(self.bad_ms, timestamp_ms)

    def is_bad(self, timestamp_ms: int) -> bool:
        index = bisect_left(self.bad_ms, timestamp_ms)
        return self.bad_ms[index : index + 1] == [timestamp_ms]

    def is_unusable(self, timestamp_ms: int) -> bool:
        if not self.bad_ms:
            return False
        keyframe_ms = next((key for key in reversed(self.keyframes_ms) if key <= timestamp_ms), 0)
        start = bisect_left(self.bad_ms, keyframe_ms)
        stop = bisect_left(self.bad_ms, timestamp_ms + 1)
        # This count spans keyframes, so that a loss between two samples is noticed.
        recent_count = stop - bisect_left(self.bad_ms, timestamp_ms - self.max_lost_ms)
        return (
            stop - start > MAX_BAD_PACKETS
            or recent_count > MAX_BAD_PACKETS
            or (self.is_bad(keyframe_ms) and timestamp_ms - keyframe_ms > self.max_lost_ms)
        )


def _demux_until_error(container: InputContainer, *streams: VideoStream) -> Iterator[av.Packet]:
    """Yield packets until the end, or until the demuxer fails on a truncated or corrupt part."""
    with suppress(av.InvalidDataError, av.EOFError):
        yield from container.demux(*streams)


def _decode_packet(packet: av.Packet, codec: str) -> tuple[list[VideoFrame], bool]:
    """Return the frames that `packet` completes, and whether it is bad."""
    try:
        frames = [frame for frame in packet.decode() if isinstance(frame, VideoFrame)]
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        return [], True
    return frames, packet.is_corrupt or (codec in _UNCHECKED_CODECS and _ZERO_RUN in bytes(packet))


def _select_stream(container: InputContainer) -> VideoStream:
    streams = [s for s in container.streams.video if Disposition.attached_pic not in s.disposition]
    if not streams:
        content = "only audio" if container.streams.audio else "no track of its own"
        raise MediaError("no_video", f"the file has {content}, and no video")
    stream = max(streams, key=lambda s: (s.frames != 1, Disposition.default in s.disposition))
    if stream.cctx is None:
        raise MediaError("unsupported_format", "the video's codec is not supported")
    return stream


def _check_length(duration_ms: int, frame_count: int) -> None:
    if duration_ms > limits.MAX_DURATION_MS or frame_count > limits.MAX_VIDEO_FRAMES:
        limit = f"{limits.MAX_DURATION_MS // 3_600_000} hours or {limits.MAX_VIDEO_FRAMES:,} frames"
        raise MediaError("too_long", f"the video has more than {limit}")
