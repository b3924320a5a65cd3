"""The latency suite: requests that arrive at random, at a rising rate."""

import random
import time
from collections import deque
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy
import torch

from ..engine import Engine, Request
from ..engine.scheduler import MAX_RUNNING
from ..kernels.views import ceil_div
from .generation import PAGE_SIZE
from .replies import Job, check_replies
from .results import Row, described, timed_row
from .serving import Load, make_job, small_qwen
from .timing import Timing

RATES = (10, 40, 80, 120, 160, 200)  # requests a second
SECONDS, TOKEN_BUDGET = 3, 2048
SHORT = Load("short prompts", 300, (2, 64), (2, 32))


def latency_rows(device: torch.device) -> Iterator[Row]:
    """The times are the median inter-token latency, with the overlap and without."""
    shrink = 1 if device.type == "cuda" else 32
    with small_qwen(device) as (referee, _, model):
        engine = Engine(model, ceil_div(MAX_RUNNING * 1300 // shrink, PAGE_SIZE))

        def job_at(rate: int, seed: int) -> Job:
            load = Load(f"{rate} requests a second", rate * SECONDS, (100, 1024), (32, 256))
            return make_job(load, model.config.vocab_size, seed, shrink)

        for rate in (RATES[0], RATES[-1]):  # these compile the kernels and capture the graphs
            serve(engine, job_at(rate, -rate - 1), rate * shrink, overlap=True)
        if device.type == "cuda":  # so does this, for the short chunk that a budget may leave
            serve(engine, make_job(SHORT, model.config.vocab_size, 0, 1), RATES[-1], overlap=True)
        for rate in RATES:
            figures: list[dict[str, Any]] = []
            for overlap in (True, False):
                job = job_at(rate, 1000 * overlap + rate + 1000)
                served, waits, seconds = serve(engine, job, rate * shrink, overlap)
                check_replies("minikv", [request.tokens for request in served], job, referee)
                gaps = [gap for request in served for gap in request.gaps_s]
                figures.append(
                    {
                        "ttft_us": _spread(waits),
                        "itl_us": _spread(gaps),
                        "seconds": round(seconds, 3),
                    }
                )
            ours, theirs = (Timing(*[each["itl_us"][0]] * 2) for each in figures)
            yield timed_row("latency", job.name, "no overlap", ours, theirs) | {
                **described(device, model.dtype, PAGE_SIZE),
                "rate": rate,
                "tokens": sum(job.lengths),
                "ours": figures[0],
                "theirs": figures[1],
            }


def serve(
    engine: Engine, job: Job, rate: float, overlap: bool
) -> tuple[list[Request], list[float], float]:
    """Return the requests, each one's wait from its arrival to its first token, and the time."""
    rng, core, start = random.Random(0), engine.core, time.perf_counter()
    arrivals = [start + at for at in accumulate(rng.expovariate(rate) for _ in job.prompts)]
    due, served = deque(zip(arrivals, job.prompts, job.lengths, strict=True)), []
    while due or core.busy:
        while due and due[0][0] <= time.perf_counter():
            served.append(core.submit(engine.make_request(*due.popleft()[1:], None)))
        if core.busy:
            core.advance(overlap, TOKEN_BUDGET)
    waits = [request.times[0] - at for request, at in zip(served, arrivals, strict=True)]
    return served, waits, time.perf_counter() - start


def _spread(seconds: list[float]) -> list[float]:
    """Return the median and the 99th percentile, in microseconds."""
    return [round(1e6 * float(at), 1) for at in numpy.percentile(seconds, [50, 99])]
