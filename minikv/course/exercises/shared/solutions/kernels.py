"""First kernels, and the pointer arithmetic behind them."""

from collections.abc import Callable

import torch
from torch import Tensor

from .....cache import CachingTable
from .....kernels.runtime import tl, triton
from .....kernels.views import Paged, Requests
from .....offload import HostBlock, StagingBuffer
from .....streams import Stream
from ....demos.overlap import SimulatedEngine


def tile_offsets(rows: Tensor, columns: Tensor, row_stride: int, column_stride: int) -> Tensor:
    """Return int64 [len(rows), len(columns)]: how far each element lies from the matrix's first.

    rows, columns: int64 vectors of indices. Strides are counted in elements.
    Rows [1, 2], columns [0, 1, 2], strides 10 and 1 -> [[10, 11, 12], [20, 21, 22]].
    """
    return rows[:, None] * row_stride + columns[None, :] * column_stride


@triton.jit
def copy_kernel(source: tl.tensor, target: tl.tensor, count: tl.tensor, TILE: tl.constexpr) -> None:
    """Copy `count` elements from source to target. Each program copies TILE of them.

    With count 10 and TILE 4 there are three programs; program 2 copies elements 8 and 9.
    """
    offsets = tl.program_id(0) * TILE + tl.arange(0, TILE)
    mask = offsets < count
    tile = tl.load(source + offsets, mask=mask)
    tl.store(target + offsets, tile, mask=mask)


@triton.jit
def copy_2d_kernel(
    source: tl.tensor,
    target: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Copy a [height, width] matrix with any strides into a contiguous target.

    The strides are the source's. Program (i, j) copies the TILE x TILE square whose corner is
    at row i * TILE, column j * TILE.
    """
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    mask = (rows < height) & (columns < width)
    tile = tl.load(source + rows * row_stride + columns * column_stride, mask=mask)
    tl.store(target + rows * width + columns, tile, mask=mask)


@triton.jit
def row_max_kernel(x: tl.tensor, out: tl.tensor, width: tl.tensor, TILE: tl.constexpr) -> None:
    """Store the largest element of each row of x in out. Program i does row i.

    x: [rows, width], contiguous, float32. out: [rows]. A row may be much longer than TILE.
    """
    row = tl.program_id(0)
    top = float("-inf")
    for first in range(0, width, TILE):
        columns = first + tl.arange(0, TILE)
        tile = tl.load(x + row * width + columns, mask=columns < width, other=float("-inf"))
        top = tl.maximum(top, tl.max(tile, axis=0))
    tl.store(out + row, top)


@triton.jit
def scores_kernel(
    q: tl.tensor,
    keys: tl.tensor,
    out: tl.tensor,
    seq_len: tl.tensor,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Store q @ keys.T in out. Program i does the keys from i * TILE, for all TILE queries.

    q: [TILE, WIDTH], keys: [seq_len, WIDTH], out: [TILE, seq_len]; contiguous, float32.
    """
    rows = tl.arange(0, TILE)
    positions = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.arange(0, WIDTH)
    live = positions < seq_len
    query = tl.load(q + rows[:, None] * WIDTH + columns[None, :])
    tile = tl.load(keys + positions[:, None] * WIDTH + columns, mask=live[:, None], other=0.0)
    scores = tl.dot(query, tl.trans(tile), input_precision="ieee")
    tl.store(out + rows[:, None] * seq_len + positions[None, :], scores, mask=live[None, :])


@triton.jit
def dense_kernel(
    q: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    out: tl.tensor,
    seq_len: tl.tensor,
    scale: tl.tensor,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    softmax_step: tl.constexpr,
) -> None:
    """Store softmax(scale * q @ keys.T) @ values in out, for one head. There is one program.

    q, out: [TILE, WIDTH]. keys, values: [seq_len, WIDTH], with seq_len >= 1.
    All are contiguous and float32.
    """
    tile = tl.arange(0, TILE)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    query = tl.load(q + tile)
    top = tl.full([TILE], float("-inf"), tl.float32)
    total = tl.zeros([TILE], tl.float32)
    acc = tl.zeros([TILE, WIDTH], tl.float32)
    for first in range(0, seq_len, TILE):
        live = first + tl.arange(0, TILE) < seq_len
        k = tl.load(keys + first * WIDTH + tile, mask=live[:, None], other=0.0)
        v = tl.load(values + first * WIDTH + tile, mask=live[:, None], other=0.0)
        scores = tl.dot(query, tl.trans(k), input_precision="ieee") * scale * 1.44269504
        scores = tl.where(live[None, :], scores, float("-inf"))
        top, total, acc = softmax_step(scores, v, top, total, acc)
    tl.store(out + tile, acc / total[:, None])


@triton.jit
def plain_decode_kernel(
    q: tl.tensor,
    k_cache: Paged,
    v_cache: Paged,
    batch: Requests,
    out: tl.tensor,
    scale: tl.tensor,
    TILE: tl.constexpr,
    locate_tile: tl.constexpr,
    load_tile: tl.constexpr,
) -> None:
    """Attend from one head of one request's new token to all of that request's tokens.

    The grid is (heads, requests), and query head h reads KV head h.
    q, out: pointers to contiguous float32 [requests, heads, width].
    Here k_cache.width equals k_cache.padded_width, and every request has at least one token.
    """
    head, request = tl.program_id(0), tl.program_id(1)
    vector = (request * tl.num_programs(0) + head) * k_cache.width + tl.arange(0, k_cache.width)
    query = tl.load(q + vector)
    seq_len = tl.load(batch.seq_lens + request)
    page_table = batch.block_table + request * batch.table_stride

    top, total = float("-inf"), 0.0
    acc = tl.zeros([k_cache.width], tl.float32)
    for first in range(0, seq_len, TILE):
        positions = first + tl.arange(0, TILE)
        live = positions < seq_len
        pages, rows = locate_tile(page_table, positions, live, k_cache.page_size)
        keys = load_tile(k_cache, pages, rows, head, live)
        values = load_tile(v_cache, pages, rows, head, live)
        scores = tl.where(live, tl.sum(keys * query[None, :], axis=1) * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, axis=0))
        weights, rescale = tl.exp(scores - new_top), tl.exp(top - new_top)
        total = total * rescale + tl.sum(weights, axis=0)
        acc = acc * rescale + tl.sum(values * weights[:, None], axis=0)
        top = new_top
    tl.store(out + vector, acc / total)
