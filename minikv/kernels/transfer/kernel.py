"""Moving whole pages between a device and its host: by a kernel, or by copies merged into runs.

Both ends are bytes, seen as [layers, pages, page_size, row_bytes] with any strides but the last.
"""

from typing import NamedTuple

from ..runtime import tl, triton


class Strided(NamedTuple):
    """Bytes, with their strides."""

    data: tl.tensor
    layer_stride: tl.constexpr
    page_stride: tl.constexpr
    row_stride: tl.constexpr


@triton.jit
def transfer_kernel(
    target: Strided,
    source: Strided,
    target_pages: tl.tensor,
    source_pages: tl.tensor,
    count: tl.tensor,
    LAYERS: tl.constexpr,
    PAGE_SIZE: tl.constexpr,
    ROW_BYTES: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """In every layer, give page target_pages[i] the bytes of page source_pages[i], for i < count.

    target and source each have .data, a pointer to bytes, and .layer_stride, .page_stride and
    .row_stride. A row's ROW_BYTES bytes are adjacent. The strides and the lists are int64.
    The grid has one axis, of any length: share out the count * LAYERS pieces among its programs.
    Move TILE bytes at a time. A tile may span rows.
    """
    for piece in range(tl.program_id(0), count * LAYERS, tl.num_programs(0)):
        pair, layer = piece // LAYERS, piece % LAYERS
        to = tl.load(target_pages + pair) * target.page_stride + layer * target.layer_stride
        start = tl.load(source_pages + pair) * source.page_stride + layer * source.layer_stride
        for first in range(0, PAGE_SIZE * ROW_BYTES, TILE):
            index = first + tl.arange(0, TILE)
            rows, columns = index // ROW_BYTES, index % ROW_BYTES
            live = rows < PAGE_SIZE
            tile = tl.load(source.data + start + rows * source.row_stride + columns, mask=live)
            tl.store(target.data + to + rows * target.row_stride + columns, tile, mask=live)


@triton.jit
def widened(memory: Strided) -> Strided:
    layer_stride = tl.full([], memory.layer_stride, tl.int64)
    page_stride = tl.full([], memory.page_stride, tl.int64)
    return Strided(memory.data, layer_stride, page_stride, tl.full([], memory.row_stride, tl.int64))


@triton.jit
def transfer_shell(
    target: Strided,
    source: Strided,
    target_pages: tl.tensor,
    source_pages: tl.tensor,
    count: tl.tensor,
    LAYERS: tl.constexpr,
    PAGE_SIZE: tl.constexpr,
    ROW_BYTES: tl.constexpr,
    TILE: tl.constexpr,
    transfer_kernel: tl.constexpr,
) -> None:
    """A pool may exceed 2**31 bytes. With 64-bit strides, no product with one can wrap."""
    transfer_kernel(
        widened(target), widened(source), target_pages, source_pages, count,
        LAYERS, PAGE_SIZE, ROW_BYTES, TILE,
    )  # fmt: skip
