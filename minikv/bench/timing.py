"""Fair timing of one call."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch

REPEATS, SETTLE_SECONDS = 40, 0.1
FLUSH_BYTES = 256 * 2**20  # several times any card's L2 cache


class Timing(NamedTuple):
    us: float  # on a GPU: replaying a CUDA graph, with L2 flushed; on a CPU: the same as eager_us
    eager_us: float  # calling from Python, so with the cost of launching


def time_fairly(
    call: Callable[[], object],
    flush: Callable[[], object],
    synchronize: Callable[[], object],
    now: Callable[[], float],
    repeats: int,
) -> float:
    """Return the median of `repeats` times, each from a call until the device has done its work.

    call() and flush() only queue work, and synchronize() waits for all of it. now() is the clock.
    The first call ever compiles, and must not count. Each timed call must find the L2 cache
    flushed, and the flush must not count either. repeats is odd.
    """
    call()
    times = []
    for _ in range(repeats):
        flush()
        synchronize()
        start = now()
        call()
        synchronize()
        times.append(now() - start)
    return sorted(times)[repeats // 2]


def time_call(
    call: Callable[[], object], device: torch.device, brief: bool = False, graph: bool = True
) -> Timing:
    """Return the median times of `call`, in microseconds. A long call needs only `brief` timing."""
    repeats = (REPEATS // 4 if brief or device.type != "cuda" else REPEATS) + 1
    if device.type != "cuda":
        eager = 1e6 * time_fairly(call, lambda: None, lambda: None, time.perf_counter, repeats)
        return Timing(eager, eager)

    # Writing would flush too, but the timed call would then pay for storing what it pushes out.
    flush = torch.zeros(FLUSH_BYTES // 4, dtype=torch.int32, device=device).max
    eager = 1e6 * time_fairly(call, flush, torch.cuda.synchronize, time.perf_counter, repeats)
    if not graph:
        return Timing(eager, eager)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        call()
    # A capture frees torch's spare memory, and kernels can run slower for a moment after that.
    settled = time.perf_counter() + SETTLE_SECONDS
    while time.perf_counter() < settled:
        flush().item()
    spans = []
    for _ in range(repeats):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        flush()  # this also keeps the GPU busy while the host queues the replay
        start.record()
        captured.replay()
        end.record()
        spans.append((start, end))
    torch.cuda.synchronize()
    return Timing(statistics.median(1000 * start.elapsed_time(end) for start, end in spans), eager)
