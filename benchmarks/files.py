"""Count a directory's verdicts, then measure the decode time and memory of large images.

usage: python -m benchmarks.files DIRECTORY
"""

import argparse
import json
import multiprocessing
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

from PIL import Image

from benchmarks.common import measure_seconds
from clonespot.media.decode import read_pixels
from clonespot.media.errors import MediaError
from clonespot.media.pillow_config import configure_pillow
from tests.support.images import BOMB_PNG, make_authentic_pixels
from tests.support.stack import run_clonespot

SIZES = ((4000, 3000), (8160, 6120), (16320, 12240))


def check_directory(directory):
    output = run_clonespot("check", directory, "--json", env={}).stdout
    results = [json.loads(line) for line in output.splitlines()]
    print(dict(Counter(result["verdict"] or result["error"]["code"] for result in results)))
    for result in results:
        if result["error"]:
            print(f"  {result['path']}: {result['error']['message']}")


def measure_read(path):
    """Return the elapsed seconds, and the increase in peak resident MiB (Linux only)."""

    def read_file():
        with suppress(MediaError):
            read_pixels(path, 1_300_000)

    def get_peak_mib():
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10

    configure_pillow()
    before = get_peak_mib()
    return measure_seconds(read_file), get_peak_mib() - before


def report_cost(name, path):
    with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
        elapsed_seconds, peak_mib = fresh_process.apply(measure_read, [path])
    print(f"{name:<36} {elapsed_seconds * 1000:8.1f} ms {peak_mib:6} MiB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", help="of files in many formats")
    check_directory(parser.parse_args().directory)
    with tempfile.TemporaryDirectory() as temporary_directory:
        file = Path(temporary_directory) / "image"
        file.write_bytes(BOMB_PNG)
        report_cost("rejecting a PNG of 30,000x30,000", file)
        for size in SIZES:
            image = Image.fromarray(make_authentic_pixels()).resize(size, Image.Resampling.BILINEAR)
            for image_format in ("JPEG", "PNG"):
                image.save(file, image_format, compress_level=1)
                report_cost(
                    f"reading a {image_format} of {size[0] * size[1] / 1e6:.0f} megapixels", file
                )
