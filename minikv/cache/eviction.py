"""Eviction by any policy that can rank the prefix tree's leaves."""

import heapq
import itertools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from .prefix import Node, evict_pages

# rank(leaf) -> anything that can be sorted. The lowest goes first, and None never does.
Rank = Callable[[Node], Any]


def evict_ranked(rank: Rank, idle: "OrderedDict[Node, None]", count: int) -> list[int]:
    """As `evict_pages`, in the order of `rank`. A node is ranked once its children have gone."""
    heap: list[tuple[Any, int, Node]] = []
    pages: list[int] = []
    order = itertools.count()

    def offer(node: Node) -> None:
        if node in idle and not node.children and (score := rank(node)) is not None:
            heapq.heappush(heap, (score, next(order), node))

    for node in idle:
        offer(node)
    while heap and len(pages) < count:
        node = heapq.heappop(heap)[2]
        pages += evict_pages(OrderedDict.fromkeys([node]), count - len(pages))
        if not node.pages:
            del idle[node]
            offer(node.parent)
    return pages
