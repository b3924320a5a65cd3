"""The loop. Every way into the engine is a caller of this one."""

from collections.abc import Callable, Generator
from functools import partial
from typing import TypeVar

from .request import FinishReason, Request
from .runner import Launch, Runner
from .scheduler import Scheduler
from .step import Step, StepResult
from .transactions import Transactions

T = TypeVar("T")


class EngineCore:
    """Schedule, execute, update. Any thread may call it, and any call may be interrupted."""

    def __init__(self, scheduler: Scheduler, runner: Runner, transactions: Transactions) -> None:
        self.scheduler, self.runner, self._transactions = scheduler, runner, transactions
        # Whether callers that own the loop plan a step while the last one runs.
        self.overlap = runner.model.device.type == "cuda" and runner.speculator is None
        self._launched: Launch | None = None  # a step whose tokens have not been taken in yet
        self._cancelled: list[tuple[Request, FinishReason]] = []  # to end when the change is over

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
            if self in self._transactions.inside:
                raise RuntimeError("A step cannot be taken from inside another.")
            self.scheduler.token_budget = token_budget or self.scheduler.token_budget
            ahead = overlap and self.runner.speculator is None
            return self._change(
                partial(self._turn_ahead, ahead) if ahead or self._launched else self._turn
            )

    def _turn(self) -> list[Request]:
        step = self.scheduler.schedule()
        if not step.chunks:
            return self.scheduler.failed
        result = self.runner.execute(step, self.scheduler.sampler_of)
        return self._update(step, result)

    def _turn_ahead(self, launching: bool) -> list[Request]:
        """The same, but a step is launched before the one before it is waited for."""
        last, self._launched, served = self._launched, None, []
        if launching:
            step = self.scheduler.schedule(ahead=last is not None)
            served += self.scheduler.failed
            if step.chunks:
                self._launched = self.runner.launch(step, self.scheduler.sampler_of, last)
        if last is not None:
            served += self._update(last.step, last.result())
        if self._launched is not None and self._launched.step.needs_host:
            served += self._turn_ahead(launching=False)
        return served

    def _update(self, step: Step, result: StepResult) -> list[Request]:
        cancelled = self._end_cancelled()  # by a sampler
        return cancelled + self.scheduler.update(step, result)

    def cancel(self, request: Request, reason: FinishReason = "cancelled") -> None:
        """End a request, and free its pages. It keeps the tokens that it has."""
        with self._transactions.lock:
            if not request.done:
                self._cancelled.append((request, reason))
                if self not in self._transactions.inside:  # else a sampler asks, inside a step
                    self._change(lambda: None)

    def follow(
        self, request: Request, token_budget: int | None = None
    ) -> Generator[int, None, None]:
        """Yield a new request's tokens, from anyone's steps. Closing cancels it."""
        try:
            known = len((request if request.number >= 0 else self.submit(request)).ids)
            while not request.done or known < len(request.ids):
                with self._transactions.lock:
                    if not request.done and known == len(request.ids):
                        self._take_step(self.overlap and request.run_ahead, token_budget)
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
            self._end_cancelled()
            result = change()
            self._end_cancelled()
            self._launched = self._launched if self.busy else None
            return result

        with self._transactions.lock:
            if self in self._transactions.inside:  # a sampler may add a request
                return change()
            repair = partial(self._repair, self.scheduler.table.next_request)
            return self._transactions.run(self, whole, repair)

    def _end_cancelled(self) -> list[Request]:
        ended = []
        while self._cancelled:
            request, reason = self._cancelled[0]
            if reason == "cancelled":
                self.scheduler.cancel(request)
            else:
                self.scheduler.end(request, reason)
            ended.append(self._cancelled.pop(0)[0])
        return ended

    def _repair(self, first_new_row: int) -> None:
        self._launched = None
        self.runner.attention.repair()
        self.scheduler.repair(first_new_row)
