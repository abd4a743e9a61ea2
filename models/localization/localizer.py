"""Stage 2: a BusterNet whose similarity branch keeps the geometry of its matches."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np

from clonespot.models.checkpoints import BatchingNetwork
from clonespot.models.device import get_device, inference_context, release_host_memory
from clonespot.models.localization.context import extract_contexts
from clonespot.models.localization.findings import ScoredPair, build_findings
from clonespot.models.localization.fusion import Candidate, Fusion
from clonespot.models.localization.inspection import inspect_pairs
from clonespot.models.localization.mani_det import ManiDet
from clonespot.models.localization.neighbors import count_neighbors
from clonespot.models.localization.proposal_queue import ProposalQueue
from clonespot.models.localization.region_pair import RegionPair
from clonespot.models.localization.repetitions import build_repetitions, get_concealment_log_odds
from clonespot.models.localization.simi_det import SimiDet
from clonespot.models.matching.matcher import MAX_PIXELS
from clonespot.models.matching.proposals import Proposal, deserialize_proposals
from clonespot.models.ops.batching import split_by_counts
from clonespot.models.registry import DEFAULT_LOCALIZER
from clonespot.models.stages import Finding, Pixels, Repetition, Suspect

type Localization = tuple[float, list[Finding | Repetition]]

# After less, little memory is free, and faulting it in again would cost more than it saves.
MIN_RELEASE_PIXELS = 300_000


class BusterNetAligned(BatchingNetwork):
    """The default localizer. Implements `Localizer` and `BatchLocalizer`."""

    name = DEFAULT_LOCALIZER
    max_pixels = MAX_PIXELS

    def __init__(self) -> None:
        super().__init__()
        self.simi_det = SimiDet()
        self.mani_det = ManiDet()
        self.fusion = Fusion()

    def localize(self, pixels: Pixels, threshold: float, leads: str = "") -> Localization:
        return self.localize_all([Suspect(pixels, threshold, leads)])[0]

    def localize_all(self, suspects: Sequence[Suspect]) -> list[Localization]:
        images = [suspect.pixels for suspect in suspects]
        with inference_context(get_device(self)):
            by_image = self.find_candidates(images, self._load_proposals(suspects))
            results = self._build_results(suspects, by_image)
        del by_image  # the largest allocations
        if sum(image[..., 0].size for image in images) > MIN_RELEASE_PIXELS:
            release_host_memory()
        return results

    def find_candidates(
        self, images: Sequence[Pixels], proposals: Sequence[list[Proposal]]
    ) -> list[list[Candidate]]:
        """Run both branches on each of `images` `(H, W, 3)`, with its `proposals`."""
        queues = list(map(partial(ProposalQueue, device=get_device(self)), images, proposals))
        self.simi_det.segment_proposals(queues)
        by_image = [queue.pairs for queue in queues]
        views = [queue.get_pixels(pair.proposal.view) for queue in queues for pair in queue.pairs]
        inspections = inspect_pairs(self.mani_det, list(chain.from_iterable(by_image)), views)
        return [
            list(
                map(Candidate, pairs, group, count_neighbors(pairs), extract_contexts(image, pairs))
            )
            for image, pairs, group in zip(
                images, by_image, split_by_counts(inspections, map(len, by_image)), strict=True
            )
        ]

    def _load_proposals(self, suspects: Sequence[Suspect]) -> list[list[Proposal]]:
        """Take each suspect's proposals from its `leads` if they are compatible, else match."""
        matcher = self.simi_det.matcher
        loaded = [deserialize_proposals(suspect.leads, matcher.digest) for suspect in suspects]
        unmatched = [s.pixels for s, found in zip(suspects, loaded, strict=True) if found is None]
        generated = iter(matcher.generate_proposals(unmatched))
        return [next(generated) if proposals is None else proposals for proposals in loaded]

    def _build_results(
        self, suspects: Sequence[Suspect], by_image: list[list[Candidate]]
    ) -> list[Localization]:
        candidates = list(chain.from_iterable(by_image))
        if not candidates:
            return [(0, []) for _ in suspects]
        split = partial(np.split, indices_or_sections=np.cumsum(list(map(len, by_image)))[:-1])
        pairs = [[candidate.pair for candidate in group] for group in by_image]
        log_odds = split(self.fusion.classify_candidates(candidates))
        concealment = np.concatenate(list(map(get_concealment_log_odds, pairs, log_odds)))
        scores = split(self.fusion.calibrate_scores(concealment))
        target_logits = split(self.fusion.compute_target_logits(candidates))
        return list(map(_build_result, suspects, pairs, log_odds, scores, target_logits))


def _build_result(
    suspect: Suspect,
    pairs: list[RegionPair],
    log_odds: np.ndarray,
    scores: np.ndarray,
    target_logits: np.ndarray,
) -> Localization:
    scored_pairs = list(map(ScoredPair, pairs, scores.tolist(), target_logits))
    findings = build_findings(scored_pairs, suspect.threshold, suspect.pixels.shape)
    repetitions = build_repetitions(
        pairs, log_odds, scores < suspect.threshold, suspect.pixels.shape
    )
    return float(scores.max(initial=0)), [*findings, *repetitions]
