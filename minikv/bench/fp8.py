"""The fp8 suite: decode over an FP8 cache, beside the same kernel on the unquantised one."""

from collections.abc import Iterator
from functools import partial

import torch

from ..kernels import Fp8Cache, decode_attention
from ..kernels.fp8.reference import quantise_twin
from .results import Row, described, require_close, timed_row
from .timing import time_call
from .workloads import Shape, make_workload

SHAPES = [Shape(64, 1, 4096, 32, 8), Shape(256, 1, 1024, 32, 8)]  # 1 GB each, in 16 bits
ROUNDING = 0.1  # e4m3 changes a key or a value by about 3%, and so an output by about 4%


def fp8_rows(device: torch.device) -> Iterator[Row]:
    for shape in SHAPES:
        work = make_workload(shape if device.type == "cuda" else shape.shrunk(), device)
        caches = [Fp8Cache(*quantise_twin(cache)) for cache in (work.k_cache, work.v_cache)]
        ours = partial(decode_attention, work.q, caches[0], caches[1], work.batch)
        plain = partial(decode_attention, work.q, work.k_cache, work.v_cache, work.batch)
        for name, call in {"FP8 decode": ours, "Plain decode": plain}.items():
            require_close(name, call()[0], call(backend="torch")[0], work.shape)
        require_close("The FP8 cache", ours()[0], plain()[0], work.shape, ROUNDING)
        about = described(device, work.q.dtype, shape.page_size, fp8=True)
        times = time_call(ours, device), time_call(plain, device)
        moved = sum(cache.codes.nbytes + cache.scales.nbytes for cache in caches)
        yield timed_row("fp8", str(work.shape), f"minikv in {about['dtype']}", *times) | {
            **about,
            "bytes": moved + 2 * work.q.nbytes,
            "flops": 4 * work.q.numel() * work.shape.total,
        }
