"""Synthetic test videos. They are lossless by default, so that the fake models see exact copies."""

import io
from fractions import Fraction

import av
import numpy as np
from PIL import Image

from tests.support import images

FPS = 10
CODEC_OPTIONS = {
    "libx264": {"preset": "veryfast", "crf": "18"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=1:keyint=12"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "crf": "18", "b": "0"},
    "libsvtav1": {"preset": "12", "svtav1-params": "lp=1"},
    "mpeg4": {"bf": "2", "b": "2M"},
    "mpeg2video": {"bf": "2", "b": "2M"},
    "wmv2": {"b": "2M"},
    "flv": {"b": "2M"},
    "mjpeg": {"b": "4M"},
}


def generate_frames(seconds, forged=(), still=False):
    """Yield frames that are forged within each (start, end) of `forged`, in seconds."""
    for index in range(round(seconds * FPS)):
        cloned = any(start <= index / FPS < end for start, end in forged)
        yield (images.make_forged_pixels if cloned else images.make_authentic_pixels)(
            0 if still else index
        )


def encode_video(
    frames, container="mp4", codec=None, *, times=None, prepare=None, muxer=None, **cctx
):
    buffer = io.BytesIO()
    with av.open(buffer, "w", container, container_options=muxer) as output:
        options = CODEC_OPTIONS[codec] if codec else {"qp": "0", "preset": "ultrafast"}
        stream = output.add_stream(codec or "libx264", FPS, options)
        frames, time_base = list(frames), Fraction(1, 1000 if times else FPS)
        size = {"height": frames[0].shape[0], "width": frames[0].shape[1], "time_base": time_base}
        for name, value in ({"pix_fmt": "yuv420p", "gop_size": 12} | size | cctx).items():
            setattr(stream.cctx, name, value)
        if prepare:
            prepare(stream)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = times[index] if times else index, time_base
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return buffer.getvalue()


def encode_animation(frames, image_format="PNG", duration=1000 // FPS, loop=0):
    first, *rest = map(Image.fromarray, frames)
    options = {"save_all": True, "append_images": rest, "duration": duration, "lossless": True}
    return images.encode_image(first, image_format, loop=loop, **options)


def encode_audio(container, codec):
    buffer = io.BytesIO()
    with av.open(buffer, "w", container) as output:
        stream = output.add_stream(codec, 48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 48_000), np.int16), "s16", "mono")
        frame.sample_rate = 48_000
        output.mux([*stream.encode(frame), *stream.encode()])
    return buffer.getvalue()
