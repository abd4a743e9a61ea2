from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from PIL import Image
from rich.progress import Progress

from clonespot.training.data.photos import Photo
from clonespot.training.run import Run

SAMPLES_DIRECTORY = Path(__file__).parents[1] / "samples"


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    with Image.open(SAMPLES_DIRECTORY / "authentic.jpg") as image:
        for index in range(4):
            image.crop((60 * index, 100, 60 * index + 160, 240)).save(directory / f"{index}.png")
    return [Photo(path) for path in sorted(directory.iterdir())]


@pytest.fixture
def run(photos, tmp_path):
    """A minimal training run, with two samples per split and two steps per stage."""
    torch.manual_seed(0)
    with ThreadPoolExecutor(1) as pool:
        yield Run(
            training_photos=photos[:2],
            validation_photos=photos[2:],
            work_directory=tmp_path,
            seed=0,
            budget_scale=1e-9,
            learning_rate_scale=1,
            device=torch.device("cpu"),
            pool=pool,
            progress=Progress(disable=True),
            min_count=2,
        )
