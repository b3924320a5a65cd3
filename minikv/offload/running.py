"""Attention that is put together one buffer at a time."""

from collections.abc import Sequence

from torch import Tensor

from ..kernels import Batch, decode_attention, extend_attention, merge_attention
from ..parts import OffloadParts
from .memory import StagingBuffer
from .ring import Ring


class RunningAttention:
    """The merged attention of `q` over all that was added, on the ring's compute stream.

    `out` is float32, since a 16-bit result would be rounded again at every block.
    """

    def __init__(
        self, ring: Ring, q: Tensor, scale: float | None, parts: OffloadParts, backend: str | None
    ) -> None:
        self._ring, self._q, self._scale = ring, q, scale
        self._parts, self._backend = parts, backend
        self._merged: tuple[Tensor, ...] = ()

    @property
    def out(self) -> Tensor:
        return self._merged[0]

    @property
    def lse(self) -> Tensor:
        return self._merged[1]

    def stream(
        self, layer: int, pages: Sequence[int], buffers: Sequence[StagingBuffer], batch: Batch
    ) -> None:
        """Add these full host pages, by way of these buffers."""
        blocks = [self._ring.blocks[layer][page] for page in pages]
        names = (f"attend to {block.name}" for block in blocks)

        def attend(buffer: StagingBuffer) -> None:
            self.add(next(names), buffer, batch, causal=False)

        self._parts.stream_blocks(
            blocks, buffers, self._ring.compute, attend, self._parts.load_block
        )

    def add(self, name: str, buffer: StagingBuffer, batch: Batch, causal: bool) -> None:
        q, parts, backend, scale = self._q, self._parts, self._backend, self._scale
        keys, values = buffer.caches

        def attend() -> tuple[Tensor, Tensor]:
            if len(q) == 1:
                out, lse = decode_attention(
                    q, keys, values, batch, scale=scale, parts=parts, backend=backend
                )
            else:
                out, lse = extend_attention(
                    q, keys, values, batch, scale=scale, causal=causal, parts=parts, backend=backend
                )
            if not self._merged:
                return out.float(), lse
            out_so_far, lse_so_far = self._merged
            return merge_attention(
                out_so_far, lse_so_far, out.float(), lse, parts=parts, backend=backend
            )

        reads = (q, *buffer.tensors, *self._merged)
        flops = 4 * q.numel() * batch.max_seq_len
        self._merged = self._ring.compute.run(name, attend, reads, flops=flops)
