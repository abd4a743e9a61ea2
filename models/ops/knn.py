"""Approximate k-nearest-neighbor search by inner product, within a band of a sorted order.

Vectors of one class are sorted by a scalar key, and each is compared only with those that follow it
closely. A tile is up to `TILE_ROWS` consecutive queries, with the keys that they share.
"""

import torch
from torch import Tensor

from clonespot.models.ops.cpu.knn import NEIGHBOR_COUNT, search_tiles
from clonespot.models.ops.tensors import argsort_rows, is_single_cpu_image, select_rows

BAND_PERCENT = 16  # of its class, with which a vector is compared
TILE_ROWS = 128
MAX_SIMILARITIES = 2**28  # per batched matrix product
_CLASS_KEY_OFFSET = 16  # exceeds the range of the sort keys


def find_nearest_neighbors(
    vectors: Tensor, classes: Tensor, class_count: int, sort_keys: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each vector's nearest neighbors in its image and class, and their similarities.

    `vectors` is `(B * N, 32)` of unit length, `sort_keys` `(B * N,)` and `classes` `(B, N)`. The
    class `class_count` marks padding. Both results are `(NEIGHBOR_COUNT, B * N)`, best first. In a
    class of `NEIGHBOR_COUNT` vectors or fewer, each gets itself, with similarity -1.
    """
    order = argsort_rows(classes * _CLASS_KEY_OFFSET + sort_keys.view_as(classes))
    tiles = _plan_tiles(classes, class_count)
    if is_single_cpu_image(classes):
        neighbors, similarities = search_tiles(
            vectors.contiguous().numpy(), order[0].numpy(), tiles[0].numpy()
        )
        return torch.from_numpy(neighbors), torch.from_numpy(similarities)
    slot_count = classes.shape[1]
    offsets = torch.arange(0, len(vectors), slot_count, device=vectors.device)[:, None]
    max_width = min(slot_count, TILE_ROWS + max(2 * TILE_ROWS, slot_count * BAND_PERCENT // 100))
    tiles = (tiles + offsets[..., None]).flatten(0, 1)
    return _search_batched(vectors, (order + offsets).flatten(), tiles, max_width)


def _plan_tiles(classes: Tensor, class_count: int) -> Tensor:
    """Return `(B, T, 4)`: the start and stop of each tile's queries, then of its keys.

    T depends only on the shape of `classes`. Unused tiles have no queries.
    """
    device = classes.device
    counts = (classes[:, None] == torch.arange(class_count, device=device)[:, None]).sum(2)
    tile_counts = (counts + (TILE_ROWS - 1)) // TILE_ROWS
    tile_ends = tile_counts.cumsum(1)
    tile = torch.arange(classes.shape[1] // TILE_ROWS + class_count, device=device)
    tile_class = (tile[:, None] >= tile_ends[:, None, :-1]).sum(2)
    by_class = torch.stack([counts, counts.cumsum(1), tile_ends - tile_counts])
    count, end, first_tile = by_class.gather(2, tile_class.expand(3, -1, -1))
    start = end - count + (tile - first_tile) * TILE_ROWS
    stop = (start + TILE_ROWS).minimum(end).where(count > NEIGHBOR_COUNT, start)
    width = count.minimum((count * BAND_PERCENT // 100).clamp_(min=2 * TILE_ROWS) + TILE_ROWS)
    first = start.minimum(end - width)
    return torch.stack([start, stop, first, first + width], 2)


def _search_batched(
    vectors: Tensor, order: Tensor, tiles: Tensor, max_width: int
) -> tuple[Tensor, Tensor]:
    """Search `tiles` `(T, 4)`. Rows outside a tile write to one extra slot at the end."""
    device, spare = vectors.device, len(vectors)
    start, stop, first, end = tiles[..., None].unbind(1)
    rows = start + torch.arange(TILE_ROWS, device=device)
    columns = first + torch.arange(max_width, device=device)
    queries, keys = (order.take(indices.clamp(max=spare - 1)) for indices in (rows, columns))
    penalties = torch.where(columns < end, 0.0, -4.0)[:, None]  # below any similarity
    own_columns = (rows - first).clamp_(max=max_width - 1)[..., None]
    inputs = queries, keys, penalties, own_columns
    chunk_size = max(1, MAX_SIMILARITIES // (TILE_ROWS * max_width))
    values, indices = [], []
    for query, key, penalty, column in zip(*(x.split(chunk_size) for x in inputs), strict=True):
        products = penalty.baddbmm(select_rows(vectors, query), select_rows(vectors, key).mT)
        ranks = []
        for _ in range(NEIGHBOR_COUNT):  # a few passes cost less than `topk`
            ranks.append(products.scatter_(2, column, -4).max(2, keepdim=True))
            column = ranks[-1].indices
        values.append(torch.cat([rank.values for rank in ranks], 2))
        indices.append(torch.cat([rank.indices for rank in ranks], 2))
    slots = queries.where(rows < stop, spare).view(1, -1).expand(NEIGHBOR_COUNT, -1)
    found = keys.gather(1, torch.cat(indices).flatten(1)).view(-1, NEIGHBOR_COUNT).T
    neighbors = torch.arange(spare + 1, device=device).repeat(NEIGHBOR_COUNT, 1)
    similarities = torch.full_like(neighbors, -1, dtype=vectors.dtype)
    similarities.scatter_(1, slots, torch.cat(values).view(-1, NEIGHBOR_COUNT).T)
    return neighbors.scatter_(1, slots, found)[:, :-1], similarities[:, :-1]
