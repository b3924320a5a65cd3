"""The indexer's two kernels: score every position, and pick the best."""

from ..attention.steps import packed_pointers
from ..fp8.kernel import to_e4m3
from ..runtime import tl, triton
from ..views import Packed, Requests, Scaled


@triton.jit
def index_step(
    q: tl.tensor, weights: tl.tensor, keys: tl.tensor, key_scales: tl.tensor
) -> tl.tensor:
    """Return one token's float32 scores [TILE] for a tile of keys that are still codes.

    q: [HEADS, WIDTH] and keys: [TILE, WIDTH] are codes; give them to tl.dot as they are.
    weights: [HEADS], float32: each head's gate times its query's scale, over sqrt(heads * width).
    key_scales: [TILE], float32, positive.
    """
    products = tl.dot(keys, tl.trans(q))
    return tl.sum(tl.maximum(products, 0.0) * weights[None, :], axis=1) * key_scales


@triton.jit
def locate_selected(
    selection: tl.tensor, entries: tl.tensor, live: tl.tensor, PAGE_SIZE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return (pages, rows, live) for a tile of a selection's entries; all are [TILE].

    selection: pointer to one token's slots (int32 or int64). entries, live: [TILE].
    Where live is False the selection must not be read. The new live is False there, and also
    where the entry is -1. pages and rows are int64, and matter only where it is True.
    Selection [70, -1, 9], entries [0, 1, 2, 3], live [1, 1, 1, 0], page size 64
    -> pages [1, ?, 0, ?], rows [6, ?, 9, ?], live [1, 0, 1, 0].
    """
    slots = tl.load(selection + entries, mask=live, other=-1).to(tl.int64)
    return slots // PAGE_SIZE, slots % PAGE_SIZE, slots >= 0


@triton.jit
def index_kernel(
    q: Packed,
    gates: tl.tensor,
    cache: Scaled,
    batch: Requests,
    scores: tl.tensor,
    columns: tl.tensor,
    HEADS: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
    split_range: tl.constexpr,
    locate_tile: tl.constexpr,
    load_tile: tl.constexpr,
    quantise_step: tl.constexpr,
    index_step: tl.constexpr,
) -> None:
    """One program fills one split of one new token's line of scores: [tokens, columns]."""
    request = tl.program_id(2).to(tl.int64)
    later = tl.load(batch.query_lens + request) - 1 - tl.program_id(0)
    if later < 0:
        return
    length = tl.load(batch.seq_lens + request) - later
    token = tl.load(batch.query_starts + request) + tl.program_id(0)
    page_table = batch.block_table + request * batch.table_stride

    heads = tl.arange(0, ROWS)
    pointers, mask = packed_pointers(q, token, heads, heads < HEADS)
    real = tl.arange(0, q.padded_width) < q.width
    query, query_scales = quantise_step(tl.load(pointers, mask=mask, other=0.0), real)
    query = to_e4m3(query)
    gate = tl.load(gates + token * HEADS + heads, mask=heads < HEADS, other=0.0).to(tl.float32)
    weights = gate * query_scales * (HEADS * q.width) ** -0.5

    start, end = split_range(tl.program_id(1), tl.num_programs(1), columns, TILE)
    for first in range(start, end, TILE):
        positions = first + tl.arange(0, TILE)
        live = positions < length
        pages, rows = locate_tile(page_table, positions, live, cache.page_size)
        keys = load_tile(cache, pages, rows, 0, live)
        places = pages * cache.scale_page_stride + rows * cache.scale_row_stride
        key_scales = tl.load(cache.scales + places, mask=live, other=1.0)
        tile = tl.where(live, index_step(query, weights, keys, key_scales), float("-inf"))
        tl.store(scores + token * columns + positions, tile, mask=positions < end)


@triton.jit
def nth_float(n: tl.tensor) -> tl.tensor:
    """Number the float32s in order, with 0 for zero. Their bits are a sign and a magnitude."""
    bits = tl.where(n < 0, 0x80000000 - n, n)
    return bits.to(tl.uint32).to(tl.float32, bitcast=True)


@triton.jit
def load_scores(
    scores: tl.tensor, positions: tl.tensor, columns: tl.tensor, length: tl.tensor
) -> tl.tensor:
    """A load is wide only if its mask is known to change at a round number, as `columns` may be."""
    tile = tl.load(scores + positions, mask=positions < columns, other=0.0)
    return tl.where(positions < length, tile, float("-inf"))


@triton.jit
def top_kernel(
    scores: tl.tensor,
    columns: tl.tensor,
    batch: Requests,
    slots: tl.tensor,
    k: tl.tensor,
    PAGE_SIZE: tl.constexpr,
    TILE: tl.constexpr,
    locate_tile: tl.constexpr,
) -> None:
    """One program picks for one new token. It finds the cut by bisection, so nothing is sorted."""
    request = tl.program_id(1).to(tl.int64)
    later = tl.load(batch.query_lens + request) - 1 - tl.program_id(0)
    if later < 0:
        return
    length = tl.load(batch.seq_lens + request) - later
    token = tl.load(batch.query_starts + request) + tl.program_id(0)
    scores += token * columns
    slots += token * k

    # At most k scores exceed the high-th float, namely `above`. The k-th best exceeds the low-th.
    low, high = tl.full([], -0x7F800000, tl.int64), tl.full([], 0x7F800000, tl.int64)  # -inf, inf
    above = 0
    while (high - low > 1) & (above < k):
        middle = (low + high) >> 1
        counts = tl.zeros([TILE], tl.int32)
        for first in range(0, length, TILE):
            tile = load_scores(scores, first + tl.arange(0, TILE), columns, length)
            counts += tile > nth_float(middle)
        count = tl.sum(counts, axis=0)
        if count > k:
            low = middle
        else:
            high, above = middle, count

    # Take all that exceed the cut, and the first of those that equal it.
    page_table = batch.block_table + request * batch.table_stride
    taken, ties = 0, k - above
    for first in range(0, length, TILE):
        positions = first + tl.arange(0, TILE)
        tile = load_scores(scores, positions, columns, length)
        chosen = tile > nth_float(high)
        if ties > 0:
            tied = tile == nth_float(high)
            chosen |= tied & (tl.cumsum(tied.to(tl.int32), axis=0) <= ties)
            ties -= tl.sum(tied.to(tl.int32), axis=0)
        pages, rows = locate_tile(page_table, positions, chosen, PAGE_SIZE)
        places = taken + tl.cumsum(chosen.to(tl.int32), axis=0) - 1
        tl.store(slots + places, pages * PAGE_SIZE + rows, mask=chosen)
        taken += tl.sum(chosen.to(tl.int32), axis=0)
