"""A training run: its photos, its seed, and the work directory from which it resumes."""

import hashlib
import json
import multiprocessing
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from numpy.random import Generator
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor, nn

from clonespot.errors import UserError
from clonespot.media.pillow_config import configure_pillow
from clonespot.models.process import configure_process
from clonespot.training import loop
from clonespot.training.data.photos import Photo, filter_readable_photos, find_photos
from clonespot.training.data.shards import (
    SAMPLES_PER_SHARD,
    ExampleGenerator,
    save_array,
    write_shard,
)

FINE_TUNING_LEARNING_RATE_SCALE = 0.3
MIN_TRAINING_PHOTOS = 5


@dataclass(frozen=True)
class Run:
    """The inputs, budget and working state that every training stage shares."""

    training_photos: Sequence[Photo]
    validation_photos: Sequence[Photo]
    work_directory: Path
    seed: int
    budget_scale: float
    learning_rate_scale: float
    # Used by `fit`. Networks otherwise stay on the CPU, where samples are generated.
    device: torch.device
    pool: Executor
    progress: Progress
    min_count: int = 8  # lower bound of `scale_count`

    def scale_count(self, count: int) -> int:
        """Scale a sample or step `count` by `budget_scale`."""
        return max(self.min_count, round(count * self.budget_scale))

    def generate_shards(
        self,
        name: str,
        generate_examples: ExampleGenerator,
        sample_count: int,
        *,
        use_validation: bool = False,
    ) -> list[np.ndarray]:
        """Return memory-mapped shards of examples, reusing those already on disk."""
        sample_indices = range(self.scale_count(sample_count))
        photos = self.validation_photos if use_validation else self.training_photos
        shards = {
            self.work_directory / f"{name}-{start:06}.npy": sample_indices[
                start : start + SAMPLES_PER_SHARD
            ]
            for start in sample_indices[::SAMPLES_PER_SHARD]
        }
        task = self.progress.add_task(f"{name}, samples", total=len(sample_indices))
        write = partial(write_shard, generate_examples, photos, self._derive_seed(name))
        for count in self.pool.map(write, shards, shards.values()):
            self.progress.advance(task, count)
        return [np.load(path, mmap_mode="r") for path in shards]

    def map_photos(
        self, name: str, compute: Callable[[Photo], np.ndarray], photos: Sequence[Photo]
    ) -> np.ndarray:
        """Return the concatenated results of `compute` for `photos`, cached on disk."""
        path = self.work_directory / f"{name}-{_hash_photos(photos)[:8]}.npy"
        if not path.exists():
            results = self.pool.map(partial(_run_inference, compute), photos, chunksize=32)
            rows = list(self.progress.track(results, len(photos), description=name))
            save_array(path, np.concatenate(rows or [np.empty(0)]))
        return np.asarray(np.load(path))

    def transform_shards(
        self, name: str, compute: Callable[[np.ndarray], np.ndarray], shards: list[np.ndarray]
    ) -> list[np.ndarray]:
        """Return `compute(shard)` for each of `shards`, cached on disk and memory-mapped."""
        paths = [self.work_directory / f"{name}-{index:06}.npy" for index in range(len(shards))]
        task = self.progress.add_task(name, total=sum(map(len, shards)), visible=bool(shards))
        for path, shard in zip(paths, shards, strict=True):
            if not path.exists():
                with torch.inference_mode():
                    save_array(path, compute(shard))
            self.progress.advance(task, len(shard))
        return [np.load(path, mmap_mode="r") for path in paths]

    def fit(
        self,
        name: str,
        module: nn.Module,
        compute_loss: Callable[[Generator], Tensor],
        step_count: int,
        learning_rate: float,
        weight_decay: float = 0.03,
        config: loop.OptimizationConfig | None = None,
    ) -> None:
        """Train `module` on `device`, resuming from the checkpoint `name` if it exists."""
        loop.fit(
            module.to(self.device),
            compute_loss,
            step_count=self.scale_count(step_count),
            learning_rate=learning_rate * self.learning_rate_scale,
            weight_decay=weight_decay,
            config=config,
            seed=self._derive_seed(name),
            checkpoint_path=self.work_directory / f"{name}.safetensors",
            progress=self.progress,
        )
        module.cpu()

    def to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).to(self.device)

    def _derive_seed(self, name: str) -> int:
        return zlib.crc32(f"{self.seed} {name}".encode())


@contextmanager
def open_run(
    photo_directories: Sequence[Path],
    work_directory: Path,
    *,
    seed: int,
    budget_scale: float,
    initial_weights: str | None,
    device: torch.device,
    extra_plan: Mapping[str, object] | None = None,
) -> Iterator[Run]:
    """Read the photos, lock `work_directory`, and start one worker process per torch thread.

    `initial_weights` identifies the weights to fine-tune. `extra_plan` holds any other options that
    must be equal for a run to resume.
    """
    work_directory.mkdir(parents=True, exist_ok=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    pool = ProcessPoolExecutor(
        torch.get_num_threads(), multiprocessing.get_context("spawn"), _initialize_worker
    )
    try:
        with (
            FileLock(work_directory / "lock", blocking=False),
            Progress(*columns, console=Console(stderr=True)) as progress,
        ):
            splits = [find_photos(directory) for directory in photo_directories]
            training_photos, validation_photos = (
                filter_readable_photos(
                    [photo for split in splits for photo in split[index]], pool, progress
                )
                for index in (0, 1)
            )
            if photo_directories and (
                len(training_photos) < MIN_TRAINING_PHOTOS or not validation_photos
            ):
                raise UserError(
                    f"{len(training_photos)} photos to train on and {len(validation_photos)} to "
                    "validate on are too few; provide at least a few dozen, preferably a thousand"
                )
            plan = {
                "seed": seed,
                "effort": budget_scale,
                "start": initial_weights,
                "photos": _hash_photos(training_photos + validation_photos),
            }
            _check_plan(work_directory, {**plan, **(extra_plan or {})})
            learning_rate_scale = FINE_TUNING_LEARNING_RATE_SCALE if initial_weights else 1
            torch.manual_seed(seed)
            yield Run(
                training_photos,
                validation_photos,
                work_directory,
                seed,
                budget_scale,
                learning_rate_scale,
                device,
                pool,
                progress,
            )
    except Timeout:
        raise UserError(f"another training run is using {work_directory}") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _hash_photos(photos: Sequence[Photo]) -> str:
    return hashlib.sha256(b"\0".join(bytes(Path(photo.path.name)) for photo in photos)).hexdigest()


@torch.inference_mode()
def _run_inference(compute: Callable[[Photo], np.ndarray], photo: Photo) -> np.ndarray:
    return compute(photo)


def _initialize_worker() -> None:
    configure_process(1)
    configure_pillow()


def _check_plan(work_directory: Path, plan: dict[str, object]) -> None:
    """Record `plan`, or raise `UserError` if `work_directory` holds a different one."""
    path = work_directory / "plan.json"
    if not path.exists():
        path.write_text(json.dumps(plan))
    stored_plan = json.loads(path.read_bytes())
    if changed := [key for key in plan if plan[key] != stored_plan.get(key)]:
        raise UserError(
            f"{work_directory} holds a training run that differs in: {', '.join(changed)}. "
            "Pass its original options to resume it, or a different --out for a new run"
        )
