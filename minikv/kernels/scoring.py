"""How queries and keys become scores."""

from typing import NamedTuple


class Scoring(NamedTuple):
    scale: float
    cap: float | None  # a cap c turns each scaled score s into c * tanh(s / c)
    causal: bool
