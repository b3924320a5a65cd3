"""Decode steps as CUDA graphs. Launching a model's kernels takes longer than running them."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ..streams import Streams

MAX_GRAPH_REQUESTS = 256


def fill_inputs(
    block_table: Tensor,
    seq_lens: Tensor,
    query_lens: Tensor,
    page_tables: list[list[int]],
    lengths: list[int],
) -> None:
    """Describe a decode step in a graph's own tensors, in place. They hold an earlier step's.

    block_table: [size, columns]. seq_lens, query_lens: [size]. All are int32, on the CPU.
    Request r has lengths[r] tokens in page_tables[r], and one of them is new. There is at least
    one request. The places after the last must have no tokens and no new ones.
    Table entries that hold no token may be left as they are.
    """
    table, count = block_table.numpy(), len(lengths)  # the same memory; NumPy reads lists faster
    for request, pages in enumerate(page_tables):
        table[request, : len(pages)] = pages
    seq_lens[:count], query_lens[:count] = torch.tensor(lengths), 1
    seq_lens[count:], query_lens[count:] = 0, 0


class Graph:
    """A forward pass of up to `size` tokens that is captured once, and then replayed."""

    def __init__(self, streams: Streams, size: int) -> None:
        self._streams = streams
        self._inputs = torch.zeros(2, size, dtype=torch.int64, device=streams.device)
        self._replay: Callable[[], Tensor] | None = None

    def run(self, forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Return the logits for inputs [2, tokens]: ids and positions. Only the first `forward`
        is ever called, so later passes must differ only in what their tensors hold.
        """
        count = inputs.shape[1]
        self._inputs[:, :count] = inputs
        if self._replay is not None:
            return self._replay()[:count]
        logits = forward(
            self._inputs
        )  # this also compiles its kernels, which a capture must not do
        self._replay = self._streams.capture(partial(forward, self._inputs))
        return logits[:count]
