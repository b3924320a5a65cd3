"""The process-wide record of the batch that `Attention` is serving."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from .manager import HybridKVCacheManager
from .sequence import Sequence


@dataclass(frozen=True)
class Context:
    is_prefill: bool = False
    cu_seqlens_q: Tensor | None = None
    cu_seqlens_k: Tensor | None = None
    max_seqlen_q: int = 0
    max_seqlen_k: int = 0
    slot_mapping: Tensor | None = None
    context_lens: Tensor | None = None
    block_tables: Tensor | None = None
    is_chunked_prefill: bool = False  # in decode too: attend through the offload pipeline
    prev_kv_ranges: Any = None
    chunk_offset: int = 0
    kvcache_manager: HybridKVCacheManager | None = None
    chunked_seq: Sequence | None = None
    decode_pos_in_block: int = 0
    decode_start_pos_in_block: int = 0
    current_chunk_idx: int = 0


_current = [Context()]


def get_context() -> Context:
    return _current[0]


def set_context(is_prefill: bool, *fields: Any, **named: Any) -> None:
    """Replace the record; the arguments are the fields of `Context`, in order.

    The maximum lengths, prev_kv_ranges, chunk_offset and the decode positions follow from the
    other fields, and are not read.
    """
    _current[0] = Context(is_prefill, *fields, **named)


def reset_context() -> None:
    _current[0] = Context()
