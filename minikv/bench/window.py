"""The window suite: decode with a sliding window, as the context grows."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ..kernels import plan_attention
from . import peers
from .results import Row, described, require_close, timed_row
from .timing import time_call
from .workloads import Shape, Workload, make_workload

CONTEXTS = (4096, 16_384, 65_536)
LAYERS = [(128, 64, 8, 64), (1024, 32, 16, 128), (4096, 32, 8, 128)]  # gpt-oss, Gemma 3, Mistral
REQUESTS = 32


def window_rows(device: torch.device) -> Iterator[Row]:
    for window, heads, kv_heads, width in LAYERS:
        for context in CONTEXTS:
            shape = Shape(REQUESTS, 1, context, heads, kv_heads, width)
            if device.type != "cuda":
                shape, window = shape.shrunk(), min(window, 16)
            work = make_workload(shape, device)
            tensors = work.q, work.k_cache, work.v_cache
            ours = partial(plan_attention(*tensors, work.batch, window=window), *tensors)
            others = {"torch SDPA, unpaged": _sdpa(work, window)}
            if peers.have_flashinfer(device):
                others = peers.decode_peers(work, window_left=window - 1)
            expected = _sdpa(work, window)()
            contenders: peers.Calls = {"minikv": ours, **others}
            for name, call in contenders.items():
                require_close(name, peers.output_of(call()), expected, shape)
            our_time, case = time_call(ours, device), f"window {window}, {shape}"
            keys = shape.requests * min(window, shape.total) * shape.kv_heads * shape.width
            for peer, call in others.items():
                yield timed_row("window", case, peer, our_time, time_call(call, device)) | {
                    **described(device, work.q.dtype, shape.page_size),
                    "bytes": 2 * keys * work.q.element_size() + 2 * work.q.nbytes,
                    "flops": 4 * keys * shape.heads // shape.kv_heads,
                }


def _sdpa(work: Workload, window: int) -> peers.Call:
    """It is given only the window's keys, gathered beforehand for free."""
    size, total = work.shape.page_size, work.shape.total
    positions = torch.arange(max(total - window, 0), total, device=work.q.device)
    pages = work.batch.block_table[:, positions // size]
    k, v = (
        cache[pages, positions % size].transpose(1, 2) for cache in (work.k_cache, work.v_cache)
    )

    def attend() -> Tensor:
        return scaled_dot_product_attention(work.q[:, :, None], k, v, enable_gqa=True)[:, :, 0]

    return attend
