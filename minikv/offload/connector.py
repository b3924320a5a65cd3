"""The host tier's decisions: which prefixes the host has, and which copies are due."""

from array import array
from collections import OrderedDict
from collections.abc import Callable, Sequence
from hashlib import sha256
from itertools import takewhile
from typing import Any

from ..cache import CachingTable, IntegrityError, PageAllocator
from ..cache.connector import Connector, Moves


class HostConnector(Connector):
    """The host knows a page by its *key*, a hash of every token up to that page's end.

    A page that is loaded back stays on the host too, so evicting it again costs nothing.
    """

    def __init__(self, page_size: int, allocator: PageAllocator) -> None:
        super().__init__()
        self.page_size, self.allocator = page_size, allocator
        self.on_host: OrderedDict[bytes, int] = OrderedDict()  # least recently used first
        self.keys: dict[int, bytes] = {}  # of each page in the tree
        self._wanted: list[int] = []  # the host pages for which room is being made
        self._spare = len(allocator.free_pages())

    def chain(self, tokens: Sequence[int], key: bytes = b"") -> list[bytes]:
        """Return the key of each full page of these tokens, which follow the page `key`."""
        ends = range(self.page_size, len(tokens) + 1, self.page_size)
        pages = (array("q", tokens[end - self.page_size : end]).tobytes() for end in ends)
        return [key := sha256(key + page).digest() for page in pages]

    def lookup(self, tokens: Sequence[int], cached: int) -> int:
        return len(self._hits(tokens, cached))

    def restore(
        self, tokens: Sequence[int], cached: int, allocate: Callable[[int], list[int]]
    ) -> None:
        if keys := self._hits(tokens, cached):
            # Making room saves other pages, and those must not take the place of these.
            self._wanted = [self.on_host[key] for key in keys]
            self.moves.loads.update(zip(allocate(len(keys)), self._wanted, strict=False))
            self._wanted = []
            for key in reversed(keys):  # a prefix is dropped from its end
                self.on_host.move_to_end(key)

    def published(self, tokens: Sequence[int], pages: Sequence[int]) -> None:
        self.keys.update(zip(pages, self.chain(tokens), strict=False))

    def evicted(self, pages: list[int]) -> None:
        in_use = {*self._wanted, *self.moves.loads.values()}
        for page in pages:
            key = self.keys.pop(page)
            if key in self.on_host:  # so is any page whose load is still due
                self.on_host.move_to_end(key)
            elif (target := self._host_page(in_use)) is not None:
                self.on_host[key], self.moves.saves[target] = target, page

    def freed(self, pages: list[int]) -> None:
        for page in pages:
            self.moves.loads.pop(page, None)

    def clear(self) -> None:
        in_use = set(self.moves.loads.values())
        for key in [key for key, page in self.on_host.items() if page not in in_use]:
            self.moves.saves.pop(self.on_host.pop(key), None)

    def repair(self, table: CachingTable) -> None:
        self.keys, self._wanted = {}, []
        for node in table.tree.nodes():
            parent = self.keys[node.parent.pages[-1]] if node.parent.pages else b""
            tokens = [token for label in node.labels for token in label]
            self.keys.update(zip(node.pages, self.chain(tokens, parent), strict=True))
        known = {*self.on_host.values(), *self.allocator.free_pages()}
        self.allocator.release([p for p in range(self.allocator.num_pages) if p not in known])
        self._spare = len(self.allocator.free_pages())

    def check(self, table: CachingTable) -> None:
        host_pages = [*self.on_host.values(), *self.allocator.free_pages()]
        if sorted(host_pages) != list(range(self.allocator.num_pages)):
            raise IntegrityError("A host page has leaked, or holds two prefixes.")
        if self.keys.keys() != {page for node in table.tree.nodes() for page in node.pages}:
            raise IntegrityError("The pages that have a key are not those of the tree.")

    def _hits(self, tokens: Sequence[int], cached: int) -> list[bytes]:
        return list(takewhile(self.on_host.__contains__, self.chain(tokens)[cached:]))

    def _host_page(self, in_use: set[int]) -> int | None:
        """Take a free host page, or else the least recently used that no load has yet to read."""
        if self._spare:
            self._spare -= 1
            return self.allocator.allocate(1)[0]
        key = next((key for key, page in self.on_host.items() if page not in in_use), None)
        return None if key is None else self.on_host.pop(key)


class TieredTable(CachingTable):
    """A `CachingTable` whose connector is the host tier. It decides, and moves no bytes."""

    connector: HostConnector

    def __init__(
        self, num_pages: int, page_size: int, host_allocator: PageAllocator, **parts: Any
    ) -> None:
        connector = HostConnector(page_size, host_allocator)
        super().__init__(num_pages, page_size, connector=connector, **parts)
        self.host_allocator, self.on_host = host_allocator, connector.on_host

    @property
    def moves(self) -> Moves:
        """The copies that are due."""
        return self.connector.moves

    @moves.setter
    def moves(self, moves: Moves) -> None:
        self.connector.moves = moves

    def take_moves(self) -> Moves:
        """Hand the copies that are due to whoever will make them."""
        moves, self.moves = self.moves, Moves({}, {})
        return moves

    def locate(self, tokens: Sequence[int]) -> list[tuple[int | None, int | None]]:
        """Return the (device page, host page) of each full page of these tokens, or None."""
        on_device = {key: page for page, key in self.connector.keys.items()}
        return [(on_device.get(key), self.on_host.get(key)) for key in self.connector.chain(tokens)]
