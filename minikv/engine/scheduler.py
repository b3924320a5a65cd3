"""Continuous batching: which requests feed how many tokens in the next step. It runs no model."""

import time
from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice

from ..cache import CachingTable, PoolFullError
from ..kernels.batch import check_positive
from ..kernels.views import ceil_div
from ..parts import Parts
from .request import Request, Sample, Tick
from .sampling import Sampler

TOKEN_BUDGET = 512
MAX_RUNNING = 256


class Scheduler:
    """A step is: `plan`; extend the table and run the model; `emit` where nothing is `pending`.

    With `record`, `ticks` gains an entry at every plan.
    """

    def __init__(
        self,
        table: CachingTable,
        *,
        token_budget: int = TOKEN_BUDGET,
        max_running: int = MAX_RUNNING,
        prefix_cache: bool = True,
        stop_tokens: Container[int] = (),
        parts: Parts | None = None,
        clock: Callable[[], float] = time.perf_counter,
        record: bool = False,
    ) -> None:
        check_positive(token_budget=token_budget, max_running=max_running)
        self.table, self.token_budget, self.max_running = table, token_budget, max_running
        self.prefix_cache, self.stop_tokens = prefix_cache, stop_tokens
        self.parts, self.clock = parts or Parts(), clock
        self.waiting: deque[Request] = deque()
        self.running: list[Request] = []
        self.ticks: list[Tick] = []
        self._record, self._numbers, self._greedy = record, count(), Sampler()
        self._prefilling: set[Request] = set()

    @property
    def busy(self) -> bool:
        return bool(self.running or self.waiting)

    def add(
        self, prompt: Sequence[int], max_new_tokens: int, sampler: Sample | None = None
    ) -> Request:
        """Queue a request. One that could not finish even with the pool to itself is refused."""
        self.check_fit(len(prompt), max_new_tokens)
        ids, number = [int(token) for token in prompt], next(self._numbers)
        request = Request(
            number, ids, len(ids), max_new_tokens, sampler or self._greedy, self.clock()
        )
        self.waiting.append(request)
        return request

    def check_fit(self, prompt_len: int, max_new_tokens: int) -> None:
        check_positive(max_new_tokens=max_new_tokens)
        if not prompt_len:
            raise ValueError("The prompt is empty: a request needs at least one token.")
        needed = ceil_div(prompt_len + max_new_tokens - 1, self.table.page_size)
        if needed > self.table.num_pages:
            raise PoolFullError(
                f"{prompt_len} prompt tokens and {max_new_tokens} new ones need {needed} pages, "
                f"but the whole pool has {self.table.num_pages}."
            )

    def fork(self, parent: Request, sampler: Sample | None = None) -> Request:
        """Return a request that goes on from where `parent` is, sharing all its pages."""
        if parent.state not in ("waiting", "running"):
            raise ValueError(f"Request {parent.number} is {parent.state}, so it cannot be forked.")
        row, reused, running = -1, parent.reused, parent.state == "running"
        if running:
            self._publish(parent)
            row = self.table.fork(parent.row)
            reused = min(self.table.seq_lens[row], parent.prompt_len)
        child = replace(
            parent, number=next(self._numbers), ids=parent.ids.copy(), times=parent.times.copy(),
            sampler=sampler or self._greedy, row=row, reused=reused, preemptions=0, forks=[],
        )  # fmt: skip
        parent.forks.append(child)
        (self.running if running else self.waiting).append(child)
        if parent in self._prefilling:
            self._prefilling.add(child)
        return child

    def cancel(self, request: Request) -> None:
        """End a request now, and free its pages. It keeps the tokens that it has."""
        if request.state == "running":
            self.running.remove(request)
            self._free(request)
        elif request.state == "waiting":
            self.waiting.remove(request)
        if request.state != "finished":
            request.state = "cancelled"

    def pending(self, request: Request) -> int:
        """Return how many of a running request's tokens are not in the cache yet."""
        return len(request.ids) - self.table.seq_lens[request.row]

    def claimed(self) -> int:
        """Return the new pages that the running requests need, up to their next tokens."""
        table, rows = self.table, [request.row for request in self.running]
        seq_lens, pending = [table.seq_lens[row] for row in rows], map(self.pending, self.running)
        growth = self.parts.pages_needed(seq_lens, list(pending), table.page_size)
        return growth + table.copies_needed(rows)

    def plan(self) -> dict[Request, int]:
        """Preempt or admit, and return how many tokens each request is to feed."""
        before = self.running.copy()
        self.parts.make_room(
            self.running,
            self.waiting,
            lambda: self.claimed() <= self.table.available,
            self._preempt,
        )
        if len(self.running) == len(before) or not self.running:  # a preemption bars admission
            self._admit()
        if self.waiting and not self.running:
            raise PoolFullError("Requests outside this scheduler hold the pages that it needs.")
        counts = self.parts.share_budget(list(map(self.pending, self.running)), self.token_budget)
        plan = {request: n for request, n in zip(self.running, counts, strict=True) if n}
        if self._record:
            self.ticks.append(self._tick(plan, [r for r in before if r.state == "waiting"]))
        return plan

    def emit(self, request: Request, tokens: Sequence[int]) -> None:
        """Give a request its next tokens. The cache must hold all before the last of them."""
        now = self.clock()
        for token in tokens:
            request.ids.append(token)
            request.times.append(now)
            if token in self.stop_tokens or len(request.times) == request.max_new_tokens:
                self.table.truncate(request.row, len(request.ids) - 1)
                self.running.remove(request)
                self._free(request)
                request.state = "finished"
                return
        if request in self._prefilling:
            self._prefilling.remove(request)
            self._publish(request)

    def _admit(self) -> None:
        budget = self.token_budget - sum(map(self.pending, self.running))
        free_pages = self.table.available - self.claimed()
        for _ in range(self.parts.count_admitted(self._candidates(), budget, free_pages)):
            request = self.waiting.popleft()
            request.row, request.state = self.table.start(self._reusable(request)), "running"
            if not request.times and not request.preemptions:
                request.reused = self.table.seq_lens[request.row]
            self.running.append(request)
            self._prefilling.add(request)

    def _candidates(self) -> Iterator[tuple[int, int]]:
        """A cached page costs nothing if it is in use. An idle one can no longer be evicted."""
        page_size = self.table.page_size
        for request in islice(self.waiting, max(self.max_running - len(self.running), 0)):
            tokens, length = self._reusable(request), len(request.ids)
            cached, idle = self.table.tree.peek(tokens)
            known = cached + self.table.restorable(tokens, cached)  # these still need pages
            yield length - known * page_size, ceil_div(length, page_size) - cached + idle

    def _reusable(self, request: Request) -> list[int]:
        """The last token is always fed: its logits are needed, and the cache has none."""
        return request.ids[:-1] if self.prefix_cache else []

    def _publish(self, request: Request) -> None:
        if self.prefix_cache:
            self.table.publish(request.row, request.ids)

    def _free(self, request: Request) -> None:
        self._publish(request)
        self.table.release(request.row)
        self._prefilling.discard(request)
        request.row = -1

    def _preempt(self, request: Request) -> None:
        self._free(request)
        request.state = "waiting"
        request.preemptions += 1

    def _tick(self, plan: dict[Request, int], preempted: list[Request]) -> Tick:
        table, pages = self.table, {}
        seen: set[int] = set()
        for request in self.running:
            own, seq_len = set(table.pages[request.row]) - seen, table.seq_lens[request.row]
            seen |= own
            grown = ceil_div(seq_len + plan.get(request, 0), table.page_size)
            pages[request.number] = len(own) + grown - len(table.pages[request.row])
        return Tick(
            prefill={r.number: n for r, n in plan.items() if r in self._prefilling},
            decode=tuple(r.number for r in plan if r not in self._prefilling),
            waiting=tuple(request.number for request in self.waiting),
            preempted=tuple(request.number for request in preempted),
            pages=pages,
            idle_pages=max(min(table.tree.idle_pages, table.num_pages - sum(pages.values())), 0),
            num_pages=table.num_pages,
        )
