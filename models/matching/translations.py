"""Dense matching: translations under which a patch equals another, down to its noise.

Retouching strokes hold too few keypoints to form a cluster. Instead, hash collisions vote for
offsets in each cell of the image. Candidates compete only within their cell, so text or a pattern
elsewhere cannot displace them. Points and offsets are `(N, 2)`, as x and y.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from clonespot.models.layers import MLP, ConvBlock
from clonespot.models.matching.correspondences import compute_shift_features
from clonespot.models.ops import signatures
from clonespot.models.ops.geometry import sample_plane
from clonespot.models.stages import Pixels

# (pixel count up to, selection bits, key bits). Larger images hash fewer positions. They need
# longer keys, because their texture is smoother and their buckets hold more entries.
HASH_PARAMETERS = ((300_000, 1, 16), (2_200_000, 2, 16), (5_000_000, 3, 26), (np.inf, 4, 30))
MAX_DENSE_PIXELS = HASH_PARAMETERS[1][0]
CELL_SIZE = 128
CANDIDATES_PER_CELL = 8
MIN_VOTE = 4
JPEG_GRID_DISCOUNT = 0.4  # compression alone makes smooth blocks identical
MIN_STRENGTH = 0.42
MAX_INTEGER_SHIFT_ERROR = 0.12
COMPETITOR_RADIUS = 40
PATCH_SIZE = 32
EMBEDDING_SIZE = 32

TRANSLATION_FEATURE_NAMES = (
    "sign_correlation",
    "max_ring_correlation",
    "mean_ring_correlation",
    "min_periodic_correlation",
    "max_periodic_correlation",
    "log_vote",
    "log_vote_spread",
    "log_competitor_count",
    "subpixel_distance",
    "log_shift_length",
    "log_shift_off_grid",
    "log_shift_off_axis",
)
_CROSS = np.array([(0, 0), (-1, 0), (0, -1), (1, 0), (0, 1)])
# An edge or a gradient correlates as well 2 pixels off the true offset, and a copy does not.
_RING = 2 * np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y])
_PATCH_SPAN = np.arange(PATCH_SIZE, dtype=np.float32) - PATCH_SIZE // 2
_PATCH_GRID = (_PATCH_SPAN + np.complex64(1j) * _PATCH_SPAN[:, None]).ravel()


@dataclass(frozen=True)
class Translations:
    """Candidate translations. Unlike elsewhere in this module, positions are complex."""

    points: np.ndarray  # (N,)
    offsets: np.ndarray  # (N,)
    features: np.ndarray  # (N, len(TRANSLATION_FEATURE_NAMES))
    patches: np.ndarray  # (N, 2, PATCH_SIZE, PATCH_SIZE) uint8 luma at both ends


class TranslationScorer(nn.Module):
    """Rates whether two aligned patches are a copy and its source."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            ConvBlock(4, 16, kernel_size=4, stride=2),
            ConvBlock(16, 24, stride=2),
            ConvBlock(24, EMBEDDING_SIZE, stride=2),
        )
        self.classifier = MLP(2 * EMBEDDING_SIZE + len(TRANSLATION_FEATURE_NAMES), 64)

    def forward(self, patches: Tensor, features: Tensor) -> Tensor:
        """Map `Translations.patches` `(N, 2, S, S)` and `.features` `(N, F)` to logits `(N,)`."""
        patches = patches.float()
        detail = patches - functional.avg_pool2d(patches, 3, 1, 1, count_include_pad=False)
        difference = patches[:, :1] - patches[:, 1:]
        difference = difference - difference[..., 12:20, 12:20].mean((2, 3), keepdim=True)
        signed = torch.cat([2 * detail, 2 * (detail[:, :1] - detail[:, 1:]), difference], 1)
        channels = (signed.sign() * signed.abs().log1p()).contiguous(
            memory_format=torch.channels_last
        )
        cells = self.encoder(channels)
        pooled = [cells.mean((2, 3)), cells[..., 1:3, 1:3].mean((2, 3))]
        return self.classifier(torch.cat([*pooled, features], 1))[:, 0]


def find_translations(pixels: Pixels) -> Translations:
    """Return the candidates of `pixels` `(H, W, 3)`, in time linear in its size."""
    luma = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    band = signatures.compute_band_pass(luma)
    _, selection_bits, key_bits = next(row for row in HASH_PARAMETERS if luma.size <= row[0])
    collisions = signatures.find_collisions(band, selection_bits, key_bits)
    points, offsets, votes, spreads = _count_votes(collisions.astype(np.int64))

    correlations = signatures.correlate_windows(band, points, offsets[:, None] + _CROSS[:1])[:, 0]
    vote_bonus = 0.05 * np.log(votes)
    # The ring can only lower the strength, so it is measured just where that matters.
    kept = np.flatnonzero(correlations + vote_bonus > MIN_STRENGTH)
    ring = signatures.correlate_windows(band, points[kept], offsets[kept, None] + _RING)
    is_strong = (correlations + vote_bonus)[kept] - 0.7 * ring.max(1, initial=0) > MIN_STRENGTH
    kept, ring = kept[is_strong], ring[is_strong]
    points, offsets = points[kept], offsets[kept]

    # A periodic pattern also matches at twice the offset, and at its inverse.
    periodic = signatures.correlate_windows(band, points, np.stack([2 * offsets, -offsets], 1))
    starts = (points @ (1, 1j)).astype(np.complex64)
    corrections = _estimate_subpixel_offsets(band, starts, offsets)
    shifts = (offsets @ (1, 1j) + corrections).astype(np.complex64)
    columns = [  # in the order of TRANSLATION_FEATURE_NAMES
        correlations[kept],
        ring.max(1),
        ring.mean(1),
        periodic.min(1),
        periodic.max(1),
        np.log(votes[kept]),
        np.log1p(spreads[kept]),
        np.log1p(_count_competitors(starts, shifts)),
        abs(shifts - shifts.round()),
        *compute_shift_features(shifts),
    ]
    shifts = np.where(
        abs(shifts - shifts.round()) < MAX_INTEGER_SHIFT_ERROR, shifts.round(), shifts
    )
    patches = [
        sample_plane(luma, centers[:, None] + _PATCH_GRID, cv2.INTER_CUBIC)
        for centers in (starts, starts + shifts)
    ]
    return Translations(
        starts,
        shifts,
        np.stack(columns, 1, dtype=np.float32),
        np.stack(patches, 1).reshape(-1, 2, PATCH_SIZE, PATCH_SIZE),
    )


def _count_votes(collisions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the point, offset, vote and spread of the best candidates of each cell.

    A candidate's point is its voter that lies nearest to the centroid of its voters.
    """
    x, y, dx, dy, distances = collisions.T
    cells = (y // CELL_SIZE) << 12 | x // CELL_SIZE
    keys, groups = np.unique(cells << 32 | dy << 16 | dx + 2**15, return_inverse=True)
    weights = (signatures.MAX_HAMMING_DISTANCE + 3.0 - distances) * np.where(
        (dx | dy) % 8, 1, JPEG_GRID_DISCOUNT
    )
    votes = np.bincount(groups, weights)
    squared_distances = sum(
        (values - (np.bincount(groups, weights * values) / votes)[groups]) ** 2 for values in (x, y)
    )
    nearest = np.full(len(keys), np.inf)
    np.minimum.at(nearest, groups, squared_distances)
    medoids = np.zeros(len(keys), np.int64)
    is_medoid = squared_distances == nearest[groups]
    medoids[groups[is_medoid]] = np.flatnonzero(is_medoid)
    spreads = np.sqrt(np.bincount(groups, weights * squared_distances) / votes)

    order = np.lexsort((-votes, keys >> 32))
    sorted_cells = (keys >> 32)[order]
    ranks = np.arange(len(order)) - np.searchsorted(sorted_cells, sorted_cells)
    best = order[(ranks < CANDIDATES_PER_CELL) & (votes[order] >= MIN_VOTE)]
    rows = collisions[medoids[best]]
    return rows[:, :2].copy(), rows[:, 2:4].copy(), votes[best], spreads[best]


def _estimate_subpixel_offsets(
    band: np.ndarray, points: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Return complex corrections `(N,)`, from a parabola through the correlation's peak."""
    window = _PATCH_GRID.reshape(PATCH_SIZE, -1)[7:-7, 7:-7].ravel()
    centers = np.column_stack([points, points[:, None] + (offsets[:, None] + _CROSS) @ (1, 1j)])
    # One row per candidate: OpenCV samples fewer than 2 ** 15 rows.
    positions = centers.astype(np.complex64)[..., None] + window
    positions = positions.reshape(len(points), centers.shape[1] * len(window))
    windows = sample_plane(band, positions, cv2.INTER_NEAREST)
    windows = windows.reshape(*centers.shape, len(window)).astype(np.float32)
    windows = np.sign(windows) * np.sqrt(abs(windows))  # limits the weight of an uncopied edge
    windows /= np.linalg.norm(windows, axis=2, keepdims=True) + 1e-3
    peak, before, after = np.split(
        np.einsum("ni,nki->nk", windows[:, 0], windows[:, 1:]), [1, 3], 1
    )
    corrections = (after - before) / (2 * (2 * peak - before - after).clip(0.02))
    return np.asarray(corrections.clip(-0.75, 0.75) @ (1, 1j))


def _count_competitors(points: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return `(N,)`: how many candidates end near either end of each, counted on a grid."""
    ends = np.stack([points, points + offsets]) / COMPETITOR_RADIUS
    _, cells, counts = np.unique(ends.round(), return_inverse=True, return_counts=True)
    return np.asarray(counts[cells].reshape(2, -1).sum(0) - 2)
