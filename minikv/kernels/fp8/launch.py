"""The grid of the quantising fill."""

from typing import Any

from torch import Tensor

from ..batch import Batch
from ..caches import Fp8Cache
from ..runtime import launching, widen
from ..tuning import fill_tile
from ..views import ceil_div, packed, requests, scaled
from .kernel import fill_fp8_kernel
from .reference import fill_fp8_twin


def fill_fp8(new: Tensor, cache: Fp8Cache, batch: Batch, parts: Any, backend: str) -> None:
    if backend == "torch":
        fill_fp8_twin(new, cache, batch, parts)
    elif batch.num_queries:
        tile = fill_tile(batch.max_query_len)
        with launching(new):
            fill_fp8_kernel[ceil_div(batch.max_query_len, tile), new.shape[1], len(batch)](
                packed(widen(new)),
                scaled(cache.codes, cache.scales),
                requests(batch),
                tile,
                parts.locate_tile,
                parts.quantise_step,
            )
