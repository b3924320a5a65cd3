"""Stateless operations on a paged cache: Triton kernels, each with a torch twin."""

from .batch import Batch, make_batch
from .ops import (
    attention_with_lse,
    decode_attention,
    extend_attention,
    fill_kv_cache,
    merge_attention,
    store_kv,
)
from .parts import KernelParts
from .runtime import BackendError

__all__ = [
    "BackendError",
    "Batch",
    "KernelParts",
    "attention_with_lse",
    "decode_attention",
    "extend_attention",
    "fill_kv_cache",
    "make_batch",
    "merge_attention",
    "store_kv",
]
