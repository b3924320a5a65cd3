"""Who owns which page, and the memory that the pages stand for."""

from .allocator import PageAllocator, PoolFullError
from .caching import CachingTable
from .pool import Buffer, Pool
from .prefix import Node, PrefixTree
from .table import IntegrityError, PageTable

__all__ = [
    "Buffer",
    "CachingTable",
    "IntegrityError",
    "Node",
    "PageAllocator",
    "PageTable",
    "Pool",
    "PoolFullError",
    "PrefixTree",
]
