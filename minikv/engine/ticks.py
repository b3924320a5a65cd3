"""A scheduler's record of its steps, for drawing."""

from typing import NamedTuple

from ..cache import CachingTable
from ..kernels.views import ceil_div
from .request import Request


class Tick(NamedTuple):
    """One step of a scheduler, for drawing. Requests are known by their numbers."""

    prefill: dict[int, int]  # tokens fed in this step
    decode: tuple[int, ...]
    waiting: tuple[int, ...]
    preempted: tuple[int, ...]  # in this step; they are among the waiting
    pages: dict[int, int]  # of every running request after the step; a shared page counts once
    idle_pages: int  # held only by the prefix tree
    num_pages: int


def make_tick(
    table: CachingTable, plan: dict[Request, int], running: list[Request], waiting: list[Request],
    preempted: list[Request],
) -> Tick:  # fmt: skip
    pages: dict[int, int] = {}
    seen: set[int] = set()
    for request in running:
        own, seq_len = set(table.pages[request.row]) - seen, table.seq_lens[request.row]
        seen |= own
        grown = ceil_div(seq_len + plan.get(request, 0), table.page_size)
        pages[request.number] = len(own) + grown - len(table.pages[request.row])
    prefill = {r.number: n for r, n in plan.items() if r.prefilling and not r.num_placeholders}
    return Tick(
        prefill=prefill,
        decode=tuple(request.number for request in plan if request.number not in prefill),
        waiting=tuple(request.number for request in waiting),
        preempted=tuple(request.number for request in preempted),
        pages=pages,
        idle_pages=max(min(table.tree.idle_pages, table.num_pages - sum(pages.values())), 0),
        num_pages=table.num_pages,
    )
