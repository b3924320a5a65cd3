"""The loop with a scheduler of the caller's own, for requests that come and go."""

from collections.abc import Generator, Iterable, Sequence
from typing import Any

from ..cache import PoolFullError
from .core import EngineCore
from .engine import Engine
from .request import Request, Sample


class Server(EngineCore):
    """Add requests at any time, and call `step` while it is `busy`.

    The options are those of `Scheduler`. The prefix cache is the engine's, and outlives a server.
    """

    def __init__(self, engine: Engine, **options: Any) -> None:
        super().__init__(engine.make_scheduler(**options), engine.runner, engine.transactions)
        self.engine = engine

    def add(
        self,
        prompt: Sequence[int],
        max_new_tokens: int,
        sampler: Sample | None = None,
        *,
        forks: Iterable[Sample] = (),
    ) -> Request:
        """Queue a request, or refuse one that could never finish. It is greedy by default.

        Each sampler in `forks` gives a further sample of the prompt, which is prefilled only once.
        Those requests appear in the first one's `forks`, with its first token.
        """
        self.engine.check_request(prompt, max_new_tokens)
        self.scheduler.check_fit(len(prompt), max_new_tokens)
        forks = list(forks)

        def add() -> Request:
            request = self.scheduler.add(prompt, max_new_tokens, sampler)
            self.scheduler.plan_forks(request, forks)
            return request

        return self._change(add)

    def close(self) -> None:
        """Cancel every request."""
        for request in list(self.scheduler.requests.values()):
            self.cancel(request)

    def step(self) -> list[Request]:
        """Run one step, and return the requests that gained tokens or that failed."""
        return self._reported(self.advance())

    def run(self) -> None:
        """Take steps until no request is left. On a GPU, each is planned while the last runs."""
        plain = getattr(self.step, "__func__", None) is Server.step  # a subclass sees every step
        while self.busy:
            self._reported(self.advance(overlap=True)) if self.overlap and plain else self.step()

    def stream(
        self, prompt: Sequence[int], max_new_tokens: int, sampler: Sample | None = None
    ) -> Generator[int, None, None]:
        """Return an iterator over one request's new tokens. Closing it cancels the request."""
        self.engine.check_request(prompt, max_new_tokens)
        self.scheduler.check_fit(len(prompt), max_new_tokens)

        def tokens() -> Generator[int, None, None]:
            yield from self.follow(self.add(prompt, max_new_tokens, sampler))

        return tokens()

    def _reported(self, served: list[Request]) -> list[Request]:
        """With nobody else left to harm, a full pool is raised as well."""
        if served and not self.busy and isinstance(served[-1].error, PoolFullError):
            raise served[-1].error
        return served

    def _take_step(self, overlap: bool, token_budget: int | None) -> None:
        self.step()
