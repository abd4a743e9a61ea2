"""A synthetic image with per-pixel ground truth, and the queries that label pairs of points."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import cv2
import numpy as np
import torch

from clonespot.models.ops.geometry import is_inside
from clonespot.models.ops.tensors import to_device
from clonespot.models.stages import CATEGORIES, Category, Pixels

type PairLabel = Literal["unrelated", "concealed"] | Category
PAIR_LABELS: tuple[PairLabel, ...] = ("unrelated", "concealed", *CATEGORIES)
MATCH_TOLERANCE = 3.0  # maximum distance between two origins that agree, in pixels

Box = tuple[int, int, int, int]  # left, top, width, height
Size = tuple[int, int]  # width, height


def encode_category(category: Category | None) -> int:
    """Return the value that represents `category` in `SyntheticSample.category`."""
    return CATEGORIES.index(category) + 1 if category else 0


def make_grid(xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Return the `(len(ys), len(xs))` complex64 grid of x + iy."""
    return np.asarray(xs.astype(np.complex64) + (1j * ys[:, None]).astype(np.complex64))


@dataclass(frozen=True)
class SyntheticSample:
    """An image and its ground truth. Points are complex numbers, x + iy.

    A point's origin is its position plus its `offset`. Two points show the same content if their
    origins agree. In a layout an origin is only an identifier, and may lie outside the image.
    """

    pixels: Pixels
    layer: np.ndarray  # uint16: 0, or the id of the topmost concealed paste or stroke
    offset: np.ndarray  # complex64: from each pixel to its ultimate origin
    # uint16: 0, or the id of a visible repeated instance. All zero if omitted.
    instance: np.ndarray = field(default_factory=lambda: np.empty(0))
    # uint8: `encode_category` of repetitive content, with or without origins. All zero if omitted.
    category: np.ndarray = field(default_factory=lambda: np.empty(0))
    instance_categories: list[Category] = field(default_factory=list)  # indexed by id - 1
    kind: str = ""  # the generators that `generate_sample` applied, for per-kind statistics

    def __post_init__(self) -> None:
        for name, dtype in (("instance", np.uint16), ("category", np.uint8)):
            if not getattr(self, name).size:
                object.__setattr__(self, name, np.zeros(self.layer.shape, dtype))

    @classmethod
    def from_pixels(cls, pixels: Pixels, category: Category | None = None) -> Self:
        """Return an authentic sample. `category` marks the whole image as repetitive."""
        shape = pixels.shape[:2]
        return cls(
            pixels,
            layer=np.zeros(shape, np.uint16),
            offset=np.zeros(shape, np.complex64),
            category=np.full(shape, encode_category(category), np.uint8),
        )

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    def to_tensor(self) -> torch.Tensor:
        return to_device(self.pixels, torch.device("cpu"))

    def get_layer_and_origin(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the layer and the origin of each of `points`."""
        index = self._get_index(points)
        return self.layer[index], points + self.offset[index]

    def is_copy(self, points0: np.ndarray, points1: np.ndarray) -> np.ndarray:
        """Return whether each pair of points has one origin, and differs in layer or instance."""
        return self._match_origins(points0, points1, self.layer, self.instance)

    def is_concealed_copy(self, points0: np.ndarray, points1: np.ndarray) -> np.ndarray:
        """Return whether each pair of points has one origin and different layers."""
        return self._match_origins(points0, points1, self.layer)

    def is_repetition(self, points0: np.ndarray, points1: np.ndarray) -> np.ndarray:
        """Return whether both points of each pair lie on repetitive content of one category."""
        category0, category1 = (self.category[self._get_index(p)] for p in (points0, points1))
        is_visible = self._contains_points(points0) & self._contains_points(points1)
        return np.asarray(is_visible & (category0 > 0) & (category0 == category1))

    def classify_pair(
        self, points0: np.ndarray, points1: np.ndarray, min_fraction: float = 0.5
    ) -> PairLabel:
        """Label two regions, given as corresponding points.

        A label applies if it holds for more than `min_fraction` of the points. "concealed" takes
        precedence, then the category of repeated instances, then that of repetitive content.
        """
        min_count = min_fraction * points0.size
        if self.is_concealed_copy(points0, points1).sum() > min_count:
            return "concealed"
        index0, index1 = self._get_index(points0), self._get_index(points1)
        instance_codes = np.array([0, *map(encode_category, self.instance_categories)])
        instances = np.maximum(self.instance[index0], self.instance[index1])
        is_instance = self._match_origins(points0, points1, self.instance)
        is_repetition = self.is_repetition(points0, points1)
        codes = np.where(
            is_instance, instance_codes[instances], is_repetition * self.category[index0]
        )
        if np.count_nonzero(codes) <= min_count:
            return "unrelated"
        return CATEGORIES[int(np.bincount(codes[codes > 0]).argmax()) - 1]

    def compute_masks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the boolean `(source, target)` masks of the concealed copies.

        A source lies in the same instance as its target, so a copied floor tile marks one tile.
        """
        target = self.layer > 0
        source = np.zeros_like(target)
        if not target.any():
            return source, target
        width, height = self.size
        origins = make_grid(np.arange(width), np.arange(height)) + self.offset
        for instance in np.unique(self.instance[target]):
            in_instance = self.instance == instance
            candidates = in_instance & ~target
            source[candidates] = _is_covered(origins[candidates], origins[in_instance & target])
        return source, target

    def copy(self) -> Self:
        return replace(
            self,
            pixels=self.pixels.copy(),
            layer=self.layer.copy(),
            offset=self.offset.copy(),
            instance=self.instance.copy(),
            category=self.category.copy(),
            instance_categories=list(self.instance_categories),
        )

    def with_pixels(self, pixels: Pixels) -> Self:
        """Return the sample for a processed version of its image, which may have another size."""
        if pixels.shape == self.pixels.shape:
            return replace(self, pixels=pixels)
        scale_y, scale_x = np.divide(pixels.shape[:2], self.layer.shape)
        xs = (np.arange(pixels.shape[1]) + 0.5) / scale_x - 0.5
        ys = (np.arange(pixels.shape[0]) + 0.5) / scale_y - 0.5
        resized = self.resample(pixels, xs, ys)
        resized.offset.real *= np.float32(scale_x)
        resized.offset.imag *= np.float32(scale_y)
        return resized

    def resample(self, pixels: Pixels, xs: np.ndarray, ys: np.ndarray) -> Self:
        """Return `pixels` with the unscaled ground truth nearest to columns `xs` and rows `ys`."""
        rows, columns = self._get_index(1j * ys)[0], self._get_index(xs)[1]
        layer, offset, instance, category = (
            plane.take(rows, 0).take(columns, 1)
            for plane in (self.layer, self.offset, self.instance, self.category)
        )
        return type(self)(
            pixels, layer, offset, instance, category, list(self.instance_categories), self.kind
        )

    def record_copy(
        self, targets: np.ndarray, sources: np.ndarray, original: Self | None = None
    ) -> None:
        """Record in place, as a new layer, that the integer points `targets` show `sources`.

        `original` is the state of the sample from which they were read, if not the current one.
        """
        original = original or self
        target_index, source_index = self._get_index(targets), self._get_index(sources)
        self.offset[target_index] = sources + original.offset[source_index] - targets
        self.instance[target_index] = original.instance[source_index]
        self.category[target_index] = original.category[source_index]
        self.layer[target_index] = self.layer.max() + 1

    def _get_index(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        width, height = self.size
        y = (points.imag + 0.5).clip(0, height - 1).astype(np.intp)
        x = (points.real + 0.5).clip(0, width - 1).astype(np.intp)
        return y, x

    def _contains_points(self, points: np.ndarray) -> np.ndarray:
        return is_inside(points, self.layer.shape, -0.5)

    def _match_origins(
        self, points0: np.ndarray, points1: np.ndarray, *planes: np.ndarray
    ) -> np.ndarray:
        """Return whether each pair of points has one origin and differs in any of `planes`."""
        index0, index1 = self._get_index(points0), self._get_index(points1)
        distance = abs(points0 + self.offset[index0] - points1 - self.offset[index1])
        differs = np.any([plane[index0] != plane[index1] for plane in planes], axis=0)
        is_visible = self._contains_points(points0) & self._contains_points(points1)
        return np.asarray(is_visible & differs & (distance < MATCH_TOLERANCE))


def _is_covered(points: np.ndarray, region_points: np.ndarray) -> np.ndarray:
    """Return whether each of `points` lies in the region that `region_points` samples."""
    is_covered = np.zeros(points.shape, bool)
    # Origins form distant clusters, and one raster over all of them would be too large.
    cells = np.round(region_points / 2048)
    for cell in np.unique(cells):
        cluster = np.round(region_points[cells == cell])
        corner = complex(cluster.real.min() - 3, cluster.imag.min() - 3)
        cluster -= corner
        raster = np.zeros((int(cluster.imag.max()) + 4, int(cluster.real.max()) + 4), np.uint8)
        raster[cluster.imag.astype(int), cluster.real.astype(int)] = 1
        # A downscaled copy samples its source sparsely.
        closed = cv2.morphologyEx(raster, cv2.MORPH_CLOSE, np.ones((5, 5)))
        in_raster = is_inside(points - corner, raster.shape)
        local = np.round(points[in_raster] - corner)
        is_covered[in_raster] |= closed[local.imag.astype(int), local.real.astype(int)] > 0
    return is_covered
