from datetime import UTC, datetime

import pytest

from clonespot.workers.background.limits import OwnerLimiter
from clonespot.workers.background.webhooks import MAX_RETRY_AFTER_SECONDS, parse_retry_after


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("120", 120),
        ("Fri, 08 Jan 2027 12:01:00 GMT", 60),
        ("Fri Jan  8 12:01:00 2027", 60),
        ("Fri, 08 Jan 2027 11:00:00 GMT", 0),
        ("9" * 400, MAX_RETRY_AFTER_SECONDS),
        ("-5", 0),
        ("nan", 0),
        ("", 0),
    ],
)
def test_parse_retry_after(header, expected):
    assert parse_retry_after(header, datetime(2027, 1, 8, 12, tzinfo=UTC)) == expected


def test_owner_limiter_reserves_slots_for_idle_owners():
    limiter = OwnerLimiter(per_owner=2, shared=4, total=6)
    for owner in "aab":
        limiter.acquire(owner)
    assert limiter.list_saturated_owners() == ["a"]
    limiter.acquire("c")
    assert (limiter.list_saturated_owners(), limiter.count_free_slots()) == (["a", "b", "c"], 2)
    for owner in "ac":
        limiter.release(owner)
    assert limiter.list_saturated_owners() == []
