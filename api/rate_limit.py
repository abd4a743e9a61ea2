"""Rate limiting with one token bucket per owner."""

import math
import time

from clonespot.api.errors import Problem


class RateLimiter:
    def __init__(self, rate_per_second: float, burst: int) -> None:
        self._rate, self._burst = rate_per_second, burst
        self._buckets: dict[str, tuple[float, float]] = {}

    def acquire(self, owner: str, job_count: int = 1) -> None:
        """Consume `job_count` tokens, or raise 429.

        A full bucket admits a `job_count` above the burst, and its balance goes negative.
        """
        now = time.monotonic()
        tokens, updated_at = self._buckets.get(owner, (self._burst, now))
        tokens = min(self._burst, tokens + (now - updated_at) * self._rate)
        if (deficit := min(job_count, self._burst) - tokens) > 0:
            detail = f"the limit is {self._rate:g} jobs a second, after a burst of {self._burst}"
            retry_seconds = math.ceil(deficit / self._rate)
            raise Problem(429, "rate_limited", detail, {"Retry-After": str(retry_seconds)})
        self._buckets[owner] = (tokens - job_count, now)
