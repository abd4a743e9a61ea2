"""Runs every benchmark in sequence.

usage: python -m benchmarks DIRECTORY

DIRECTORY has `photos` (typical images), `large` (camera photos), `videos` (authentic clips) and
`formats` (files of many formats). They may be symlinks.
"""

import subprocess
import sys
from pathlib import Path

if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
    sys.exit(__doc__)
directory = Path(sys.argv[1])
BENCHMARK_ARGUMENTS = {
    "conventional": [directory / "photos", directory / "large"],
    "uploads": [directory / "photos", directory / "large"],
    "speed": [directory / "photos", directory / "large"],
    "detector": [directory / "photos", directory / "large"],
    "device": [directory / "photos"],
    "video": [directory / "videos"],
    "files": [directory / "formats"],
    "review": [directory / "large"],
    "queue": [],
    "scale": [],
    "recovery": [],
    "soak": [],
}
failed = []
for name, arguments in BENCHMARK_ARGUMENTS.items():
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments]).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
