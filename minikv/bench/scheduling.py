"""The cost of the scheduler and the prefix tree alone, which should not grow with the queue."""

import random
import statistics
import time
from collections.abc import Iterator

import torch

from ..cache import CachingTable
from ..engine import Scheduler
from .results import Row, WrongResultError, timed_row
from .timing import Timing

FEW, MANY = 1000, 10_000
NEW_TOKENS = 8


def scheduler_rows(device: torch.device) -> Iterator[Row]:
    """The pool grows with the requests, so that the tree does too, and is evicted from in both."""
    pairs = [(serve(FEW), serve(MANY)) for _ in range(3)]
    few, many = map(statistics.median, zip(*pairs, strict=True))
    case, peer = f"each of {MANY} requests", f"each of {FEW}"
    yield timed_row("scheduler", case, peer, Timing(many, many), Timing(few, few)) | {
        "page_size": 16
    }


def serve(count: int) -> float:
    """Return the host's microseconds for each request, when `count` arrive at once."""
    draw = random.Random(0)
    openings = [draw.choices(range(1000), k=draw.randrange(64, 256)) for _ in range(20)]
    prompts = [draw.choice(openings) + draw.choices(range(1000), k=64) for _ in range(count)]
    table = CachingTable(2 * count, 16)
    start = time.perf_counter()
    scheduler = Scheduler(table)
    requests = [scheduler.add(prompt, NEW_TOKENS) for prompt in prompts]
    while scheduler.busy:
        plan = scheduler.plan()
        table.extend({request.row: tokens for request, tokens in plan.items()})
        for request in plan:
            if not scheduler.pending(request):
                scheduler.emit(request, [0])
    seconds = time.perf_counter() - start
    table.check()
    if any(len(request.tokens) != NEW_TOKENS for request in requests):
        raise WrongResultError(f"The scheduler did not finish all of {count} requests.")
    return 1e6 * seconds / count
