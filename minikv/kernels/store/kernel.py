"""Kernels that write new tokens into a paged cache."""

from ..attention.steps import packed_pointers
from ..runtime import tl, triton
from ..views import Packed, Paged, Requests


@triton.jit
def fill_kernel(
    new: Packed, cache: Paged, batch: Requests, TILE: tl.constexpr, locate_tile: tl.constexpr
) -> None:
    """Write TILE new tokens of one request, for one head, into the request's pages.

    The grid is (tiles, heads, requests), with enough tiles for the request with most new tokens.
    new: [tokens, heads, width]. cache: [pages, page_size, heads, width].
    Request r's new tokens are the query_lens[r] entries of new from query_starts[r].
    They become the last of its seq_lens[r] tokens. Nothing else may be written.
    """
    head = tl.program_id(1).to(tl.int64)
    request = tl.program_id(2).to(tl.int64)
    start = tl.load(batch.query_starts + request)
    count = tl.load(batch.query_lens + request)
    history = tl.load(batch.seq_lens + request) - count

    tokens = tl.program_id(0) * TILE + tl.arange(0, TILE)
    live = tokens < count
    page_table = batch.block_table + request * batch.table_stride
    pages, rows = locate_tile(page_table, history + tokens, live, cache.page_size)

    columns = tl.arange(0, cache.padded_width)[None, :]
    mask = live[:, None] & (columns < cache.width)
    source = (start + tokens) * new.token_stride + head * new.head_stride
    target = pages * cache.page_stride + rows * cache.row_stride + head * cache.head_stride
    tile = tl.load(new.data + source[:, None] + columns * new.column_stride, mask=mask)
    tl.store(cache.data + target[:, None] + columns * cache.column_stride, tile, mask=mask)


@triton.jit
def fill_both(
    k: Packed,
    v: Packed,
    k_cache: Paged,
    v_cache: Paged,
    batch: Requests,
    TILE: tl.constexpr,
    fill_kernel: tl.constexpr,
    locate_tile: tl.constexpr,
) -> None:
    """A small fill costs less than its launch, so keys and values share one."""
    fill_kernel(k, k_cache, batch, TILE, locate_tile)
    fill_kernel(v, v_cache, batch, TILE, locate_tile)


@triton.jit
def store_kernel(
    new: Packed,
    cache: Paged,
    slots: tl.tensor,
    count: tl.tensor,
    num_slots: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Write one head of TILE tokens to the slots that are listed for them."""
    tokens = tl.program_id(0) * TILE + tl.arange(0, TILE)
    head = tl.program_id(1).to(tl.int64)
    slot = tl.load(slots + tokens, mask=tokens < count, other=-1).to(tl.int64)
    source, mask = packed_pointers(new, tokens, head, (slot >= 0) & (slot < num_slots))
    target = slot // cache.page_size * cache.page_stride + slot % cache.page_size * cache.row_stride
    columns = tl.arange(0, cache.padded_width)[None, :] * cache.column_stride
    pointers = cache.data + head * cache.head_stride + target[:, None] + columns
    tl.store(pointers, tl.load(source, mask=mask), mask=mask)
