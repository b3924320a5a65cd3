"""Kernels that move rows within many tensors at once, such as the KV of every layer."""

from ..runtime import tl, triton
from ..views import Buffers


@triton.jit
def copy_rows_kernel(
    buffers: Buffers,
    targets: tl.tensor,
    sources: tl.tensor,
    count: tl.tensor,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """In one buffer, give TILE bytes of each row targets[i] what row sources[i] held before.

    The grid is (buffers, tiles), with enough tiles for the longest row. buffers.pointers points to
    each buffer's address, and buffers.row_bytes to each one's row size. All have buffers.num_rows
    rows. Addresses and sizes are multiples of buffers.align, which affects only speed.
    targets, sources: pointers to `count` <= ROWS rows; skip a pair if either is out of range.
    A target may also be a source, so every thread must load before any stores: tl.debug_barrier.
    Rows [a, b, c, d], targets [1, 2], sources [0, 1] -> [a, a, b, d].
    """
    buffer = tl.program_id(0)
    data = tl.load(buffers.pointers + buffer).to(tl.pointer_type(tl.uint8))
    data = tl.multiple_of(data, buffers.align)
    row_bytes = tl.multiple_of(tl.load(buffers.row_bytes + buffer), buffers.align)

    pairs = tl.arange(0, ROWS)
    target = tl.load(targets + pairs, mask=pairs < count, other=-1)
    source = tl.load(sources + pairs, mask=pairs < count, other=-1)
    live = (tl.minimum(target, source) >= 0) & (tl.maximum(target, source) < buffers.num_rows)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    mask = live[:, None] & (columns < row_bytes)
    tile = tl.load(data + source[:, None] * row_bytes + columns, mask=mask)
    tl.debug_barrier()
    tl.store(data + target[:, None] * row_bytes + columns, tile, mask=mask)


@triton.jit
def stage_rows_kernel(
    buffers: Buffers,
    targets: tl.tensor,
    sources: tl.tensor,
    count: tl.tensor,
    scratch: tl.tensor,
    first_buffer: tl.tensor,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
    SAVE: tl.constexpr,
) -> None:
    """Save a tile of ROWS source rows in `scratch`, or else move it from there to the targets.

    The grid is (tiles, pieces of the list, buffers). scratch: [buffers, count, tiles * TILE].
    """
    turn = tl.program_id(2).to(tl.int64)
    data = tl.load(buffers.pointers + first_buffer + turn).to(tl.pointer_type(tl.uint8))
    data = tl.multiple_of(data, buffers.align)
    row_bytes = tl.multiple_of(tl.load(buffers.row_bytes + first_buffer + turn), buffers.align)

    pairs = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    target = tl.load(targets + pairs, mask=pairs < count, other=-1)
    source = tl.load(sources + pairs, mask=pairs < count, other=-1)
    live = (tl.minimum(target, source) >= 0) & (tl.maximum(target, source) < buffers.num_rows)
    columns = tl.program_id(0) * TILE + tl.arange(0, TILE)[None, :]
    mask = live[:, None] & (columns < row_bytes)
    saved = scratch + (turn * count + pairs[:, None]) * tl.num_programs(0) * TILE + columns
    in_buffer = data + (source if SAVE else target)[:, None] * row_bytes + columns
    if SAVE:
        tl.store(saved, tl.load(in_buffer, mask=mask), mask=mask)
    else:
        tl.store(in_buffer, tl.load(saved, mask=mask), mask=mask)
