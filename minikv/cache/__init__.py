"""Who owns which page, and the memory that the pages stand for."""

from .allocator import PageAllocator, PoolFullError
from .caching import CachingTable
from .host import HostPool, Transfer
from .pool import Buffer, Pool
from .prefix import Node, PrefixTree
from .specs import kv_buffers, latent_buffers
from .table import IntegrityError, PageTable
from .tiered import TieredTable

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
