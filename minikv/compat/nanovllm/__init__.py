"""The names of nano-vllm's CPU-offload pipeline. What it calls a slot is a buffer of the ring."""

from .attention import Attention, flash_attn_with_lse, merge_attention_outputs
from .context import get_context, reset_context, set_context
from .manager import HybridKVCacheManager, OffloadEngine
from .sequence import Sequence

__all__ = [
    "Attention",
    "HybridKVCacheManager",
    "OffloadEngine",
    "Sequence",
    "flash_attn_with_lse",
    "get_context",
    "merge_attention_outputs",
    "reset_context",
    "set_context",
]
