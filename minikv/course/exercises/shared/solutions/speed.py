"""What a step must cost, and how to hide one job behind another."""

from collections.abc import Callable

import torch
from torch import Tensor

from .....cache import CachingTable
from .....kernels.runtime import tl, triton
from .....kernels.views import Paged, Requests
from .....offload import HostBlock, StagingBuffer
from .....streams import Stream
from ....demos.overlap import SimulatedEngine


def decode_speed_limit(
    weight_bytes: int, bytes_per_token: int, seq_lens: list[int], bandwidth: float
) -> float:
    """Return the most tokens a second that memory allows, summed over a batch of requests.

    seq_lens has an entry for each request, and all are decoding. bandwidth is in bytes a second.
    weight_bytes 600, bytes_per_token 10, seq_lens [10, 30], bandwidth 5000 -> 10.0.
    """
    step_bytes = weight_bytes + bytes_per_token * sum(seq_lens)
    return len(seq_lens) * bandwidth / step_bytes


def choose_splits(seq_lens: list[int], wanted: int, shortest: int, most: int) -> list[int]:
    """Return how many splits each request gets, so that all splits are about equally long.

    The ideal length is the least whole number, from `shortest` up, at which `wanted` splits could
    hold all the tokens. A request gets as many splits as the ideal length goes into its own, to
    the nearest whole number (a half goes up), but at least 1 and at most `most`.
    Lengths [900, 40, 150, 110], wanted 12, shortest 16, most 64 -> [9, 1, 2, 1].
    """
    ideal = max((sum(seq_lens) + wanted - 1) // wanted, shortest)
    return [min(max((seq_len + ideal // 2) // ideal, 1), most) for seq_len in seq_lens]


def load_and_attend(
    blocks: list[HostBlock],
    buffers: list[StagingBuffer],
    compute: Stream,
    attend: Callable[[StagingBuffer], None],
) -> None:
    """Load blocks[i] into buffers[i], and attend to each buffer, in order, as soon as it is full.

    The buffers are fresh. buffer.copy_from(block) queues a load on buffer.stream, and
    attend(buffer) queues a kernel on compute. Neither waits for anything. Do not stop the host.
    """
    for buffer, block in zip(buffers, blocks, strict=True):
        buffer.copy_from(block)
        compute.wait(buffer.stream.record())
        attend(buffer)


def pass_time(blocks: int, buffers: int, copy_us: float, attend_us: float) -> float:
    """Return how long stream_blocks takes, from its first load's start to its last kernel's end.

    There is at least one block, and all loads share one link.
    6 blocks, 2 buffers, 40 µs a copy, 30 µs an attention -> 270.
    """
    if buffers == 1:
        return blocks * (copy_us + attend_us)
    return copy_us + attend_us + (blocks - 1) * max(copy_us, attend_us)


def run_ahead(engine: SimulatedEngine) -> None:
    """Run all of an engine's steps, and finish as early as can be.

    engine.schedule() returns the next step, a number from 0, or None if there is no other.
    Each step must then go through engine.launch(step) and engine.update(step), which waits for it.
    When a step is scheduled, only the step just before it may still lack its update.
    """
    running = None
    while (step := engine.schedule()) is not None:
        engine.launch(step)
        if running is not None:
            engine.update(running)
        running = step
    if running is not None:
        engine.update(running)


def arrival_times(compute_us: list[float], send_us: list[float]) -> list[float]:
    """Return the earliest time at which each layer's pages can have arrived, counted from 0.

    The prefiller computes the layers in order, and never waits. Layer i takes compute_us[i], and
    its pages can leave when it ends. They take send_us[i] on a link that carries one layer at a
    time, in order.
    Compute [10, 10, 10], send [15, 2, 4] -> [25, 27, 34].
    """
    arrivals, computed, sent = [], 0.0, 0.0
    for compute, send in zip(compute_us, send_us, strict=True):
        computed += compute
        sent = max(sent, computed) + send
        arrivals.append(sent)
    return arrivals
