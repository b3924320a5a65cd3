"""Running a list of prompts to the end, and what came of it."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tqdm import tqdm

from ..cache import PoolFullError
from .request import Request, Sample
from .server import Server


@dataclass(frozen=True, repr=False)
class Results:
    """`texts` and `requests` are in the order of the prompts, with a prompt's samples together."""

    texts: list[str]
    requests: list[Request]
    seconds: float

    @property
    def first_token_s(self) -> list[float]:
        """Each request's time to first token."""
        return [request.first_token_s or 0.0 for request in self.requests]

    @property
    def gaps_s(self) -> list[float]:
        """Every inter-token latency. Tokens that are accepted together have gaps of 0."""
        return [gap for request in self.requests for gap in request.gaps_s]

    def __repr__(self) -> str:
        def spread(name: str, seconds: list[float]) -> list[str]:
            if not seconds:
                return []
            middle, worst = 1000 * statistics.median(seconds), 1000 * max(seconds)
            return [f"{name}: median {middle:,.0f} ms, worst {worst:,.0f} ms."]

        def total(count: Callable[[Request], int]) -> str:
            return f"{sum(map(count, self.requests)):,}"

        return "\n".join(
            [
                f"Requests: {len(self.requests):,}. New tokens: {total(lambda r: len(r.tokens))}, "
                f"in {self.seconds:.2f} s.",
                *spread("Time to first token", self.first_token_s),
                *spread("Inter-token latency", self.gaps_s),
                f"Prompt tokens reused: {total(lambda r: r.reused)} of "
                f"{total(lambda r: r.prompt_len)}. Preemptions: {total(lambda r: r.preemptions)}.",
            ]
        )


def run_batch(
    server: Server,
    prompts: Sequence[list[int]],
    max_new_tokens: int,
    samplers: Sequence[Sequence[Sample]],
    decode: Callable[[list[int]], str],
    progress: bool,
) -> Results:
    """Every prompt is checked before any runs, and no page stays in use afterwards."""
    start, firsts = time.perf_counter(), []
    try:
        for index, (prompt, (sampler, *forks)) in enumerate(zip(prompts, samplers, strict=True)):
            try:
                firsts.append(server.add(prompt, max_new_tokens, sampler, forks=forks))
            except (ValueError, PoolFullError) as error:
                raise type(error)(f"Prompt {index}: {error}") from None
        with tqdm(total=sum(map(len, samplers)), unit="request", disable=not progress) as bar:
            while server.busy:
                bar.update(sum(request.state == "finished" for request in server.step()))
    finally:
        server.close()
    requests = [request for first in firsts for request in (first, *first.forks)]
    texts = [decode(request.tokens) for request in requests]
    return Results(texts, requests, time.perf_counter() - start)
