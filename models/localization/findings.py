"""From scored pairs to findings: one per paste, directed from the original to the copy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from clonespot.models.layers import sigmoid
from clonespot.models.localization.image_regions import ImageRegion
from clonespot.models.localization.region_pair import RegionPair
from clonespot.models.ops.geometry import compute_area_ratio, compute_linear_part
from clonespot.models.stages import Finding

SAME_CLONE_OVERLAP = 0.25  # intersection over the smaller area, in both regions of a pair
SAME_REGION_OVERLAP = 0.4  # intersection over the larger area
MAX_STROKE_AREA = 120**2
STROKE_GAP = 8  # strokes whose targets are this close form one finding, and the gap is filled
WEAK_STROKE_RATIO = 0.2  # of the threshold, at which a stroke joins an adjacent finding


@dataclass(frozen=True)
class ScoredPair:
    pair: RegionPair
    score: float
    target_logits: np.ndarray  # (2,): the evidence that each region is the copy

    @property
    def is_stroke(self) -> bool:
        region = self.pair.image_regions[0]
        conformal, anticonformal = compute_linear_part(
            self.pair.image_transform, np.array(region.centroid)
        )
        is_translation = abs(conformal - 1) + abs(anticonformal) < 0.1
        return bool(is_translation and region.area < MAX_STROKE_AREA)


@dataclass
class _Edge:
    """An edge of the graph whose nodes are regions."""

    regions: list[ImageRegion]
    strongest: ScoredPair


@dataclass(frozen=True, eq=False)
class _Paste:
    source: ImageRegion
    target: ImageRegion
    strongest: ScoredPair
    source_index: int  # within `strongest.pair`
    direction_logit: float


def build_findings(
    scored_pairs: list[ScoredPair], threshold: float, shape: tuple[int, ...]
) -> list[Finding]:
    """Return the findings that reach `threshold`, best first, with masks of `shape` `(H, W)`."""
    if not any(entry.score >= threshold for entry in scored_pairs):
        return []
    accepted = [
        entry
        for entry in sorted(scored_pairs, key=lambda entry: -entry.score)
        if entry.score >= threshold * (WEAK_STROKE_RATIO if entry.is_stroke else 1)
    ]
    edges = _merge_pairs(accepted)
    # Weak strokes are directed separately, so that they cannot displace an edge from the graph.
    strong = [edge for edge in edges if edge.strongest.score >= threshold]
    pastes = sorted(_direct_edges(strong), key=lambda paste: -paste.strongest.score)
    pastes += [paste for edge in edges[len(strong) :] for paste in _direct_edges([edge])]
    return [
        _build_finding(paste, shape)
        for paste in _merge_strokes(pastes)
        if paste.strongest.score >= threshold
    ]


def index_region(region: ImageRegion, regions: list[ImageRegion]) -> int:
    """Return the index of `region` in `regions`, appending it unless one is nearly the same."""
    for index, other in enumerate(regions):
        if region.count_overlap(other) > SAME_REGION_OVERLAP * max(region.area, other.area):
            return index
    regions.append(region)
    return len(regions) - 1


def _merge_pairs(scored_pairs: list[ScoredPair]) -> list[_Edge]:
    """Merge overlapping pairs: a clone can be detected in several views, or in pieces."""
    edges: list[_Edge] = []
    for entry in scored_pairs:
        regions = entry.pair.image_regions
        orders = regions, regions[::-1]
        for edge, ordered in ((edge, order) for edge in edges for order in orders):
            matched = list(zip(edge.regions, ordered, strict=True))
            if all(
                a.count_overlap(b) > SAME_CLONE_OVERLAP * min(a.area, b.area) for a, b in matched
            ):
                edge.regions = list(map(ImageRegion.from_union, matched))
                break
        else:
            edges.append(_Edge(regions, entry))
    return edges


def _direct_edges(edges: list[_Edge]) -> Iterator[_Paste]:
    """Choose sources and targets.

    A source pasted twice yields three edges. A breadth-first search from the region with the lowest
    target logit keeps the two that start at the source.
    """
    regions: list[ImageRegion] = []
    endpoints = [[index_region(region, regions) for region in edge.regions] for edge in edges]
    edge_logits = np.ravel([edge.strongest.target_logits for edge in edges])
    logits = np.bincount(np.ravel(endpoints), edge_logits) / np.bincount(np.ravel(endpoints))
    visited = set()
    for root in np.argsort(logits).tolist():
        if root in visited:
            continue
        visited.add(root)
        queue = [root]
        for source in queue:
            for edge, ends in zip(edges, endpoints, strict=True):
                if source not in ends:
                    continue
                index = ends.index(source)
                target = ends[1 - index]
                if target not in visited:
                    visited.add(target)
                    queue.append(target)
                elif target != source:  # a self-loop is a paste that overlaps its source
                    continue
                margin = max(logits[target] - logits[source], 0)
                yield _Paste(
                    edge.regions[index], edge.regions[1 - index], edge.strongest, index, margin
                )


def _merge_strokes(pastes: list[_Paste]) -> Iterator[_Paste]:
    """Join the strokes with adjacent targets into the first of them, keeping the order."""
    remaining = list(pastes)
    while remaining:
        group = [remaining.pop(0)]
        for member in group if group[0].strongest.is_stroke else ():
            reach = member.target.apply_morphology(cv2.MORPH_DILATE, STROKE_GAP)
            for paste in list(remaining):
                if paste.strongest.is_stroke and reach.count_overlap(paste.target):
                    group.append(paste)
                    remaining.remove(paste)
        if len(group) == 1:
            yield group[0]
            continue
        target = ImageRegion.from_union([paste.target for paste in group])
        yield replace(
            group[0],
            source=ImageRegion.from_union([paste.source for paste in group]),
            target=target.apply_morphology(cv2.MORPH_CLOSE, STROKE_GAP),
        )


def _build_finding(paste: _Paste, shape: tuple[int, ...]) -> Finding:
    pair = paste.strongest.pair
    transform = np.linalg.inv(pair.transform) if paste.source_index else pair.transform
    centroid = pair.regions[paste.source_index].get_points().mean()
    conformal, anticonformal = compute_linear_part(transform, centroid)
    mirrored = abs(anticonformal) > abs(conformal)
    # The y axis points down, which negates angles. A horizontal flip is -conj(z).
    rotation = -np.angle(-anticonformal if mirrored else conformal, deg=True)
    return Finding(
        source=paste.source.to_image_mask(shape),
        target=paste.target.to_image_mask(shape),
        score=paste.strongest.score,
        direction_confidence=float(sigmoid(paste.direction_logit)),
        rotation_degrees=float(rotation) + 0.0,
        scale=float(np.sqrt(compute_area_ratio(transform, centroid))),
        mirrored=bool(mirrored),
    )
