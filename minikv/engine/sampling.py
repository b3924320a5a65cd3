"""From logits to the next token."""

import math

import torch
from torch import Tensor


class Sampler:
    """Greedy at temperature 0. Otherwise draws from the likeliest tokens that add up to top_p."""

    def __init__(
        self, temperature: float = 0.0, top_p: float = 1.0, seed: int | None = None
    ) -> None:
        if not isinstance(temperature, int | float) or not 0 <= temperature < math.inf:
            raise ValueError(f"temperature must be 0 or more, not {temperature!r}.")
        if not isinstance(top_p, int | float) or not 0 < top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, not {top_p!r}.")
        if seed is not None and not (isinstance(seed, int) and 0 <= seed < 2**64):
            raise ValueError(f"seed must be from 0 to 2**64 - 1, not {seed!r}.")
        self.temperature, self.top_p = temperature, top_p
        self.generator = torch.Generator()  # on the host, so a seed means the same on any device
        self.generator.manual_seed(self.generator.seed() if seed is None else seed)

    def __call__(self, logits: Tensor) -> int:
        """Pick a token from logits [vocab_size]."""
        if not math.isfinite(logits.max()):  # argmax would quietly pick the first NaN
            raise ValueError("The logits hold NaN or infinity, so no token can be picked.")
        if self.temperature == 0:
            return int(logits.argmax())
        logits = logits.cpu().double()
        odds, tokens = ((logits - logits.max()) / self.temperature).softmax(0).sort(descending=True)
        odds[odds.cumsum(0) - odds >= self.top_p] = 0
        return int(tokens[torch.multinomial(odds, 1, generator=self.generator)])
