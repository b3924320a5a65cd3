"""Host blocks for sequences, and the ring's operations by slot and layer."""

from typing import Any

import torch
from torch import Tensor

from ...cache import Buffer, PageTable
from ...kernels.batch import check_positive
from ...kernels.runtime import default_device
from ...offload import HostBlock, Pipeline, Ring, StagingBuffer
from ...offload.ordering import load_block, save_block
from ...offload.ring import check_ring_size
from ...streams import Stream, streams_for
from .sequence import Sequence


class OffloadEngine:
    """On a GPU its streams are torch.cuda.Streams, and without one minikv's simulated streams.

    No method stops the host.
    """

    decode_slot = 0

    def __init__(
        self,
        num_layers: int,
        num_gpu_blocks: int,
        num_cpu_blocks: int,
        block_size: int,
        num_kv_heads: int,
        head_dim: int,
        dtype: torch.dtype = torch.float16,
    ) -> None:
        kv = Buffer(num_layers, (num_kv_heads, head_dim), dtype)
        self.streams = streams_for(default_device())
        self.ring = ring = Ring(self.streams, num_gpu_blocks, num_cpu_blocks, block_size, kv)
        self.pipeline = Pipeline(ring)
        self.k_cache_gpu, self.v_cache_gpu = ring.staging["k"], ring.staging["v"]
        self.k_cache_cpu, self.v_cache_cpu = ring.host["k"], ring.host["v"]

        def outward(stream: Stream) -> Any:
            return stream.raw if self.streams.device.type == "cuda" else stream

        self.slot_transfer_streams = [outward(stream) for stream in ring.transfers]
        self.compute_stream = outward(ring.compute)

    def get_write_slot_for_prefill(self, chunk_idx: int) -> int:
        return chunk_idx % self.ring.size

    def get_load_slots_for_prefill(self, write_slot: int) -> list[int]:
        self._buffer(write_slot, 0)
        return [slot for slot in range(self.ring.size) if slot != write_slot]

    def load_to_slot_layer(self, slot: int, layer: int, cpu_block: int) -> None:
        load_block(self._buffer(slot, layer), self._block(cpu_block, layer))

    def wait_slot_layer(self, slot: int, layer: int) -> None:
        """Make the compute stream wait for the slot's load, and for whatever made the queries."""
        self.ring.compute.wait(self._buffer(slot, layer).ready)
        self.ring.compute.wait(self.streams.main.record())

    def get_kv_for_slot(self, slot: int, layer: int) -> tuple[Tensor, Tensor]:
        keys, values = self._buffer(slot, layer).tensors
        return keys[None], values[None]

    def record_slot_compute_done(self, slot: int, layer: int) -> None:
        """Record on the current stream."""
        self._buffer(slot, layer).used = self.streams.main.record()

    def offload_slot_to_cpu(self, slot: int, cpu_block: int) -> None:
        """Save a slot in every layer, after the work on the current and the compute stream."""
        ring, layers = self.ring, range(len(self.ring.buffers))
        pairs = [(self._buffer(slot, layer), self._block(cpu_block, layer)) for layer in layers]
        ring.offload.wait(self.streams.main.record())
        for buffer, block in pairs:
            # Unlike the pipeline, a caller may have queued loads that nothing has waited for.
            for event in (buffer.ready, *block.loads.values()):
                ring.offload.wait(event)
            save_block(buffer, block, ring.compute, ring.offload)

    def _buffer(self, slot: int, layer: int) -> StagingBuffer:
        return _pick("slot", _pick("layer", self.ring.buffers, layer), slot)

    def _block(self, cpu_block: int, layer: int) -> HostBlock:
        return _pick("CPU block", _pick("layer", self.ring.blocks, layer), cpu_block)


class HybridKVCacheManager:
    """All keys and values live in host blocks. The GPU slots are only staging space."""

    def __init__(self, num_gpu_slots: int, num_cpu_blocks: int, block_size: int) -> None:
        check_ring_size(num_gpu_slots)
        check_positive(num_cpu_blocks=num_cpu_blocks, block_size=block_size)
        self.num_gpu_slots, self.num_cpu_blocks = num_gpu_slots, num_cpu_blocks
        self.block_size = block_size
        self.offload_engine: OffloadEngine | None = None
        self._requests: dict[int, int] = {}  # by seq_id

    def allocate_cache(
        self, num_layers: int, num_kv_heads: int, head_dim: int, dtype: torch.dtype
    ) -> None:
        if self._requests:
            raise RuntimeError("The cache holds sequences; deallocate them before replacing it.")
        sizes = (self.num_gpu_slots, self.num_cpu_blocks, self.block_size, num_kv_heads, head_dim)
        self.offload_engine = OffloadEngine(num_layers, *sizes, dtype)

    def get_layer_cache(self, layer: int) -> tuple[Tensor, Tensor]:
        engine = self._engine()
        return _pick("layer", engine.k_cache_gpu, layer), engine.v_cache_gpu[layer]

    def can_allocate(self, seq: Sequence) -> bool:
        return len(seq) <= len(self._table().allocator.free_pages()) * self.block_size

    def allocate(self, seq: Sequence) -> None:
        """Give a sequence its host blocks. With too few free, raise a RuntimeError."""
        if seq.seq_id in self._requests:
            raise ValueError(f"Sequence {seq.seq_id} has its blocks already.")
        table = self._table()
        request = table.add()
        try:
            table.extend({request: len(seq)})
        except RuntimeError:
            table.release(request)
            raise
        self._requests[seq.seq_id] = request
        seq.block_size, seq.block_table = self.block_size, list(table.pages[request])

    def may_append(self, seq: Sequence) -> None:
        """Make room for the tokens that were appended to a sequence."""
        table, request = self._table(), self._request(seq)
        table.extend({request: len(seq) - table.seq_lens[request]})
        seq.block_table = list(table.pages[request])

    def deallocate(self, seq: Sequence) -> None:
        """Free a sequence's blocks, once no queued copy uses them."""
        self._table().release(self._request(seq))
        del self._requests[seq.seq_id]
        seq.block_table, seq.num_cached_tokens = [], 0

    def _request(self, seq: Sequence) -> int:
        if seq.seq_id not in self._requests:
            raise ValueError(f"Sequence {seq.seq_id} has no blocks here; call allocate first.")
        return self._requests[seq.seq_id]

    def _engine(self) -> OffloadEngine:
        if self.offload_engine is None:
            raise RuntimeError("There is no cache yet; call allocate_cache first.")
        return self.offload_engine

    def _table(self) -> PageTable:
        return self._engine().pipeline.table


def _pick(what: str, items: Any, index: int) -> Any:
    if not 0 <= index < len(items):
        raise ValueError(f"There is no {what} {index} among {len(items)}.")
    return items[index]
