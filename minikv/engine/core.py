"""The loop. Every way into the engine is a caller of this one."""

from collections.abc import Callable, Generator
from functools import partial
from typing import TypeVar

from .request import FinishReason, Request
from .runner import Launch, Runner
from .scheduler import Scheduler
from .transactions import Transactions

T = TypeVar("T")


class EngineCore:
    """Schedule, execute, update. Any thread may call it, and any call may be interrupted."""

    def __init__(self, scheduler: Scheduler, runner: Runner, transactions: Transactions) -> None:
        self.scheduler, self.runner, self._transactions = scheduler, runner, transactions
        # Whether callers that own the loop plan a step while the last one runs.
        self.overlap = runner.model.device.type == "cuda" and runner.speculator is None
        self._launched: Launch | None = None  # a step whose tokens have not been taken in yet
        self._doomed: list[tuple[Request, FinishReason]] = []  # to end when the change is over

    @property
    def busy(self) -> bool:
        """Is any request unfinished?"""
        return self.scheduler.busy

    def submit(self, request: Request) -> Request:
        """Queue a request that `scheduler.make` has returned."""
        return self._change(partial(self.scheduler.enqueue, request))

    def advance(self, overlap: bool = False, token_budget: int | None = None) -> list[Request]:
        """Turn the loop once, and return the requests that gained tokens or failed.

        With `overlap`, those are of the step before: this one is left running.
        """
        with self._transactions.lock:
            if self._transactions.open:
                raise RuntimeError("A step cannot be taken from inside another.")
            self.scheduler.token_budget = token_budget or self.scheduler.token_budget
            return self._change(partial(self._advance, overlap and not self.runner.speculator))

    def _advance(self, overlap: bool) -> list[Request]:
        scheduler, last, launch = self.scheduler, self._launched, None
        if last is None or overlap:
            step = scheduler.schedule(ahead=last is not None)
            launch = self.runner.launch(step, scheduler.sampler_of, last) if step.chunks else None
        self._launched = launch if launch and overlap and not launch.step.needs_host else None
        served = []
        for each in (last, launch):
            if each is not None and each is not self._launched:
                result = each.result()
                served += self._end_doomed()  # a sampler may have cancelled a request
                served += scheduler.update(each.step, result)
        return served

    def cancel(self, request: Request, reason: FinishReason = "cancelled") -> None:
        """End a request, and free its pages. It keeps the tokens that it has."""
        with self._transactions.lock:
            if not request.done:
                self._doomed.append((request, reason))
                # Python may finalise an abandoned stream at any moment, even inside a step.
                if not self._transactions.open:
                    self._change(lambda: None)

    def follow(
        self, request: Request, token_budget: int | None = None
    ) -> Generator[int, None, None]:
        """Submit a request and yield its tokens, from anyone's steps. Closing cancels it."""
        try:
            known = len(self.submit(request).ids)
            while not request.done or known < len(request.ids):
                with self._transactions.lock:
                    if not request.done and known == len(request.ids):
                        self._take_step(self.overlap and request.unattended, token_budget)
                    new = request.ids[known:]
                known += len(new)
                yield from new
        finally:
            self.cancel(request)
        if request.error is not None:
            raise request.error

    def _take_step(self, overlap: bool, token_budget: int | None) -> None:
        self.advance(overlap, token_budget)

    def _change(self, change: Callable[[], T]) -> T:
        def whole() -> T:
            self._end_doomed()
            result = change()
            self._end_doomed()
            self._launched = self._launched if self.busy else None
            return result

        with self._transactions.lock:
            if self._transactions.open:  # a sampler may add a request
                return change()
            repair = partial(self._repair, self.scheduler.table.next_request)
            return self._transactions.run(whole, repair)

    def _end_doomed(self) -> list[Request]:
        ended = []
        while self._doomed:
            request, reason = self._doomed[0]
            self.scheduler.end(request, reason)
            ended.append(self._doomed.pop(0)[0])
        return ended

    def _repair(self, first_new_row: int) -> None:
        self._launched = None
        self.runner.attention.repair()
        self.scheduler.repair(first_new_row)
