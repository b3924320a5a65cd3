"""The attention kernels. Each is a grid and its pointers around the steps in `steps.py`.

Decode has one new token a request, so its work is to read the cache quickly. Extend has many, so
its work is to keep the tensor cores busy. Merge joins results over separate sets of keys.
"""

from ..runtime import tl, triton
from ..views import Packed, Paged, Requests
from .splits import SplitBudget, find_split
from .steps import finish_softmax, packed_pointers, score_tile, start_softmax


@triton.jit
def decode_kernel(
    q: Packed,
    k_cache: Paged,
    v_cache: Paged,
    batch: Requests,
    out: Packed,
    lse: tl.tensor,
    scale: tl.tensor,
    cap: tl.tensor,
    budget: SplitBudget,  # None, unless the requests' lengths differ widely
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
    group_rows: tl.constexpr,
    count_splits: tl.constexpr,
    split_range: tl.constexpr,
    locate_tile: tl.constexpr,
    load_tile: tl.constexpr,
    softmax_step: tl.constexpr,
) -> None:
    """One program attends to one split of one request, for all query heads of one KV head."""
    ROW_TILES: tl.constexpr = (GROUP + ROWS - 1) // ROWS  # 1, unless the group is huge
    kv_head = (tl.program_id(0) // ROW_TILES).to(tl.int64)
    request, split, num_splits = tl.program_id(2), tl.program_id(1), tl.num_programs(1)
    if budget is not None:
        request, split, num_splits = find_split(batch, budget, count_splits)
        if num_splits == 0:
            return
    page_table = batch.block_table + request.to(tl.int64) * batch.table_stride
    start, end = split_range(split, num_splits, tl.load(batch.seq_lens + request), TILE)

    first_row = tl.program_id(0) % ROW_TILES * ROWS
    tokens, heads = group_rows(first_row + tl.arange(0, ROWS), kv_head, GROUP)
    real = tokens < tl.load(batch.query_lens + request)  # the other rows only pad the tl.dot
    tokens += tl.load(batch.query_starts + request)
    pointers, mask = packed_pointers(q, tokens, heads, real)
    query = tl.load(pointers, mask=mask, other=0.0)

    top, total, acc = start_softmax(ROWS, v_cache.padded_width)
    for first in range(start, end, TILE):
        positions = first + tl.arange(0, TILE)
        live = positions < end
        positions &= 0x7FFFFFFF  # changes nothing, but a number with no sign is cheaper to divide
        pages, rows = locate_tile(page_table, positions, live, k_cache.page_size)
        keys = load_tile(k_cache, pages, rows, kv_head, live)
        values = load_tile(v_cache, pages, rows, kv_head, live)
        scores = tl.where(live[None, :], score_tile(query, keys, scale, cap), float("-inf"))
        top, total, acc = softmax_step(scores, values, top, total, acc)

    result, result_lse = finish_softmax(top, total, acc)
    # out is [all the splits, heads, width].
    partials = tokens * num_splits + split if budget is None else tl.program_id(1).to(tl.int64)
    pointers, mask = packed_pointers(out, partials, heads, real)
    tl.store(pointers, result, mask=mask)
    tl.store(lse + partials * HEADS + heads, result_lse, mask=real)


@triton.jit
def extend_kernel(
    q: Packed,
    k_cache: Paged,
    v_cache: Paged,
    batch: Requests,
    out: Packed,
    lse: tl.tensor,
    scale: tl.tensor,
    cap: tl.tensor,
    tree: tl.tensor,  # None, unless the new tokens form a draft tree
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
    CAUSAL: tl.constexpr,
    group_rows: tl.constexpr,
    tile_ranges: tl.constexpr,
    split_range: tl.constexpr,  # None, unless there are splits
    locate_tile: tl.constexpr,
    load_tile: tl.constexpr,
    causal_step: tl.constexpr,
    tree_step: tl.constexpr,
    softmax_step: tl.constexpr,
) -> None:
    """One program attends for ROWS (token, query head) pairs of one request and one KV head."""
    # Later tokens see more keys. They start first, so that the short programs fill in at the end.
    program = tl.num_programs(0) - 1 - tl.program_id(0)
    first_row, kv_head = program // KV_HEADS * ROWS, (program % KV_HEADS).to(tl.int64)
    request = tl.program_id(1).to(tl.int64)
    count = tl.load(batch.query_lens + request)
    if first_row >= count * GROUP:
        return
    page_table = batch.block_table + request * batch.table_stride
    seq_len = tl.load(batch.seq_lens + request)
    history = seq_len - count

    tokens, heads = group_rows(first_row + tl.arange(0, ROWS), kv_head, GROUP)
    real = tokens < count
    packed_tokens = tl.load(batch.query_starts + request) + tokens
    pointers, mask = packed_pointers(q, packed_tokens, heads, real)
    query = tl.load(pointers, mask=mask, other=0.0)

    full_end, end = seq_len // TILE * TILE, seq_len
    if CAUSAL:
        last_token = tl.minimum((first_row + ROWS - 1) // GROUP, count - 1)
        full_end, end = tile_ranges(history + first_row // GROUP, history + last_token, TILE)
        full_end, end = tl.maximum(full_end, 0), tl.maximum(end, 0)  # if queries outnumber keys
    if tree is not None:
        full_end = history // TILE * TILE  # a tree may hide any new token
    start = 0
    if split_range is not None:
        start, end = split_range(tl.program_id(2), tl.num_programs(2), end, TILE)
        full_end = tl.maximum(tl.minimum(full_end, end), start)
        packed_tokens = packed_tokens * tl.num_programs(2) + tl.program_id(2)

    top, total, acc = start_softmax(ROWS, v_cache.padded_width)
    for MASKED in tl.static_range(2):  # compiled as two loops: full tiles, then masked ones
        for first in range(full_end if MASKED else start, end if MASKED else full_end, TILE):
            positions = first + tl.arange(0, TILE)
            live = positions < end if MASKED else tl.full([TILE], True, tl.int1)
            pages, rows = locate_tile(page_table, positions, live, k_cache.page_size)
            keys = load_tile(k_cache, pages, rows, kv_head, live)
            values = load_tile(v_cache, pages, rows, kv_head, live)
            scores = score_tile(query, keys, scale, cap)
            if MASKED:
                visible = causal_step(tokens, positions, history) if CAUSAL else live[None, :]
                if tree is not None:
                    visible &= tree_step(tree, count, tokens, positions, history)
                scores = tl.where(visible, scores, float("-inf"))
            top, total, acc = softmax_step(scores, values, top, total, acc)

    result, result_lse = finish_softmax(top, total, acc)
    pointers, mask = packed_pointers(out, packed_tokens, heads, real)
    tl.store(pointers, result, mask=mask)
    tl.store(lse + packed_tokens * (KV_HEADS * GROUP) + heads, result_lse, mask=real)


@triton.jit
def merge_kernel(
    out_a: Packed,
    lse_a: tl.tensor,
    out_b: Packed,
    lse_b: tl.tensor,
    out: Packed,
    lse: tl.tensor,
    count: tl.tensor,
    HEADS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """One program merges ROWS of the `count` (token, head) pairs."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    tokens, heads, live = rows // HEADS, rows % HEADS, rows < count
    a = tl.load(lse_a + rows, mask=live, other=0.0)
    b = tl.load(lse_b + rows, mask=live, other=0.0)
    top = tl.maximum(a, b)
    shift = tl.where(top == float("-inf"), 0.0, top)
    weight_a, weight_b = tl.exp(a - shift), tl.exp(b - shift)
    total = tl.where(top == float("-inf"), 1.0, weight_a + weight_b)
    tl.store(lse + rows, top + tl.log(total), mask=live)

    pointers, mask = packed_pointers(out_a, tokens, heads, live)
    result = tl.load(pointers, mask=mask, other=0.0) * (weight_a / total)[:, None]
    pointers, mask = packed_pointers(out_b, tokens, heads, live)
    result += tl.load(pointers, mask=mask, other=0.0) * (weight_b / total)[:, None]
    pointers, mask = packed_pointers(out, tokens, heads, live)
    tl.store(pointers, result, mask=mask)
