"""Running a list of prompts to the end, and what came of it."""

import statistics
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tqdm import tqdm

from .core import EngineCore
from .request import FinishReason, Request
from .text import Detokenizer


@dataclass(frozen=True, repr=False)
class Results:
    """`texts` and `requests` are in the order of the prompts, with a prompt's samples together."""

    texts: list[str]
    requests: list[Request]
    seconds: float

    @property
    def finish_reasons(self) -> list[FinishReason | None]:
        """Why each ended: "stop", "length", or "error", whose cause is that request's `error`."""
        return [request.finish_reason for request in self.requests]

    @property
    def logprobs(self) -> list[list[float]]:
        """If they were asked for, the log-probability of each request's tokens."""
        return [request.logprobs for request in self.requests]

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
    core: EngineCore, firsts: list[Request], stops: Sequence[Sequence[str]],
    reader: Callable[[Sequence[str]], Detokenizer], token_budget: int, progress: bool,
) -> Results:  # fmt: skip
    """Run requests that have not been submitted, and their forks. None outlives this call."""
    start = time.perf_counter()
    stop_of = {
        r: stop for f, stop in zip(firsts, stops, strict=True) for r in (f, *f.pending_forks)
    }
    watched = {request: _Watch(request, reader(stop)) for request, stop in stop_of.items() if stop}
    unfinished = OrderedDict.fromkeys(stop_of)
    try:
        for request in firsts:
            core.submit(request)
        with tqdm(total=len(stop_of), unit="request", disable=not progress) as bar:
            while unfinished:
                # Another thread's step may have ended one, so the oldest is always looked at.
                oldest = next(iter(unfinished))
                for request in (
                    [oldest] if oldest.done else core.advance(core.overlap, token_budget)
                ):
                    if request in watched and watched[request].has_stopped():
                        core.cancel(request, "stop")
                    if request.done and request in unfinished:
                        del unfinished[request]
                        bar.update()
    finally:
        for request in stop_of:
            core.cancel(request)
    plain = reader(())
    texts = [watched[r].finish() if r in watched else plain.whole(r.tokens) for r in stop_of]
    for index, request in enumerate(stop_of):
        if request.error is not None:
            warnings.warn(f"Text {index} is cut short: {request.error}", stacklevel=3)
    return Results(texts, list(stop_of), time.perf_counter() - start)


class _Watch:
    """Reads a request's tokens as they come, and looks for its stop strings."""

    def __init__(self, request: Request, reader: Detokenizer) -> None:
        self.request, self.reader = request, reader
        self.pieces: list[str] = []

    def has_stopped(self) -> bool:
        ids, first = self.request.ids, self.request.prompt_len
        while not self.reader.stopped and first + len(self.pieces) < len(ids):
            self.pieces.append(self.reader.add(ids[first + len(self.pieces)]))
        return self.reader.stopped

    def finish(self) -> str:
        """Return the text, and drop any tokens that a step gave beyond the stop."""
        self.has_stopped()
        text, r, kept = "".join(self.pieces) + self.reader.finish(), self.request, len(self.pieces)
        if self.reader.stopped:
            del (
                r.ids[r.prompt_len + kept :],
                r.times[kept:],
                r.logprobs[kept:],
                r.top_logprobs[kept:],
            )
            r.state, r.finish_reason, r.error = "finished", "stop", None
        return text
