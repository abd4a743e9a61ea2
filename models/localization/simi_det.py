"""Simi-Det, the similarity branch: segment each proposal into a pair of matching regions."""

from collections.abc import Sequence

from torch import nn

from clonespot.models.localization.mask_decoder import MaskDecoder
from clonespot.models.localization.proposal_queue import ROUND_SIZES, ProposalQueue
from clonespot.models.localization.segmentation import run_segmentations
from clonespot.models.matching.matcher import Matcher


class SimiDet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.matcher = Matcher()
        self.decoder = MaskDecoder()

    def segment_proposals(self, queues: Sequence[ProposalQueue]) -> None:
        """Fill the `pairs` of `queues`. An image's pairs do not depend on the rest of the batch."""
        for max_count in ROUND_SIZES:
            batch = [entry for queue in queues for entry in queue.take_round(max_count)]
            run_segmentations(self.decoder, batch)
