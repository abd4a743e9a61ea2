"""Shards: structured arrays of training examples, cached on disk."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator

from clonespot.training.data.photos import Photo

SAMPLES_PER_SHARD = 100
ExampleGenerator = Callable[[Sequence[Photo], Generator], np.ndarray]
"""Generates one sample and returns its examples as a structured array."""


def make_records(**fields: np.ndarray) -> np.ndarray:
    """Return a structured array with one record for each row of `fields`."""
    dtype = [(name, values.dtype, values.shape[1:]) for name, values in fields.items()]
    table = np.empty(len(next(iter(fields.values()))), dtype)
    for name, values in fields.items():
        table[name] = values
    return table


@torch.inference_mode()
def write_shard(
    generate_examples: ExampleGenerator,
    photos: Sequence[Photo],
    seed: int,
    path: Path,
    sample_indices: range,
) -> int:
    """Generate the shard at `path` unless it exists, and return its sample count."""
    if not path.exists():
        examples = [
            generate_examples(photos, np.random.default_rng([seed, index]))
            for index in sample_indices
        ]
        save_array(path, np.concatenate(examples))
    return len(sample_indices)


def save_array(path: Path, values: np.ndarray) -> None:
    """Write `values` to `path` atomically."""
    temporary_path = path.with_suffix(".partial.npy")
    np.save(temporary_path, values)
    temporary_path.replace(path)
