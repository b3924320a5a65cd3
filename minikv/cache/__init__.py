"""Who owns which page, and the memory that the pages stand for."""

from .allocator import PageAllocator, PoolFullError
from .pool import Buffer, Pool
from .table import IntegrityError, PageTable

__all__ = ["Buffer", "IntegrityError", "PageAllocator", "PageTable", "Pool", "PoolFullError"]
