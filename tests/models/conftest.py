from pathlib import Path

import pytest

from clonespot.media.decode import read_pixels
from clonespot.models import loading, registry
from clonespot.models.process import configure_process
from clonespot.models.stages import Finding

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture(scope="session", autouse=True)
def single_thread():
    configure_process(1)


@pytest.fixture(scope="session")
def photo():
    return read_pixels(SAMPLES / "authentic.jpg", 1_000_000)


@pytest.fixture(scope="session")
def screen():
    return loading.load_screen(registry.DEFAULT_SCREEN, "cpu")


@pytest.fixture(scope="session")
def localizer():
    return loading.load_localizer(registry.DEFAULT_LOCALIZER, "cpu")


@pytest.fixture(scope="session")
def analyze_image(screen, localizer):
    """A function from pixels to findings and repetitions, at the default threshold."""

    def run_stages(pixels):
        screening = screen.screen(pixels)
        return localizer.localize(pixels, 0.5, screening.leads)[1] if screening.suspect else []

    return run_stages


@pytest.fixture(scope="session")
def detect_clones(analyze_image):
    """A function from pixels to findings."""
    return lambda pixels: [item for item in analyze_image(pixels) if isinstance(item, Finding)]
