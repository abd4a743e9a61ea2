"""Priority lanes, and weighted fair queuing across them.

Fair queuing across owners within a lane uses `work.virtual_time`; see `sql/queue.sql`.
"""

from collections.abc import Sequence
from enum import StrEnum

from sqlalchemy import Connection

from clonespot.results import Stage
from clonespot.store.statements import load_statements

QUEUE_SQL = load_statements("queue.sql")


class Lane(StrEnum):
    """A priority class."""

    NORMAL = "normal"
    CHUNKS = "chunks"  # of long normal-priority jobs, so that they do not block images
    BULK = "bulk"


# While the normal and bulk lanes both have work, bulk gets one frame in ten.
_COST_PER_FRAME = {Lane.NORMAL: 1, Lane.CHUNKS: 1, Lane.BULK: 9}


class WeightedFairScheduler:
    """Orders the lanes for one process by accumulated cost, lowest first."""

    def __init__(self) -> None:
        self._costs = {lane: cost - 1 for lane, cost in _COST_PER_FRAME.items()}

    def rank_lanes(self) -> list[Lane]:
        return sorted(Lane, key=self._costs.__getitem__)

    def charge(self, served_lane: Lane, frame_count: int) -> None:
        served_cost = self._costs[served_lane]
        for lane in Lane:  # a skipped lane is empty, and must not accumulate credit while idle
            self._costs[lane] = max(self._costs[lane], served_cost)
        self._costs[served_lane] += frame_count * _COST_PER_FRAME[served_lane]


def count_claimable(db: Connection, stages: Sequence[Stage], limit: int) -> dict[Stage, int]:
    """Count each stage's claimable work rows, up to `limit`."""
    rows = QUEUE_SQL["count_claimable_work"].execute(db, stages=list(stages), limit=limit)
    return {Stage(row.stage): row.row_count for row in rows}
