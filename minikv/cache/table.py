"""The page table: which pages each request owns, and how many tokens they hold."""

from collections import Counter
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from ..kernels import Batch, make_batch
from ..kernels.batch import check_positive
from .allocator import PageAllocator


class IntegrityError(RuntimeError):
    """The table and the allocator disagree about who has which page."""


def grow_tables(
    page_tables: list[list[int]], seq_lens: list[int], page_size: int, allocator: PageAllocator
) -> None:
    """Append pages to each page table, in place, until it can just hold its request's tokens.

    seq_lens are the lengths after growing; no table has to shrink. If the pool cannot serve
    every request, PoolFullError goes to the caller, and no table has changed, nor the allocator.
    Tables [[5], [2]], seq_lens [4, 9], page size 4 -> the first stays, the second gains two pages.
    """
    missing = [
        (seq_len + page_size - 1) // page_size - len(page_table)
        for page_table, seq_len in zip(page_tables, seq_lens, strict=True)
    ]
    pages = iter(allocator.allocate(sum(missing)))
    for page_table, count in zip(page_tables, missing, strict=True):
        page_table.extend(next(pages) for _ in range(count))


def to_csr(block_table: Tensor, seq_lens: Tensor, page_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the table in FlashInfer's form: (indptr, indices, last_page_len), integer tensors.

    block_table: [requests, columns], with anything in its unused entries. seq_lens: all >= 1.
    Request r owns indices[indptr[r] : indptr[r + 1]], and last_page_len[r] rows of the last.
    Table [[5, 2, 7], [3, -1, -1]], seq_lens [9, 4], page size 4 -> [0, 3, 4], [5, 2, 7, 3], [1, 4].
    """
    counts = (seq_lens + page_size - 1) // page_size
    indptr = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    used = torch.arange(block_table.shape[1], device=counts.device) < counts[:, None]
    return indptr, block_table[used], seq_lens - (counts - 1) * page_size


class PageTable:
    """Every request's pages. A request is a number that `add` hands out and never reuses."""

    def __init__(
        self,
        num_pages: int,
        page_size: int,
        *,
        allocator: Callable[[int], PageAllocator] = PageAllocator,
        grow: Callable[..., None] = grow_tables,
    ) -> None:
        check_positive(num_pages=num_pages, page_size=page_size)
        self.num_pages = num_pages
        self.page_size = page_size
        self.allocator = allocator(num_pages)
        self.pages: dict[int, list[int]] = {}
        self.seq_lens: dict[int, int] = {}
        self._grow = grow
        self._next_request = 0

    def add(self) -> int:
        """Start a request with no tokens, and return its number."""
        request = self._next_request
        self._next_request += 1
        self.pages[request], self.seq_lens[request] = [], 0
        return request

    def extend(self, counts: Mapping[int, int]) -> None:
        """Give each request room for `counts[request]` more tokens: all of them, or none."""
        for request, count in counts.items():
            self._require(request)
            if not isinstance(count, int) or count < 0:
                raise ValueError(f"Request {request} cannot grow by {count!r} tokens.")
        seq_lens = [self.seq_lens[request] + count for request, count in counts.items()]
        self._grow([self.pages[r] for r in counts], seq_lens, self.page_size, self.allocator)
        self.seq_lens.update(zip(counts, seq_lens, strict=True))

    def truncate(self, request: int, seq_len: int) -> None:
        """Keep a request's first `seq_len` tokens, and free the pages that hold none of them."""
        self._require(request)
        if not isinstance(seq_len, int) or not 0 <= seq_len <= self.seq_lens[request]:
            raise ValueError(
                f"Request {request} has {self.seq_lens[request]} tokens and cannot keep {seq_len}."
            )
        keep = -(-seq_len // self.page_size)
        self.allocator.release(self.pages[request][keep:])
        del self.pages[request][keep:]
        self.seq_lens[request] = seq_len

    def release(self, request: int) -> None:
        """End a request and free its pages."""
        self.truncate(request, 0)
        del self.pages[request], self.seq_lens[request]

    def batch(self, counts: Mapping[int, int], device: torch.device | str = "cpu") -> Batch:
        """Describe these requests to the kernels; the last `counts[request]` tokens are new."""
        for request, count in counts.items():
            self._require(request)
            if count > (held := self.seq_lens[request]):
                raise ValueError(f"Request {request} has {held} tokens, so {count} cannot be new.")
        rows = [self.pages[request] for request in counts]
        seq_lens = [self.seq_lens[request] for request in counts]
        return make_batch(rows, seq_lens, self.page_size, list(counts.values()), device=device)

    def check(self) -> None:
        """Raise IntegrityError unless each page is free or owned, once, and none is to spare."""
        for request, pages in self.pages.items():
            if len(pages) != -(-self.seq_lens[request] // self.page_size):
                raise IntegrityError(
                    f"Request {request} has {len(pages)} pages for {self.seq_lens[request]} tokens."
                )
        holders = Counter(self.allocator.free_pages())
        holders.update(page for pages in self.pages.values() for page in pages)
        for page in sorted({*holders, *range(self.num_pages)}):
            if not 0 <= page < self.num_pages:
                raise IntegrityError(f"Page {page} is not in a pool of {self.num_pages} pages.")
            if holders[page] == 0:
                raise IntegrityError(f"Page {page} has leaked: it is neither free nor owned.")
            if holders[page] > 1:
                raise IntegrityError(f"Page {page} is free or owned {holders[page]} times over.")

    def _require(self, request: int) -> None:
        if request not in self.pages:
            raise ValueError(f"There is no request {request!r} in the table.")

    def __repr__(self) -> str:
        return f"<PageTable: {self.num_pages} pages of {self.page_size} tokens; {self.pages}>"
