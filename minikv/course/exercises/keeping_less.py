"""Lesson 23: keeping less."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from torch import Tensor

from ...kernels.int4.reference import quantise_int4, tame_keys
from ..checking.exercise import Case, Exercise, Fault, Mistake, Values, WrongShape, named
from ..checking.inputs import RandomInputs
from .causes import keeping_less as rules
from .causes import with_causes
from .shared.solutions.keeping_less import heavy_hitters, page_bounds
from .shared.untouched import call_on_copies


def int4_cases(draws: RandomInputs) -> Iterator[Case]:
    """Each number lies near a level, so that no right answer rounds it otherwise."""
    for name, lead, offset, scale in [
        ("one vector", (), -3.0, 1.0),
        ("three vectors of positive numbers", (3,), 20.0, 1.0),
        ("a vector of equal numbers", (1,), 2.5, 0.0),
        ("two vectors of negative numbers", (2,), -90.0, 1.0),
        ("tiny numbers", (2,), 0.0, 1e-7),
        ("two tokens of six heads", (2, 6), -1.0, 1.0),
    ]:
        levels = (7.5 + 4 * draws.normal(*lead, 6)).round().clamp(1, 14)
        levels = levels + 0.4 * draws.normal(*lead, 6).tanh()
        levels[..., 1], levels[..., 4] = 15, 0
        steps = scale * (0.1 + draws.normal(*lead, 1).abs())
        yield Case(name, {"x": offset + levels * steps})


def run_int4(answer: Any, x: Tensor) -> Values:
    result = named(answer(x.clone()), "codes", "scales", "offsets")
    if isinstance(codes := result["codes"], Tensor) and codes.dtype != torch.uint8:
        raise Fault(f"codes is {codes.dtype}.", "after rounding, convert the codes to torch.uint8.")
    return result


def int4_oracle(x: Tensor) -> Values:
    ordered = x.double().sort().values
    low, step = ordered[..., 0], (ordered[..., -1] - ordered[..., 0]) / 15
    levels = low[..., None] + step[..., None] * torch.arange(16)
    codes = (x[..., None] - levels[..., None, :]).abs().argmin(dim=-1)
    return {"scales": step.float(), "offsets": low.float(), "codes": codes.to(torch.uint8)}


def tame_cases(draws: RandomInputs) -> Iterator[Case]:
    for queries, heads, keys, kv_heads in [(2, 1, 9, 1), (3, 4, 7, 2), (6, 2, 6, 2)]:
        q, means = draws.normal(queries, heads, 4), 5 * draws.normal(kv_heads, 4)
        k, mixer = draws.normal(keys, kv_heads, 4) + means, torch.linalg.qr(draws.normal(4, 4))[0]
        name = f"q {list(q.shape)} and k {list(k.shape)}"
        yield Case(name, {"q": q, "k": k, "means": means, "mixer": mixer})


def _weights(q: Tensor, k: Tensor) -> Tensor:
    keys = k.repeat_interleave(q.shape[1] // k.shape[1], dim=1)
    return torch.einsum("qhd,khd->qhk", q, keys).softmax(dim=2)


def run_tame(answer: Any, **args: Tensor) -> Values:
    q, k = named(call_on_copies(answer, **args), "q", "k").values()
    if [getattr(x, "shape", None) for x in (q, k)] != [args["q"].shape, args["k"].shape]:
        raise WrongShape("It should return (q, k), each of the shape that it was given.")
    return {"k": k, "the attention weights": _weights(q, k)}


def tame_oracle(q: Tensor, k: Tensor, means: Tensor, mixer: Tensor) -> Values:
    return {"k": k @ mixer - means @ mixer, "the attention weights": _weights(q, k)}


def hitter_cases(draws: RandomInputs) -> Iterator[Case]:
    for heads, tokens, budget, sinks, recent in [
        (1, 8, 3, 0, 0),
        (1, 9, 4, 1, 3),
        (1, 10, 6, 2, 2),
        (3, 12, 5, 1, 2),
        (2, 9, 4, 2, 0),
        (2, 3, 6, 1, 4),
        (4, 16, 7, 0, 3),
    ]:
        received = 50.0 * torch.tensor([draws.pages(tokens, tokens + 3) for _ in range(heads)])
        if tokens == 10:  # those that are safe anyway have also received most
            received[:, [0, -1]] += 1000
        sizes = {"budget": budget, "sinks": sinks, "recent": recent}
        name = ", ".join(f"{key} {value}" for key, value in sizes.items())
        yield Case(f"received {list(received.shape)}, {name}", {"received": received} | sizes)
    tied = {"received": torch.tensor([[9.0, 1, 1, 1, 1, 0]]), "budget": 4, "sinks": 1, "recent": 1}
    yield Case("received [[9, 1, 1, 1, 1, 0]], budget 4, sinks 1, recent 1", tied)


def run_hitters(answer: Any, received: Tensor, **sizes: int) -> Values:
    """Where tokens are tied, only the number that are kept counts."""
    kept = call_on_copies(answer, received=received, **sizes)
    if len(received[0].unique()) == received.shape[1] or not isinstance(kept, Tensor):
        return {"kept": kept}
    if (count := int(kept.sum())) != sizes["budget"]:
        cause = "tokens that are tied are all kept or all dropped. Take the indices of a topk."
        raise Fault(f"It keeps {count} tokens, not {sizes['budget']}.", cause)
    return {
        "kept": torch.cat([kept[:, :1], kept[:, 1:-1].sort(descending=True)[0], kept[:, -1:]], 1)
    }


def hitter_oracle(received: Tensor, budget: int, sinks: int, recent: int) -> Values:
    kept, tokens = [], range(received.shape[1])
    for row in received.tolist():
        own = {*tokens[:sinks], *tokens[::-1][:recent]}
        for token in sorted(tokens, key=row.__getitem__, reverse=True):
            own |= {token} if len(own) < budget else set()
        kept.append([token in own for token in tokens])
    return {"kept": torch.tensor(kept)}


def bound_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, heads, queries, pages in [
        ("a query with no negative number", 1, 1, 2),
        ("one query", 1, 1, 5),
        ("two heads of three queries", 2, 3, 5),
        ("axes that are all of size 4", 4, 4, 4),
    ]:
        q, lows = draws.normal(heads, queries, 4), draws.normal(heads, pages, 4) - 1
        q = q.abs() * (1 if "negative" in name else torch.tensor([1, -1, -1, 1]))
        highs = lows + 0.1 + draws.normal(heads, pages, 4).abs()
        yield Case(name, {"q": q, "lows": lows, "highs": highs})


def bound_oracle(q: Tensor, lows: Tensor, highs: Tensor) -> Values:
    """Try every corner of the box."""
    corners = (highs.where(torch.tensor(c), lows) for c in product([False, True], repeat=4))
    return {"the bounds": torch.stack([q @ keys.mT for keys in corners]).amax(dim=0)}


EXERCISES = [
    Exercise(
        solution=quantise_int4,
        lesson=23,
        cases=int4_cases,
        run=run_int4,
        oracle=int4_oracle,
        mistakes=(
            Mistake("16 levels have 15 steps between them, not 16.", {"/ 15": "/ 16"}),
            Mistake(
                "a conversion to uint8 cuts the fraction off. Round to the nearest level first.",
                {"steps.round()": "steps"},
            ),
            Mistake(
                "the levels reach equally far on both sides of 0, so some are wasted. They must "
                "run from the vector's smallest number to its largest.",
                {"x.amin(dim=-1), x.amax(dim=-1)": "-x.abs().amax(dim=-1), x.abs().amax(dim=-1)"},
            ),
        ),
    ),
    Exercise(
        solution=tame_keys,
        lesson=23,
        cases=tame_cases,
        run=run_tame,
        oracle=tame_oracle,
        axes={"k": ("key", "KV head", "column"), "the attention weights": ("query", "head", "key")},
        mistakes=(
            Mistake(
                "only the keys are turned. A dot product stays the same only if both vectors are.",
                {"q @ mixer,": "q,"},
            ),
            Mistake(
                "the queries are turned the other way. Both must turn by the same rotation.",
                {"q @ mixer,": "q @ mixer.T,"},
            ),
            Mistake(
                "the usual key is subtracted from keys that have been turned already.",
                {"(k - means) @ mixer": "k @ mixer - means"},
            ),
        ),
    ),
    Exercise(
        solution=heavy_hitters,
        lesson=23,
        cases=hitter_cases,
        run=run_hitters,
        oracle=hitter_oracle,
        axes={"kept": ("KV head", "token")},
        mistakes=(
            Mistake(
                "the sinks and the recent tokens come on top of the budget. They count towards it.",
                {"min(budget,": "min(budget + sinks + recent,"},
            ),
            Mistake(
                "the recent tokens are not safe. They have had no time to receive attention.",
                {"positions >= tokens - recent": "positions >= tokens"},
            ),
            Mistake(
                "all heads keep the same tokens. Each chooses by its own row.",
                {"received.masked_fill": "received.sum(0).expand_as(received).masked_fill"},
            ),
        ),
    ),
    Exercise(
        solution=page_bounds,
        lesson=23,
        cases=bound_cases,
        run=lambda answer, **args: {"the bounds": answer(*(x.clone() for x in args.values()))},
        oracle=bound_oracle,
        axes={"the bounds": ("head", "query", "page")},
        mistakes=(
            Mistake(
                "every column takes its high. Where q is negative, the low gives more.",
                {"@ lows.mT": "@ highs.mT"},
            ),
            Mistake(
                "it takes the better of all lows and all highs. Each column chooses for itself.",
                {
                    "q.clamp(min=0) @ highs.mT + q.clamp(max=0) @ lows.mT": (
                        "torch.maximum(q @ highs.mT, q @ lows.mT)"
                    )
                },
            ),
            Mistake(
                "it gives the smallest score that a page could hold, not the largest.",
                {"min=0) @ highs": "min=0) @ lows", "max=0) @ lows": "max=0) @ highs"},
            ),
        ),
    ),
]
EXERCISES = with_causes(EXERCISES, rules)
