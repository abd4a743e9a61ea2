"""Group inputs of different sizes into batches that need little padding."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

import torch

# The pixel count of one call, padding included. It needs a few gigabytes.
MAX_BATCH_PIXELS = 2**24
# One more call costs a GPU as much time as this many pixels of padding.
CALL_OVERHEAD_PIXELS = 2**21


def map_by_size[Request, Result](
    function: Callable[[list[Request]], Iterable[Result]],
    requests: Sequence[Request],
    shapes: Sequence[Sequence[int]],
    device: torch.device,
) -> list[Result]:
    """Call `function` on buckets of similar `shapes` `(H, W)`. Return results in request order.

    A CPU gets one request at a time: it would pay for padding, and has no launch overhead to share.
    """
    singletons = ([index] for index in range(len(requests)))
    results: dict[int, Result] = {}
    for bucket in singletons if device.type == "cpu" else _bucket_by_size(shapes):
        results.update(zip(bucket, function([requests[index] for index in bucket]), strict=True))
    return [results[index] for index in range(len(requests))]


def split_by_counts[Item](items: Sequence[Item], counts: Iterable[int]) -> list[Sequence[Item]]:
    """Split `items` into consecutive groups with the lengths `counts`."""
    return [items[start:stop] for start, stop in pairwise(accumulate(counts, initial=0))]


def _bucket_by_size(shapes: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    bucket: list[int] = []
    max_height = max_width = pixel_count = 0
    for index in sorted(range(len(shapes)), key=lambda index: -math.prod(shapes[index])):
        height, width = shapes[index]
        max_height, max_width = max(max_height, height), max(max_width, width)
        pixel_count += height * width
        limit = min(MAX_BATCH_PIXELS, 1.5 * pixel_count + CALL_OVERHEAD_PIXELS)
        if bucket and (len(bucket) + 1) * max_height * max_width > limit:
            yield bucket
            bucket, max_height, max_width, pixel_count = [], height, width, height * width
        bucket.append(index)
    if bucket:
        yield bucket
