"""Extend attention for Hopper GPUs alone. It is `extend_kernel` with another way to load tiles.

Hopper has a unit that copies a whole rectangle into shared memory, so threads need not work out
addresses. That fits when a tile lies within one page.
"""

import torch
from torch import Tensor

from ...parts import DEFAULT_PARTS, KernelParts
from ..batch import ONE_PAGE, Batch
from ..runtime import INTERPRETED, tl, triton
from ..tuning import HOPPER_SETTINGS, Settings, is_hopper
from ..views import Packed, Requests, ceil_div, packed, requests
from .scoring import Scoring
from .steps import finish_softmax, packed_pointers, score_tile, start_softmax


@triton.jit
def hopper_extend_kernel(
    q: Packed,
    k_cache: tl.tensor,  # descriptors of [slots, kv_heads * width] matrices
    v_cache: tl.tensor,
    batch: Requests,
    out: Packed,
    lse: tl.tensor,
    scale: tl.tensor,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
    PAGE_SIZE: tl.constexpr,
    group_rows: tl.constexpr,
    tile_ranges: tl.constexpr,
    causal_step: tl.constexpr,
    softmax_step: tl.constexpr,
) -> None:
    program = tl.num_programs(0) - 1 - tl.program_id(0)
    first_row, kv_head = program // KV_HEADS * ROWS, program % KV_HEADS
    request = tl.program_id(1).to(tl.int64)
    count = tl.load(batch.query_lens + request)
    if first_row >= count * GROUP:
        return
    page_table = batch.block_table + request * batch.table_stride
    history = tl.load(batch.seq_lens + request) - count

    tokens, heads = group_rows(first_row + tl.arange(0, ROWS), kv_head, GROUP)
    packed_tokens = tl.load(batch.query_starts + request) + tokens
    pointers, mask = packed_pointers(q, packed_tokens, heads, tokens < count)
    query = tl.load(pointers, mask=mask, other=0.0)
    last_token = tl.minimum((first_row + ROWS - 1) // GROUP, count - 1)
    full_end, end = tile_ranges(history + first_row // GROUP, history + last_token, TILE)

    top, total, acc = start_softmax(ROWS, q.width)
    for MASKED in tl.static_range(2):
        for first in range(full_end if MASKED else 0, end if MASKED else full_end, TILE):
            slot = tl.load(page_table + first // PAGE_SIZE) * PAGE_SIZE + first % PAGE_SIZE
            keys = k_cache.load([slot, kv_head * q.width])
            values = v_cache.load([slot, kv_head * q.width])
            scores = score_tile(query, keys, scale, None)
            if MASKED:  # the unit has no mask, so a last page's stale rows have come along
                positions = first + tl.arange(0, TILE)
                scores = tl.where(causal_step(tokens, positions, history), scores, float("-inf"))
                values = tl.where((positions < end)[:, None], values, 0.0)
            top, total, acc = softmax_step(scores, values, top, total, acc)

    result, result_lse = finish_softmax(top, total, acc)
    pointers, mask = packed_pointers(out, packed_tokens, heads, tokens < count)
    tl.store(pointers, result, mask=mask)
    tl.store(lse + packed_tokens * (KV_HEADS * GROUP) + heads, result_lse, mask=tokens < count)


def suits_hopper(
    q: Tensor, caches: tuple[object, object], batch: Batch, scoring: Scoring, settings: Settings,
    parts: KernelParts,
) -> bool:  # fmt: skip
    """A replaced locate or load step must really run, so it keeps the taught kernel."""
    return (
        not INTERPRETED
        and (settings.rows, settings.splits) == (HOPPER_SETTINGS.rows, 1)
        and batch.page_size % HOPPER_SETTINGS.tile == 0
        and batch.page_size != ONE_PAGE
        and batch.min_history >= 0
        and (scoring.causal and scoring.cap is None and scoring.tree is None)
        and all(_is_matrix(cache, q.shape[2]) for cache in caches)
        and parts.locate_tile is DEFAULT_PARTS.locate_tile
        and parts.load_tile is DEFAULT_PARTS.load_tile
        and is_hopper(q.device)
    )


def launch_hopper(
    q: Tensor, caches: tuple[Tensor, Tensor], batch: Batch, out: Tensor, lse: Tensor, scale: float,
    parts: KernelParts,
) -> None:  # fmt: skip
    from triton.tools.tensor_descriptor import TensorDescriptor

    settings, (_, page_size, kv_heads, width) = HOPPER_SETTINGS, caches[0].shape
    group, block = q.shape[1] // kv_heads, [settings.tile, width]
    row_tiles = ceil_div(batch.max_query_len * group, settings.rows)
    matrices = (cache.view(-1, kv_heads * width) for cache in caches)
    hopper_extend_kernel[row_tiles * kv_heads, len(batch)](
        packed(q),
        *(TensorDescriptor.from_tensor(matrix, block) for matrix in matrices),
        requests(batch),
        packed(out),
        lse,
        scale,
        KV_HEADS=kv_heads,
        GROUP=group,
        ROWS=settings.rows,
        TILE=settings.tile,
        PAGE_SIZE=page_size,
        group_rows=parts.group_rows,
        tile_ranges=parts.tile_ranges,
        causal_step=parts.causal_step,
        softmax_step=parts.softmax_step,
        num_warps=settings.warps,
        num_stages=settings.stages,
        maxnreg=settings.registers,
    )


def _is_matrix(cache: object, width: int) -> bool:
    return (
        isinstance(cache, Tensor)
        and cache.dtype in (torch.float16, torch.bfloat16)
        and cache.shape[3] == width in (64, 128)
        and cache.is_contiguous()
        and cache.data_ptr() % 16 == 0
        and cache.shape[0] * cache.shape[1] < 2**31
    )
