"""Prefill and decode over host blocks, through one ring loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from ..cache import CachingTable, PageAllocator
from ..cache.table import grow_tables
from ..kernels import Batch, fill_kv_cache, make_batch
from ..kernels.validate import check_tensors
from ..parts import OffloadParts
from .ordering import LayerWork
from .ring import Ring
from .running import RunningAttention


@dataclass(frozen=True, eq=False)
class Piece:
    """New tokens of one request that all lie in one block, the *tail*. See `Pipeline.plan`."""

    history: tuple[int, ...]  # the host pages before the tail, all full
    page: int  # the tail's host page
    buffer: int  # the buffer that holds the tail while it is written
    row: int
    tokens: int
    tail_batch: Batch  # to the kernels, a buffer is a cache of one page
    full_batch: Batch


class HostTable(CachingTable):
    """A page table of host blocks. A page is freed only when no queued copy uses it."""

    settle: Callable[[int], None]

    def publish(self, request: int, tokens: Sequence[int]) -> None:
        """Host blocks are not shared."""

    def fork(self, request: int) -> int:
        raise ValueError("An offloaded request cannot be forked.")

    def truncate(self, request: int, seq_len: int) -> None:
        for page in self.pages.get(request, [])[-(-seq_len // self.page_size) :]:
            self.settle(page)
        super().truncate(request, seq_len)


class Pipeline:
    """Attention for requests whose keys and values live in a ring's host pool.

    A tail stays on the device from step to step. It is saved when it is full, or when another
    tail takes its place.
    """

    def __init__(
        self, ring: Ring, *, parts: OffloadParts | None = None, backend: str | None = None
    ) -> None:
        self.ring, self.backend = ring, backend
        self.parts = parts = parts or OffloadParts()
        self.table = HostTable(
            ring.host.num_pages,
            ring.block_size,
            allocator=getattr(parts, "PageAllocator", PageAllocator),
            grow=getattr(parts, "grow_tables", grow_tables),
        )
        # By layer: the (page, buffer) of a tail that the host does not have yet.
        self._unsaved: dict[int, tuple[int, int]] = {}
        unsaved, blocks = self._unsaved, ring.blocks  # not self, whose memory a cycle would pin

        def settle(page: int) -> None:
            for layer, pages in enumerate(blocks):
                parts.release_block(pages[page])
                if layer in unsaved and unsaved[layer][0] == page:
                    del unsaved[layer]

        self.table.settle = settle

    def plan(self, request: int, count: int) -> list[Piece]:
        """Describe the last `count` tokens of a request that `table` has made room for.

        Run each piece through all layers before the next.
        """
        self.table.batch({request: count})  # refuses an unknown request, or too many tokens
        pages, history = self.table.pages[request], self.table.seq_lens[request] - count
        return [
            self.piece(pages[: entry + 1], row, tokens)
            for entry, row, tokens in self.parts.split_at_blocks(
                history, count, self.ring.block_size
            )
        ]

    def piece(
        self, pages: Sequence[int], row: int, tokens: int, buffer: int | None = None
    ) -> Piece:
        """Describe `tokens` new tokens, from row `row` of the last of these host pages.

        Blocks take turns in the ring's buffers, unless `buffer` names one.
        """
        size, device = self.ring.block_size, self.ring.streams.device
        if not pages or not all(0 <= page < self.ring.host.num_pages for page in pages):
            raise ValueError(f"{list(pages)} are not pages of the host pool.")
        if row < 0 or tokens < 1 or row + tokens > size:
            raise ValueError(f"{tokens} tokens from row {row} do not fit in a block of {size}.")
        if buffer is None:
            buffer = (len(pages) - 1) % self.ring.size
        if not 0 <= buffer < self.ring.size:
            raise ValueError(f"A ring of {self.ring.size} has no buffer {buffer}.")
        tail, full = (
            make_batch([[0]], [n], size, [tokens], device=device) for n in (row + tokens, size)
        )
        # A graph replays these launches as the tail grows, so they are sized for a full one.
        tail = replace(tail, max_seq_len=size)
        return Piece(tuple(pages[:-1]), pages[-1], buffer, row, tokens, tail, full)

    def holds(self, piece: Piece) -> bool:
        """Is the piece's tail on the device already, in every layer?"""
        layers = range(len(self.ring.buffers))
        return all(self._unsaved.get(layer) == (piece.page, piece.buffer) for layer in layers)

    def attend(
        self, piece: Piece, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None = None
    ) -> Tensor:
        """Add the piece's keys and values to one layer, and return its causal attention.

        q and the result: [tokens, heads, width]. k, v: [tokens, kv_heads, width].
        """
        ring, parts, main = self.ring, self.parts, self.ring.streams.main
        self._check(piece, layer, q, k, v)
        tail, block = ring.buffers[layer][piece.buffer], ring.blocks[layer][piece.page]
        others = [buffer for buffer in ring.buffers[layer] if buffer is not tail]
        running = RunningAttention(ring, q, scale, parts, self.backend)
        self._seat(piece, layer)

        def write() -> None:
            keys, values = (tensor[None] for tensor in tail.tensors)
            ring.compute.run(
                "write",
                lambda: fill_kv_cache(
                    k, v, keys, values, piece.tail_batch, parts=parts, backend=self.backend
                ),
                reads=(k, v),
                writes=[tensor[piece.row : piece.row + piece.tokens] for tensor in tail.tensors],
            )

        def save_if_full() -> None:
            if piece.row + piece.tokens == ring.block_size:
                parts.save_block(tail, block, ring.compute, ring.offload)
                del self._unsaved[layer]

        work = LayerWork(
            write,
            save_if_full,
            attend_history=lambda: running.stream(layer, piece.history, others, piece.full_batch),
            attend_tail=lambda: running.add("attend to the tail", tail, piece.tail_batch, True),
        )
        ring.streams.label("q, k or v", q, k, v)
        main.touch("make q, k and v", writes=(q, k, v))
        parts.run_layer(work, tail, main, ring.compute)
        ring.streams.label("the output", running.out)
        main.touch("use the output", reads=running.out)
        return running.out.to(q.dtype)

    def _seat(self, piece: Piece, layer: int) -> None:
        """Put the piece's tail in its buffer, saving whichever tail was on the device before."""
        ring, seat = self.ring, (piece.page, piece.buffer)
        buffers, blocks = ring.buffers[layer], ring.blocks[layer]
        if self._unsaved.get(layer) == seat:
            return
        if layer in self._unsaved:
            page, buffer = self._unsaved[layer]
            self.parts.save_block(buffers[buffer], blocks[page], ring.compute, ring.offload)
            del self._unsaved[layer]
        if piece.row:
            self.parts.load_block(buffers[piece.buffer], blocks[piece.page])
        self._unsaved[layer] = seat

    def _check(self, piece: Piece, layer: int, q: Tensor, k: Tensor, v: Tensor) -> None:
        if not 0 <= layer < len(self.ring.buffers):
            raise ValueError(f"There is no layer {layer} among {len(self.ring.buffers)}.")
        check_tensors(
            ring=(self.ring.buffers[layer][0].tensors[0], ("rows", "kv_heads", "width")),
            q=(q, ("tokens", "heads", "width")),
            k=(k, ("tokens", "kv_heads", "width")),
            v=(v, ("tokens", "kv_heads", "width")),
        )
        if len(q) != piece.tokens:
            raise ValueError(f"The piece has {piece.tokens} tokens, but q has {len(q)}.")
        if q.shape[1] % k.shape[1]:
            raise ValueError(
                f"{q.shape[1]} query heads cannot be shared among {k.shape[1]} KV heads."
            )
