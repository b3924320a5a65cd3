"""Every replaceable part of the engine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..cache import allocator, pool, table
from ..offload import OffloadParts
from . import prefill


@dataclass(frozen=True, kw_only=True)
class Parts(OffloadParts):
    """`Parts(softmax_step=mine)` runs `mine` wherever the engine would run its own function."""

    kv_bytes_per_token: Callable[..., Any] = pool.kv_bytes_per_token
    PageAllocator: Callable[..., Any] = allocator.PageAllocator
    grow_tables: Callable[..., Any] = table.grow_tables
    packed_positions: Callable[..., Any] = prefill.packed_positions
    chunked_prefill: Callable[..., Any] = prefill.chunked_prefill
