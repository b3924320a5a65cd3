"""Who owns which page, and the memory that the pages stand for."""

from ..lazy import lazy_names
from .allocator import PageAllocator, PoolFullError
from .caching import CachingTable
from .pool import Buffer, Pool
from .prefix import Node, PrefixTree
from .specs import kv_buffers, latent_buffers
from .table import IntegrityError, PageTable

__getattr__ = lazy_names(
    __name__, {".host": "HostPool Transfer", "..offload.connector": "TieredTable"}
)

__all__ = [
    "Buffer",
    "CachingTable",
    "HostPool",
    "IntegrityError",
    "Node",
    "PageAllocator",
    "PageTable",
    "Pool",
    "PoolFullError",
    "PrefixTree",
    "TieredTable",
    "Transfer",
    "kv_buffers",
    "latent_buffers",
]
