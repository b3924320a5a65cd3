"""Sampling in plain torch."""

from typing import NamedTuple

import torch
from torch import Tensor


class Sampling(NamedTuple):
    """How one token is picked."""

    temperature: float = 0.0  # 0 is greedy
    top_k: int = 0  # 0 keeps every token
    top_p: float = 1.0
    draw: float = 0.0  # a uniform random number, at least 0 and below 1


def token_odds(logits: Tensor, sampling: Sampling) -> Tensor:
    """Return the chance of each token, from logits [vocab_size] and a temperature above 0.

    top_k applies first, and then top_p. Of equally likely tokens, the earlier ones are kept.
    """
    logits = logits.double()
    odds = ((logits - logits.max()) / sampling.temperature).softmax(0)
    if not sampling.top_k and sampling.top_p == 1:
        return odds
    ranked, tokens = odds.sort(descending=True, stable=True)
    ranked[sampling.top_k or len(ranked) :] = 0
    odds[tokens] = ranked * (ranked.cumsum(0) - ranked < sampling.top_p * ranked.sum())
    return odds / odds.sum()


def draw_token(odds: Tensor, draw: float) -> Tensor:
    """Lay the odds end to end, and see in whose stretch a uniform number falls."""
    ends = odds.cumsum(0)
    return ((ends > ends[-1] * draw) & (odds > 0)).byte().argmax()


def sample_twin(logits: Tensor, rows: list[int], samplings: list[Sampling]) -> Tensor:
    tops, likeliest = logits.max(dim=1)
    tokens = likeliest[rows]
    for index, (row, sampling) in enumerate(zip(rows, samplings, strict=True)):
        if sampling.temperature:
            tokens[index] = draw_token(token_odds(logits[row], sampling), sampling.draw)
    return torch.where(tops[rows].isfinite(), tokens, -1)
