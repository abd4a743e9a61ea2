"""From an image to proposals: transforms under which one region matches another."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from clonespot.models.device import get_device
from clonespot.models.layers import MLP
from clonespot.models.matching import translations
from clonespot.models.matching.alignment import Patches
from clonespot.models.matching.clustering import MAX_CLUSTERS, Clusters, cluster_correspondences
from clonespot.models.matching.correspondences import (
    MATCH_FEATURE_NAMES,
    Correspondences,
    match_keypoints,
)
from clonespot.models.matching.descriptor import RingDescriptor, Spectra
from clonespot.models.matching.features import (
    PROPOSAL_FEATURE_NAMES,
    compute_ambiguity_features,
    compute_geometry_features,
    compute_photometric_features,
    compute_support_features,
    compute_surrounding_features,
)
from clonespot.models.matching.keypoints import detect_keypoints
from clonespot.models.matching.proposals import Proposal
from clonespot.models.ops.batching import map_by_size
from clonespot.models.ops.geometry import is_plausible
from clonespot.models.ops.image_batch import ImageBatch
from clonespot.models.ops.tensors import to_device, to_numpy
from clonespot.models.ops.views import MAX_VIEW_PIXELS, View, plan_views
from clonespot.models.stages import Pixels

MAX_PIXELS = 52_000_000  # bounds memory; covers the full resolution of 50-megapixel cameras
MIN_VIEW_SIZE = 24
MIN_PIXELS = 64 * 64  # a smaller image lacks the context to tell a clone from an icon's symmetry
MIN_LOGIT = -3.5  # weaker proposals almost never contain a clone
MAX_TRANSLATIONS = 24  # per view
SCORER_BATCH_SIZE = 1024  # a page of text has thousands of candidate translations
PATCH_COUNT = 6  # aligned patches per cluster
REFINEMENT_ITERATIONS = 3


class Crop(NamedTuple):
    """A view of one image of a batch."""

    image_index: int
    view: View
    pixels: Pixels


type Search = Callable[[list[Crop]], list[list[Proposal]]]


class Matcher(nn.Module):
    """Proposes affine transforms from keypoint matches, and translations from dense matches."""

    def __init__(self) -> None:
        super().__init__()
        self.descriptor = RingDescriptor()
        self.match_scorer = MLP(len(MATCH_FEATURE_NAMES), 32)
        self.proposal_scorer = MLP(len(PROPOSAL_FEATURE_NAMES), 96)
        self.translation_scorer = translations.TranslationScorer()

    @cached_property
    def digest(self) -> str:
        """A hash of the weights, which identifies the matcher in serialized proposals."""
        weights = (to_numpy(tensor).tobytes() for tensor in self.state_dict().values())
        return hashlib.sha256(b"".join(weights)).hexdigest()[:12]

    def find_correspondences(self, pixels: ImageBatch, luma: ImageBatch) -> Correspondences:
        """Match the keypoints within each of `pixels` `(B, H, W, 3)`. `luma` is `(B, H, W)`."""
        keypoints = detect_keypoints(pixels, luma)
        spectra = Spectra.from_keypoints(keypoints)
        return match_keypoints(keypoints, spectra, self.descriptor(spectra.harmonics, spectra.tone))

    def generate_proposals(self, images: Sequence[Pixels]) -> list[list[Proposal]]:
        """Return the proposals that reach `MIN_LOGIT`, best first, for each of `images`."""
        by_image: list[list[Proposal]] = [[] for _ in images]

        def run_search(search: Search, crops: list[Crop]) -> None:
            for crop, proposals in zip(crops, search(crops), strict=True):
                by_image[crop.image_index] += [p for p in proposals if p.logit >= MIN_LOGIT]

        keypoint_crops, dense_crops = _plan_crops(images)
        run_search(self.match_crops, keypoint_crops)
        run_search(self.search_translations, dense_crops)
        # Where a whole image repeats, each keypoint matches its twin and none its clone.
        searched = {crop[:2] for crop in keypoint_crops}
        period_crops = [
            Crop(index, view, view.extract_pixels(image))
            for index, image in enumerate(images)
            for view in _find_repeated_views(by_image[index])
            if _is_searchable(view) and (index, view) not in searched
        ]
        run_search(self.match_crops, period_crops)
        return [sorted(proposals, key=lambda proposal: -proposal.logit) for proposals in by_image]

    def match_crops(self, crops: list[Crop]) -> list[list[Proposal]]:
        """Return a proposal for each cluster of keypoint matches in each of `crops`."""
        shapes = [crop.view.shape for crop in crops]
        return map_by_size(self._match_batch, crops, shapes, get_device(self))

    def search_translations(self, crops: list[Crop]) -> list[list[Proposal]]:
        """Return a proposal for each of the best offsets of dense matches in each of `crops`."""
        batch = [translations.find_translations(crop.pixels) for crop in crops]
        counts = [len(candidates.points) for candidates in batch]
        if not any(counts):
            return [[] for _ in crops]
        patches = np.concatenate([candidates.patches for candidates in batch])
        features = np.concatenate([candidates.features for candidates in batch])
        device = get_device(self)
        chunks = (
            to_device(array, device).split(SCORER_BATCH_SIZE) for array in (patches, features)
        )
        logits = to_numpy(torch.cat(list(map(self.translation_scorer, *chunks))))
        views = [crop.view for crop in crops]
        return list(map(_group_by_offset, views, batch, np.split(logits, np.cumsum(counts)[:-1])))

    def _match_batch(self, crops: list[Crop]) -> list[list[Proposal]]:
        _, views, images = zip(*crops, strict=True)
        pixels = ImageBatch.from_arrays(images, get_device(self))
        luma = pixels.to_luma()
        matches = self.find_correspondences(pixels, luma)
        logits = self.match_scorer(matches.features.flatten(0, 1)).view_as(matches.valid)
        probabilities = logits.sigmoid().where(matches.valid, 0)
        clusters = cluster_correspondences(matches, probabilities)
        if not clusters.counts.any():
            return [[] for _ in images]
        return self._score_clusters(luma, clusters, views)

    def _score_clusters(
        self, luma: ImageBatch, clusters: Clusters, views: Sequence[View]
    ) -> list[list[Proposal]]:
        valid, counts = clusters.counts > 0, clusters.counts.clip(1)[:, None]
        starts = (clusters.counts.cumsum() - clusters.counts) * valid
        patch_indices = starts[:, None] + np.arange(PATCH_COUNT) % counts
        centers = clusters.points[patch_indices]
        patches = Patches(luma, centers, np.arange(PATCH_COUNT) < counts)
        transforms = patches.refine(clusters.transforms, REFINEMENT_ITERATIONS)
        transforms, is_integer_shift = patches.snap_to_integer_shift(transforms)
        columns = [  # in the order of PROPOSAL_FEATURE_NAMES
            is_integer_shift[:, None],
            compute_photometric_features(patches, transforms),
            compute_geometry_features(transforms, patches.centroids),
            compute_support_features(clusters, patches, patch_indices),
            compute_ambiguity_features(patches, transforms, valid),
            compute_surrounding_features(luma, transforms, patches.centroids),
        ]
        features = np.concatenate(columns, 1, dtype=np.float32)
        logits = self.proposal_scorer.compute_logits(features)
        usable = np.flatnonzero(valid & is_plausible(transforms, centers))
        proposals: list[list[Proposal]] = [[] for _ in views]
        for slot in usable[np.argsort(-logits[usable])].tolist():
            points = clusters.points[starts[slot] : starts[slot] + clusters.counts[slot]]
            index, logit = slot // MAX_CLUSTERS, float(logits[slot])
            proposals[index].append(
                Proposal(views[index], transforms[slot], points, features[slot], logit)
            )
        return proposals


def _plan_crops(images: Sequence[Pixels]) -> tuple[list[Crop], list[Crop]]:
    """Return the crops for keypoint matching, and those for dense matching."""
    keypoint_crops, dense_crops = [], []
    for index, image in enumerate(images):
        content, views = plan_views(image)
        for view in filter(_is_searchable, views):
            keypoint_crops.append(crop := Crop(index, view, view.extract_pixels(image)))
            # The search at full resolution below is as dense for a slightly downscaled view.
            if not MAX_VIEW_PIXELS < view.area <= translations.MAX_DENSE_PIXELS:
                dense_crops.append(crop)
        if views[-1].is_downscaled and _is_searchable(content):
            dense_crops.append(Crop(index, content, content.extract_pixels(image)))
    return keypoint_crops, dense_crops


def _group_by_offset(
    view: View, candidates: translations.Translations, logits: np.ndarray
) -> list[Proposal]:
    """Merge the `candidates` that share an offset into one proposal, with their best logit."""
    remaining = np.argsort(-logits)[: np.count_nonzero(logits >= MIN_LOGIT)]
    proposals: list[Proposal] = []
    while len(remaining) and len(proposals) < MAX_TRANSLATIONS:
        best, offset = remaining[0], complex(candidates.offsets[remaining[0]])
        is_same_offset = abs(candidates.offsets[remaining] - offset) < 1.5
        members, remaining = remaining[is_same_offset], remaining[~is_same_offset]
        points = candidates.points[members[logits[members] >= min(logits[best], 0)]]
        transform = np.array([[1, 0, offset.real], [0, 1, offset.imag], [0, 0, 1]])
        features, logit = candidates.features[best], float(logits[best])
        proposals.append(Proposal(view, transform, points, features, logit, is_dense=True))
    return proposals


def _find_repeated_views(proposals: list[Proposal]) -> set[View]:
    """Return the first period of each view that a confident proposal shows to repeat entirely."""
    periods = {}
    for proposal in sorted(proposals, key=lambda proposal: proposal.logit):
        view, (dx, dy) = proposal.view, abs(proposal.transform[:2, 2]).round().astype(int).tolist()
        is_resized = view.is_downscaled or view.area > MAX_VIEW_PIXELS  # for keypoint matching
        if not proposal.is_dense or proposal.logit < 0 or is_resized:
            continue
        if dx <= 1 and dy > view.height / 4 and np.ptp(proposal.points.real) > view.width / 2:
            periods[view] = replace(view, height=dy)
        elif dy <= 1 and dx > view.width / 4 and np.ptp(proposal.points.imag) > view.height / 2:
            periods[view] = replace(view, width=dx)
    return {*periods.values()}


def _is_searchable(view: View) -> bool:
    return min(view.shape) >= MIN_VIEW_SIZE and view.area >= MIN_PIXELS
