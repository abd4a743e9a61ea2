"""Proposals, and their serialized form, in which the screen passes them to the localizer."""

import json
from dataclasses import astuple, dataclass

import numpy as np

from clonespot.models.ops.views import View


@dataclass(frozen=True)
class Proposal:
    """A hypothesis that two regions related by `transform` are a clone and its source."""

    view: View  # whose coordinates `transform` and `points` use
    transform: np.ndarray  # (3, 3), from the smaller region to the larger
    points: np.ndarray  # (N,) complex64 inlier positions in the smaller region, best first
    features: np.ndarray  # of TRANSLATION_FEATURE_NAMES if `is_dense`, else PROPOSAL_FEATURE_NAMES
    logit: float
    is_dense: bool = False  # whether it comes from dense matching, and so is a pure translation

    @property
    def is_integer_shift(self) -> bool:
        return bool((self.transform == self.transform.round()).all())


def serialize_proposals(proposals: list[Proposal], matcher_digest: str) -> str:
    """Encode `proposals`, so that the localizer need not match again."""
    rows = [
        [
            astuple(proposal.view),
            proposal.transform.tolist(),
            proposal.points.view(np.float32).tolist(),
            proposal.features.tolist(),
            proposal.logit,
            proposal.is_dense,
        ]
        for proposal in proposals
    ]
    return f"{matcher_digest}:{json.dumps(rows)}"


def deserialize_proposals(serialized: str, matcher_digest: str) -> list[Proposal] | None:
    """Return None unless `serialized` comes from a matcher with the digest `matcher_digest`."""
    digest, _, rows = serialized.partition(":")
    if digest != matcher_digest:
        return None
    return [
        Proposal(
            View(*view),
            np.array(transform),
            np.array(coordinates, np.float32).view(np.complex64),
            np.array(features, np.float32),
            *scalars,
        )
        for view, transform, coordinates, features, *scalars in json.loads(rows)
    ]
