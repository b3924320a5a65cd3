"""Fewer bits, and fewer tokens."""

from collections.abc import Callable

import torch
from torch import Tensor

from .....cache import CachingTable
from .....kernels.runtime import tl, triton
from .....kernels.views import Paged, Requests
from .....offload import HostBlock, StagingBuffer
from .....streams import Stream
from ....demos.overlap import SimulatedEngine


def e4m3_value(byte: int) -> float:
    """Return the number that a byte from 0 to 255 stands for in e4m3, as a float.

    From the highest bit down: 1 bit of sign, 4 of exponent, 3 of mantissa. Use no torch.
    0b0_1000_011 -> 2.75. 0b1_0000_001 -> -0.001953125. 0b0_1111_111 -> float("nan").
    """
    sign, exponent, mantissa = -1 if byte >> 7 else 1, byte >> 3 & 15, byte & 7
    if exponent == 15 and mantissa == 7:
        return float("nan")
    if exponent == 0:
        return sign * mantissa / 8 * 2**-6
    return sign * (1 + mantissa / 8) * 2 ** (exponent - 7)


def heavy_hitters(received: Tensor, budget: int, sinks: int, recent: int) -> Tensor:
    """Return bool [kv_heads, tokens]: the tokens that each KV head keeps. Change no argument.

    received: float32 [kv_heads, tokens], the attention that each token has had so far.
    A head keeps `budget` tokens, or all if there are fewer: the first `sinks`, the last `recent`,
    and of the others those that have received most. sinks + recent <= budget; either may be 0.
    Between tokens that have received equally much, choose as you like.
    [[9, 1, 5, 3, 0]], budget 3, sinks 1, recent 1 -> [[1, 0, 1, 0, 1]].
    """
    tokens = received.shape[1]
    positions = torch.arange(tokens)
    safe = (positions < sinks) | (positions >= tokens - recent)
    best = received.masked_fill(safe, torch.inf).topk(min(budget, tokens)).indices
    return torch.zeros_like(received, dtype=torch.bool).scatter(1, best, True)


def page_bounds(q: Tensor, lows: Tensor, highs: Tensor) -> Tensor:
    """Return [heads, queries, pages]: the largest q · key that each page could possibly hold.

    q: [heads, queries, width]. lows, highs: [heads, pages, width]. All that is known of a page is
    that every column of its keys lies between that column's low and its high.
    q [[[2, -1]]], lows [[[0, -3]]], highs [[[4, 5]]] -> [[[11]]].
    """
    return q.clamp(min=0) @ highs.mT + q.clamp(max=0) @ lows.mT
