"""The offload suite: the ring beside its copies and beside the simulator, and a long decode."""

import inspect
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from ..engine import Offload, OffloadedEngine
from ..kernels.runtime import choose_backend
from ..kernels.views import ceil_div
from ..streams import CudaStreams, SimulatedStreams
from .generation import LLAMA, random_pair
from .passes import PassShape, RingPass, measure_costs, time_copies, time_streams
from .results import Row, require_close, timed_row
from .timing import Timing
from .workloads import bench_dtype

DECODE = Offload(block_size=4096, ring_size=3)
CONTEXTS = (16_384, 65_536, 163_840)
RIVAL_CONTEXT = 65_536
WARM_UP, STEPS = 4, 15  # the first steps start a block, compile and capture; they do not count
LOGITS_TOLERANCE = 5e-2  # two bfloat16 models, each of which rounds in every layer


def offload_rows(device: torch.device) -> Iterator[Row]:
    if device.type != "cuda":
        shape = PassShape(layers=2, blocks=6, block_size=512, queries=32)
        row = _pass_row(RingPass(SimulatedStreams(), shape))
        yield row | {"case": f"{shape} (simulated)"}
        return
    yield _pass_row(RingPass(CudaStreams(device), PassShape()))
    yield from _prediction_rows(device)
    yield from _decode_rows(device)


def _row(
    case: object, peer: str, ours: Timing, theirs: Timing, device: torch.device, size: int
) -> Row:
    settings = {"backend": choose_backend(device), "page_size": size}
    dtype = str(bench_dtype(device)).removeprefix("torch.")
    return timed_row("offload", str(case), peer, ours, theirs) | settings | {"dtype": dtype}


def _pass_row(ring_pass: RingPass) -> Row:
    ring_pass.verify()
    shape, streams = ring_pass.shape, ring_pass.streams
    ours, copies = (
        time_streams(streams, ring_pass.pipeline),
        time_copies(ring_pass.ring, shape.blocks),
    )
    row = _row(shape, "copies", ours, copies, streams.device, shape.block_size)
    return row | {"bytes": ring_pass.ring.host.nbytes}


def _prediction_rows(device: torch.device) -> Iterator[Row]:
    costs = measure_costs(CudaStreams(device))
    for block_size in (1024, 4096):
        for ring_size in (2, 3, 6):
            shape = PassShape(block_size=block_size, ring_size=ring_size)
            real = RingPass(CudaStreams(device), shape)
            real.verify()
            simulated = RingPass(SimulatedStreams(costs, device), shape)
            times = [time_streams(each.streams, each.pipeline) for each in (real, simulated)]
            row = _row(shape, "simulator", times[0], times[1], device, block_size)
            yield row | {"peer_eager_us": None, "costs": asdict(costs)}  # only graphs were fitted


def _decode_rows(device: torch.device) -> Iterator[Row]:
    rival, model = random_pair(LLAMA, device)
    for context in CONTEXTS:
        tokens = torch.randint(model.config.vocab_size, (context + 2 * (WARM_UP + STEPS),)).tolist()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        engine = OffloadedEngine(model, ceil_div(len(tokens), DECODE.block_size), DECODE)
        ours, logits = _our_decode(engine, tokens, context)
        peak = {"peak_bytes": torch.cuda.max_memory_allocated(device) - before}
        case, size = f"decode at {context} tokens", DECODE.block_size
        copies = time_copies(engine.ring, context // size, repeats=9)
        moved = {"bytes": context * engine.bytes_per_token}
        del engine
        if context == RIVAL_CONTEXT:
            _, expected = _rival_decode(rival, tokens, context, offloading=False)
            each, theirs = _rival_decode(rival, tokens, context, offloading=True)
            require_close("transformers' offload", theirs, expected, case, LOGITS_TOLERANCE)
            require_close("minikv", logits, expected, case, LOGITS_TOLERANCE)
            yield (
                _row(case, "transformers offloaded cache", ours, Timing(each, each), device, size)
                | moved
            )
        yield _row(case, "copies", ours, copies, device, size) | moved | peak


def _our_decode(engine: OffloadedEngine, tokens: list[int], context: int) -> tuple[Timing, Tensor]:
    request = engine.table.add()

    def feed(chunk: list[int]) -> Tensor:
        return engine.step({request: chunk})[0]

    engine.prefill(request, tokens[:context], DECODE.block_size)
    engine.offload = replace(DECODE, graphs=False)
    eager, logits = _time_steps(feed, tokens[context : context + WARM_UP + STEPS])
    engine.offload = DECODE  # last, and so next to the copies: the link's speed drifts
    replayed, more = _time_steps(feed, tokens[context + WARM_UP + STEPS :])
    return Timing(replayed, eager), torch.cat([logits, more])


@torch.no_grad()
def _rival_decode(
    rival: Any, tokens: list[int], context: int, offloading: bool
) -> tuple[float, Tensor]:
    from transformers import DynamicCache

    class OrderedCache(DynamicCache):
        """transformers has this wait from 5.20 on. Without it, a load can overtake a store."""

        def prefetch(self, *args: Any, **kwargs: Any) -> None:
            self.prefetch_stream.wait_stream(torch.cuda.default_stream(rival.device))
            super().prefetch(*args, **kwargs)

    cache = OrderedCache(config=rival.config, offloading=offloading)
    renamed = "cache" in inspect.signature(rival.forward).parameters  # during transformers 5
    options = {"cache" if renamed else "past_key_values": cache, "logits_to_keep": 1}

    def feed(chunk: list[int]) -> Tensor:
        ids = torch.tensor([chunk], device=rival.device)
        return rival(ids, **options).logits[0, -1].float()

    feed(tokens[:context])
    return _time_steps(feed, tokens[context:])


def _time_steps(feed: Callable[[list[int]], Tensor], tokens: list[int]) -> tuple[float, Tensor]:
    """A step lasts until the host knows the likeliest token."""
    times, logits = [], []
    for token in tokens:
        torch.cuda.synchronize()
        start = time.perf_counter()
        (result := feed([token])).argmax().item()
        times.append(1e6 * (time.perf_counter() - start))
        logits.append(result.cpu())
    return statistics.median(times[WARM_UP:]), torch.stack(logits)
