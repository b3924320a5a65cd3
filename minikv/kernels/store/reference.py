"""Writing new tokens into a paged cache, in plain torch."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..batch import Batch


def slot_mapping(page_table: Tensor, positions: Tensor, page_size: int) -> Tensor:
    """Return the slot of each position.

    page_table: [pages], positions: [tokens], result: [tokens]; int64 tensors.
    Table [5, 2, 7], positions [0, 3, 4, 6], page size 4 -> [20, 23, 8, 10].
    """
    pages = page_table[positions // page_size]
    return pages * page_size + positions % page_size


def fill_twin(
    new: Tensor, cache: Tensor, batch: Batch, slot_mapping: Callable[..., Tensor]
) -> None:
    """Write every request's new tokens into its pages, in place. Return nothing.

    new: [tokens, heads, width]. cache: [pages, page_size, heads, width], perhaps not contiguous.
    Request r's new tokens are the batch.query_lens[r] entries of new from batch.query_starts[r].
    They become the last of its batch.seq_lens[r] tokens. Its pages are batch.block_table[r].
    """
    page_size = cache.shape[1]
    for request in range(len(batch.seq_lens)):
        start, count = int(batch.query_starts[request]), int(batch.query_lens[request])
        history = int(batch.seq_lens[request]) - count
        positions = history + torch.arange(count, device=cache.device)
        slots = slot_mapping(batch.block_table[request].long(), positions, page_size)
        cache[slots // page_size, slots % page_size] = new[start : start + count]


def store_twin(new: Tensor, cache: Tensor, slots: Tensor) -> None:
    """Write new[i] to slot slots[i], skipping any slot that is not in the cache."""
    pages, page_size = cache.shape[:2]
    live = (slots >= 0) & (slots < pages * page_size)
    cache[slots[live] // page_size, slots[live] % page_size] = new[live]
