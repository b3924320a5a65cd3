"""The two kinds of cache that the operations take: a tensor, or FP8 codes with their scales."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .views import Paged, Scaled, paged, scaled

E4M3 = torch.float8_e4m3fn


@dataclass(frozen=True, eq=False)
class Fp8Cache:
    """A cache whose vectors are codes * scale. The operations take one in place of a tensor."""

    codes: Tensor  # [pages, page_size, heads, width], float8_e4m3fn
    scales: Tensor  # [pages, page_size, heads], float32

    def __post_init__(self) -> None:
        codes, scales = self.codes, self.scales
        if not (isinstance(codes, Tensor) and isinstance(scales, Tensor)):
            raise TypeError("An FP8 cache is made of two tensors, its codes and its scales.")
        if (codes.dtype, scales.dtype) != (E4M3, torch.float32):
            raise TypeError(
                "An FP8 cache has float8_e4m3fn codes and float32 scales, "
                f"not {codes.dtype} and {scales.dtype}."
            )
        if scales.shape != codes.shape[:-1] or scales.device != codes.device:
            raise ValueError(
                f"Codes {list(codes.shape)} on {codes.device} need one scale a vector beside "
                f"them, not {list(scales.shape)} on {scales.device}."
            )

    @property
    def shape(self) -> torch.Size:
        return self.codes.shape

    @property
    def device(self) -> torch.device:
        return self.codes.device


Cache = Tensor | Fp8Cache


def readable(cache: Cache, page_size: int, dtype: torch.dtype) -> Paged | Scaled:
    """Return either kind of cache as a kernel's argument. `load_step` says how to read it."""
    if isinstance(cache, Tensor):
        return paged(cache, page_size)
    return scaled(cache.codes, cache.scales, half=dtype == torch.float16)


def load_step(cache: Cache, parts: Any) -> Any:
    return parts.load_tile if isinstance(cache, Tensor) else parts.load_fp8_tile
