"""Stage 1: flag an image as a suspect if its best proposal reaches a cutoff."""

from collections.abc import Sequence

import torch
from torch import Tensor

from clonespot.models.checkpoints import BatchingNetwork
from clonespot.models.device import get_device, inference_context
from clonespot.models.layers import sigmoid
from clonespot.models.matching.matcher import MAX_PIXELS, Matcher
from clonespot.models.matching.proposals import Proposal, serialize_proposals
from clonespot.models.registry import DEFAULT_SCREEN
from clonespot.models.stages import Pixels, Screening


class SimilarityScreen(BatchingNetwork):
    """The default screen. Implements `Screen` and `BatchScreen`."""

    name = DEFAULT_SCREEN
    max_pixels = MAX_PIXELS
    cutoff: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.matcher = Matcher()
        self.register_buffer("cutoff", torch.tensor(0.0))  # a logit, chosen on validation photos

    def screen(self, pixels: Pixels) -> Screening:
        return self.screen_all([pixels])[0]

    def screen_all(self, pictures: Sequence[Pixels]) -> list[Screening]:
        with inference_context(get_device(self)):
            by_image = self.matcher.generate_proposals(pictures)
            cutoff = self.cutoff.item()
        return [
            Screening(
                score=float(sigmoid(get_max_logit(proposals))),
                suspect=get_max_logit(proposals) >= cutoff,
                leads=serialize_proposals(proposals, self.matcher.digest),
            )
            for proposals in by_image
        ]


def get_max_logit(proposals: list[Proposal]) -> float:
    """Return the highest logit of `proposals`, or -inf if there is none."""
    return max((proposal.logit for proposal in proposals), default=-torch.inf)
