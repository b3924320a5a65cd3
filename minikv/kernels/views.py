"""How tensors look from inside a kernel: a pointer and its strides, in a named tuple.

One tuple stands for half a dozen loose arguments and costs nothing once compiled. The fields
marked `tl.constexpr` are known to the compiler, so they can size a tile.
"""

import math
from functools import cache
from typing import NamedTuple

from torch import Tensor

from .batch import ONE_PAGE, Batch
from .runtime import tl

MIN_DOT = 16  # tl.dot needs at least this many rows and columns
WIDEST_LOAD = 16  # the bytes that one thread can move in one instruction

# Triton compares a launch's constants with those it has compiled for. The same object is quickest.
constant = cache(tl.constexpr)


class Packed(NamedTuple):
    """A [tokens, heads, width] tensor."""

    data: tl.tensor
    token_stride: int
    head_stride: int
    column_stride: int
    width: tl.constexpr
    padded_width: tl.constexpr  # a power of two, as tl.arange demands


class Paged(NamedTuple):
    """A [pages, page_size, heads, width] cache."""

    data: tl.tensor
    page_stride: int
    row_stride: int
    head_stride: int
    column_stride: int
    page_size: tl.constexpr
    width: tl.constexpr
    padded_width: tl.constexpr


class Scaled(NamedTuple):
    """An FP8 cache: its codes as in `Paged`, and its [pages, page_size, heads] scales."""

    data: tl.tensor
    page_stride: int
    row_stride: int
    head_stride: int
    column_stride: int
    page_size: tl.constexpr
    width: tl.constexpr
    padded_width: tl.constexpr
    scales: tl.tensor
    scale_page_stride: int
    scale_row_stride: int
    scale_head_stride: int
    heads: tl.constexpr
    dtype: tl.constexpr  # what a tile is dequantised to: tl.float16 or tl.float32


class Requests(NamedTuple):
    """The tensors of a `Batch`. Request r's page table starts at block_table + r * table_stride."""

    block_table: tl.tensor
    table_stride: int
    seq_lens: tl.tensor
    query_lens: tl.tensor
    query_starts: tl.tensor


class Buffers(NamedTuple):
    """Many [rows, ...] tensors, seen as bytes. A kernel reaches them through their addresses."""

    pointers: tl.tensor  # [buffers], uint64: the address of each one's first row
    row_bytes: tl.tensor  # [buffers], int64
    num_rows: int
    align: tl.constexpr  # a power of two that divides every address and every row size


def next_power_of_2(n: int) -> int:
    """Return the smallest power of two that is at least n."""
    return 1 << max(int(n) - 1, 0).bit_length()


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def padded(size: int) -> int:
    return max(next_power_of_2(size), MIN_DOT)


def packed(tensor: Tensor) -> Packed:
    token_stride, head_stride, column_stride = tensor.stride()
    return Packed(tensor, token_stride, head_stride, column_stride, *_widths(tensor))


def paged(cache: Tensor, page_size: int) -> Paged:
    # A pool's strides never change, and compiling them in shortens the attention loop. A dense
    # tensor's strides change with its length, which must not cost a compilation.
    strides = cache.stride() if page_size == ONE_PAGE else map(constant, cache.stride())
    page_stride, row_stride, head_stride, column_stride = strides
    size = constant(page_size)
    return Paged(cache, page_stride, row_stride, head_stride, column_stride, size, *_widths(cache))


def scaled(codes: Tensor, scales: Tensor, half: bool = False) -> Scaled:
    page_stride, row_stride, head_stride, heads = map(constant, (*scales.stride(), scales.shape[2]))
    view = paged(codes, codes.shape[1])
    dtype = constant(tl.float16 if half else tl.float32)
    return Scaled(*view, scales, page_stride, row_stride, head_stride, heads, dtype)


def requests(batch: Batch) -> Requests:
    table = batch.block_table
    return Requests(table, table.stride(0), batch.seq_lens, batch.query_lens, batch.query_starts)


def buffers(pointers: Tensor, row_bytes: Tensor, num_rows: int) -> Buffers:
    """Describe a pointer table. This reads it on the host, so do it once and keep the result."""
    align = math.gcd(WIDEST_LOAD, *pointers.tolist(), *row_bytes.tolist())
    return Buffers(pointers, row_bytes, num_rows, constant(align))


def _widths(tensor: Tensor) -> tuple[tl.constexpr, tl.constexpr]:
    width = tensor.shape[-1]
    # Kernels count pages, rows, tokens and heads in 64 bits, but columns in 32.
    if (width - 1) * tensor.stride(-1) >= 2**31:
        raise ValueError("One head's columns lie over 2**31 elements apart; use .contiguous().")
    return constant(width), constant(padded(width))
