"""Who holds each page of a table, and how that is shown."""

from collections import defaultdict
from collections.abc import Callable

from ...cache import CachingTable, PageTable
from ..drawing.grid import page_width
from ..drawing.inputs import require
from ..drawing.render import text_width
from ..drawing.style import CACHED, EMPTY, GREY, SHARED, UNUSED, Style, reserved, solid
from ..drawing.words import count, listing


class Holders:
    """Read from the page tables and the tree, not from the counts, which an exercise may spoil."""

    def __init__(self, table: PageTable) -> None:
        self.requests: dict[int, list[tuple[int, int]]] = {}  # (request, the page's first position)
        for request, pages in table.pages.items():
            for entry, page in enumerate(pages):
                require(
                    0 <= page < table.num_pages,
                    f"Request {request}'s page {page} is not in the pool.",
                )
                self.requests.setdefault(page, []).append((request, entry * table.page_size))
        nodes = table.tree.nodes() if isinstance(table, CachingTable) else ()
        self.tree = {page for node in nodes for page in node.pages}
        held = self.tree | self.requests.keys()
        self.cached = self.tree - self.requests.keys()
        self.shared = {page for page in self.requests if self.count(page) > 1}
        self.free = set(table.allocator.free_pages()) - held
        self.lost = len(self.free) + len(held) < table.num_pages
        self._room = page_width(min(table.num_pages, 32)) - 3

    def numbers(self, page: int) -> list[int]:
        return [request for request, _ in self.requests.get(page, ())]

    def count(self, page: int) -> int:
        return len(self.numbers(page)) + (page in self.tree)

    def style(self, page: int) -> Style:
        if page in self.requests:
            return SHARED if page in self.shared else solid(self.numbers(page)[0])
        return CACHED if page in self.cached else EMPTY if page in self.free else GREY

    def empty_style(self, page: int) -> Style:
        """The look of a row that a request's page has, but no token fills."""
        return UNUSED if page in self.shared else reserved(self.numbers(page)[0])

    def footers(self) -> dict[str, Callable[[int], str]]:
        """The lines under a pool. Counts say nothing until something is shared or cached."""
        if not self.shared and not self.tree:
            return {"request": self._names}
        return {"held by": self._names, "count": lambda page: str(self.count(page) or "")}

    def sentences(self) -> list[str]:
        """Name the holders of the shared pages, taking together pages that have the same ones."""
        groups = defaultdict(list)
        for page in sorted(self.shared):
            groups[tuple(self.numbers(page)), page in self.tree].append(page)
        return [
            f"{'Page' if len(pages) == 1 else 'Pages'} {listing(pages)}: "
            f"{count(self.count(pages[0]), 'holder')}, "
            f"{'request' if len(requests) == 1 else 'requests'} {listing(requests)}"
            f"{' and the tree (T)' if in_tree else ''}."
            for (requests, in_tree), pages in groups.items()
        ]

    def _names(self, page: int) -> str:
        names = "+".join([*map(str, self.numbers(page)), *"T" * (page in self.tree)])
        return names if text_width(names, 10) <= self._room else "…"
