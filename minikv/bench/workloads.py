"""The shapes that are timed, and random data for them."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels import Batch, make_batch
from ..kernels.runtime import has_bfloat16
from ..kernels.views import ceil_div


class Shape(NamedTuple):
    requests: int
    new: int  # new tokens a request
    total: int  # tokens a request, the new ones included
    heads: int
    kv_heads: int
    width: int = 128
    page_size: int = 16

    def __str__(self) -> str:
        tokens = f"{self.new} of {self.total}" if self.new > 1 else self.total
        return f"{self.requests} x {tokens}, heads {self.heads}/{self.kv_heads}"

    def shrunk(self) -> "Shape":
        """Return a shape of the same kind that a CPU gets through in a moment."""
        new = max(ceil_div(self.new, 16), min(self.new, 2))  # one new token would be a decode
        total = ceil_div(self.total, 16)
        return self._replace(requests=min(self.requests, 2), new=new, total=total)


SHAPES = {
    "fill": [Shape(64, 1, 4096, 32, 8), Shape(4, 512, 1000, 32, 8), Shape(4, 4096, 4096, 32, 8)],
    "decode": [
        Shape(1, 1, 32768, 32, 8),
        Shape(8, 1, 8192, 32, 8),
        Shape(64, 1, 4096, 32, 8),
        Shape(256, 1, 1024, 32, 8),
        Shape(37, 1, 544, 32, 32),
        Shape(16, 1, 16384, 32, 4),
    ],
    "extend": [
        Shape(4, 4096, 4096, 32, 8),
        Shape(4, 2048, 10240, 32, 8),
        Shape(16, 512, 4608, 32, 8),
        Shape(32, 16, 4096, 32, 8),
        Shape(37, 456, 1120, 32, 32),
    ],
}


@dataclass(frozen=True)
class Workload:
    """Random values on shuffled pages. Zeros or pages in order would flatter every contender."""

    shape: Shape
    batch: Batch
    q: Tensor
    k: Tensor
    v: Tensor
    k_cache: Tensor
    v_cache: Tensor


def bench_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cpu":
        return torch.float32
    return torch.bfloat16 if has_bfloat16(device) else torch.float16


def make_workload(shape: Shape, device: torch.device) -> Workload:
    dtype = bench_dtype(device)
    generator = torch.Generator(device).manual_seed(0)

    def random(*size: int) -> Tensor:
        return torch.randn(*size, shape.width, dtype=dtype, device=device, generator=generator)

    pages = shape.requests * ceil_div(shape.total, shape.page_size)
    table = torch.randperm(pages, device=device, generator=generator).view(shape.requests, -1)
    seq_lens, query_lens = [shape.total] * shape.requests, [shape.new] * shape.requests
    tokens = shape.requests * shape.new
    return Workload(
        shape,
        make_batch(table, seq_lens, shape.page_size, query_lens),
        q=random(tokens, shape.heads),
        k=random(tokens, shape.kv_heads),
        v=random(tokens, shape.kv_heads),
        k_cache=random(pages, shape.page_size, shape.kv_heads),
        v_cache=random(pages, shape.page_size, shape.kv_heads),
    )
