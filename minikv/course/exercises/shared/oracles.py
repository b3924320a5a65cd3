"""Slow, plain answers that several lessons are judged by. They share no code with the package."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def softmax_average(scores: Tensor, values: Tensor) -> tuple[Tensor, float]:
    """Return one query's (out, lse), in float64. scores: [keys]. values: [keys, width]."""
    seen = scores > -math.inf
    if not seen.any():
        return torch.zeros(values.shape[1], dtype=torch.float64), -math.inf
    weights = scores[seen].double().exp()  # float64 has room for every score in the cases
    return weights @ values[seen].double() / weights.sum(), math.log(weights.sum())


def attend(q: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """Return attention for queries [queries, width] over one head's [keys, width]."""
    scores = q.double() @ keys.double().T * scale
    return torch.stack([softmax_average(row, values)[0] for row in scores])


def tokens_of(cache: Tensor, page_table: Sequence[int], seq_len: int) -> Tensor:
    """Return a request's tokens from a cache [pages, page_size, heads, width]."""
    tokens = cache.new_empty(seq_len, *cache.shape[2:])
    for position in range(seq_len):
        entry, row = divmod(position, cache.shape[1])
        tokens[position] = cache[page_table[entry], row]
    return tokens


def e4m3_values(codes: Tensor) -> Tensor:
    """Return what these bytes stand for."""
    return codes.view(torch.float8_e4m3fn).float()


def nearest_e4m3(x: Tensor) -> Tensor:
    """Round by searching all the finite numbers of the type."""
    grid = e4m3_values(torch.arange(127, dtype=torch.uint8))
    return x.sign() * grid[(x.abs()[..., None] - grid).abs().argmin(-1)]
