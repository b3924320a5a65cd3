"""Lesson 05: attention in pieces."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ...kernels.attention import steps
from ...kernels.attention.reference import merge_twin, weigh_values
from ..checking.exercise import Case, Exercise, Mistake, Values, named
from ..checking.inputs import RandomInputs, output
from .shared.harnesses import call_softmax_step
from .shared.oracles import attend, softmax_average
from .shared.solutions.attention import online_step
from .shared.solutions.kernels import dense_kernel

HUGE = 140  # exp() and exp2() of this overflow in float32


def weigh_cases(draws: RandomInputs) -> Iterator[Case]:
    def case(name: str, scores: Tensor) -> Case:
        values = draws.normal(*scores.shape[:-2], scores.shape[-1], 4)
        return Case(name, {"scores": scores, "values": values})

    hidden = torch.ones(3, 5).triu(2).bool()
    yield case("three queries, five keys", draws.normal(3, 5))
    yield case("some keys are hidden", draws.normal(3, 5).masked_fill(hidden, -math.inf))
    yield case(f"scores near {HUGE}", draws.normal(3, 5) + HUGE)
    levels = torch.tensor([[0], [-HUGE], [3]])
    yield case(f"query 1 has scores near -{HUGE}", draws.normal(3, 5) + levels)
    yield case("query 1 sees no key", draws.normal(3, 5).index_fill(0, torch.tensor(1), -math.inf))
    yield case("there are no keys at all", draws.normal(3, 0))
    yield case("a leading axis of heads", draws.normal(2, 3, 5))


def weigh_oracle(scores: Tensor, values: Tensor) -> Values:
    if scores.dim() > 2:
        each = [weigh_oracle(*pair) for pair in zip(scores, values, strict=True)]
        return {name: torch.stack([one[name] for one in each]) for name in ("out", "lse")}
    outs, lses = zip(*(softmax_average(row, values) for row in scores), strict=True)
    return {"out": torch.stack(outs), "lse": torch.tensor(lses)}


def merge_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, shape, shift_a, shift_b in [
        ("three queries", (3,), 0, 0),
        (f"LSEs near {HUGE}", (3,), HUGE, HUGE),
        (f"LSEs near -{HUGE}", (3,), -HUGE, -HUGE),
        (f"b's LSEs are larger by {HUGE}", (3,), 0, HUGE),
        ("b is empty", (3,), 0, -math.inf),
        ("a is empty", (3,), -math.inf, 0),
        ("both are empty", (3,), -math.inf, -math.inf),
        ("tokens and heads", (2, 4), 0, 1),
    ]:
        args = {}
        for side, shift in {"a": shift_a, "b": shift_b}.items():
            args[f"out_{side}"] = draws.normal(*shape, 4) * (shift > -math.inf)
            args[f"lse_{side}"] = draws.normal(*shape) + shift
        yield Case(name, args)


def merge_oracle(out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor) -> Values:
    """A partial result acts as one key, whose score is its LSE and whose value is its output."""
    scores = torch.stack([lse_a, lse_b], dim=-1)[..., None, :]
    merged = weigh_oracle(scores, torch.stack([out_a, out_b], dim=-2))
    return {"out": merged["out"][..., 0, :], "lse": merged["lse"][..., 0]}


def online_cases(draws: RandomInputs, size: int = 4) -> Iterator[Case]:
    for name, levels in [
        ("one tile", [0]),
        ("the second tile has larger scores", [0, 3]),
        ("the second tile has smaller scores", [3, 0]),
        (f"scores near {HUGE}", [HUGE, HUGE + 1, HUGE - 1]),
        (f"scores near -{HUGE}", [-HUGE - 20, -HUGE - 19]),
    ]:
        scores = draws.normal(len(levels), size, size) + torch.tensor(levels)[:, None, None]
        yield Case(name, {"scores": scores, "values": draws.normal(len(levels), size, 2 * size)})


def run_online(answer: Any, scores: Tensor, values: Tensor) -> Values:
    rows, width = scores.shape[1], values.shape[2]
    top, total, acc = torch.full([rows], -math.inf), torch.zeros(rows), torch.zeros(rows, width)
    state = {"top": top, "total": total, "acc": acc}
    for tile in zip(scores, values, strict=True):
        state = named(answer(*tile, *state.values()), "top", "total", "acc")
    return state


def online_oracle(scores: Tensor, values: Tensor, base: float = math.e) -> Values:
    scores, values = torch.cat(list(scores), dim=1).double(), values.flatten(0, 1).double()
    top = scores.amax(dim=1)
    weights = (base ** (scores - top[:, None])).nan_to_num(0.0)
    return {"top": top, "total": weights.sum(dim=1), "acc": weights @ values}


def step_cases(draws: RandomInputs) -> Iterator[Case]:
    def case(name: str, hidden: Any, dtype: torch.dtype = torch.float32) -> Case:
        scores = draws.normal(2, 16, 16)
        scores[hidden] = -math.inf
        return Case(name, {"scores": scores, "values": draws.normal(2, 16, 32).to(dtype)})

    yield from online_cases(draws, 16)
    yield case("the last keys are hidden", (1, ..., slice(5, None)))
    yield case("float16 values", (1, ..., slice(5, None)), torch.float16)
    yield case("row 3 sees no key in the first tile", (0, 3))
    yield case("row 3 never sees a key", (slice(None), 3))


def run_step(answer: Any, scores: Tensor, values: Tensor) -> Values:
    (tiles, rows, tile), width = scores.shape, values.shape[2]
    state = {"top": output(rows), "total": output(rows), "acc": output(rows, width)}
    call_softmax_step[(1,)](answer, scores, values, tiles, *state.values(), rows, tile, width)
    return state


def dense_cases(draws: RandomInputs) -> Iterator[Case]:
    for seq_len, width, tile, scale, note in [
        (16, 16, 16, 0.25, ""),
        (48, 16, 16, 0.25, ""),
        (5, 16, 16, 0.25, ""),
        (1, 16, 16, 0.25, ""),
        (64, 16, 32, 0.5, ", scores near 110 and -110"),
        (41, 32, 16, 0.125, ""),
    ]:
        q, (keys, values) = draws.normal(tile, width), draws.normal(2, seq_len, width)
        if note:  # in the last column, so that the sum is small until its last term
            q[::2, -1], q[1::2, -1], keys[:, -1] = 11, -11, 20
        yield Case(
            f"{seq_len} keys of width {width}, TILE {tile}, scale {scale}{note}",
            {"q": q, "keys": keys, "values": values, "scale": scale},
        )


def run_dense(answer: Any, q: Tensor, keys: Tensor, values: Tensor, scale: float) -> Values:
    tile, width = q.shape
    out = output(tile, width)
    answer[(1,)](q, keys, values, out, len(keys), scale, width, tile, steps.softmax_step)
    return {"out": out}


STATE = {"top": ("query",), "total": ("query",), "acc": ("query", "column")}
STALE_ACC = "acc is not rescaled. Its terms were weighed against the old top, like those of total."
STALE_TOTAL = "total is not rescaled. Multiply it by the same factor as acc before adding to it."
RESCALED_NEW = (
    "this tile's terms are rescaled too. They are weighed against the new top already, so "
    "rescale the old sum first and then add."
)
NO_RESCALE = (
    "total and acc are not rescaled when the top rises. Their terms were weighed against the old "
    "top, and must shrink."
)
TILE_TOP = "top is this tile's maximum. It must be the largest score of all tiles so far."

EXERCISES = [
    Exercise(
        solution=weigh_values,
        lesson=5,
        cases=weigh_cases,
        run=lambda answer, scores, values: named(answer(scores, values), "out", "lse"),
        oracle=weigh_oracle,
        mistakes=(
            Mistake(
                "exp of a large score overflows. Subtract the LSE, or the maximum, before exp.",
                {"torch.logsumexp(scores, dim=-1)": "scores.exp().sum(dim=-1).log()"},
            ),
            Mistake(
                "a query with no key computes -inf minus -inf, which is NaN. Subtract 0 there.",
                {"shift[..., None]": "lse[..., None]"},
            ),
            Mistake(
                "it reduces over a fixed axis, which holds the queries once there is a leading "
                "one. The keys are axis -1.",
                {"dim=-1": "dim=1"},
            ),
            Mistake(
                "lse is the sum of the exponentials. It should be that sum's logarithm.",
                {"@ values, lse": "@ values, lse.exp()"},
            ),
            Mistake(
                "it returns the LSE with 0 in place of -inf. That copy is only for subtracting; "
                "return the real one.",
                {"@ values, lse": "@ values, shift"},
            ),
            Mistake(
                "[:, None] adds an axis after the first. With leading axes, use [..., None].",
                {"shift[..., None]": "shift[:, None]"},
            ),
            Mistake(
                "the weights do not add up to 1. After subtracting the maximum, divide by their "
                "sum.",
                {"exp(scores - shift[..., None])": "exp(scores - scores.amax(-1, True))"},
            ),
            Mistake(
                "the maximum that was subtracted is missing from the LSE. Add it back.",
                {"@ values, lse": "@ values, lse - scores.amax(-1)"},
            ),
        ),
    ),
    Exercise(
        solution=merge_twin,
        lesson=5,
        cases=merge_cases,
        run=lambda answer, **args: named(answer(*args.values()), "out", "lse"),
        oracle=merge_oracle,
        mistakes=(
            Mistake(
                "it takes the plain average. Each side counts by its share of the summed "
                "exponentials, exp(its lse - the merged lse).",
                {"share_a[..., None]": "0.5", "share_b[..., None]": "0.5"},
            ),
            Mistake(
                "the LSEs are added, which multiplies the sums. Add the sums: torch.logaddexp.",
                {"* out_b, lse": "* out_b, lse_a + lse_b"},
            ),
            Mistake(
                "exp of a large LSE overflows. Take exp only of a difference that is at most 0.",
                {"torch.logaddexp(lse_a, lse_b)": "(lse_a.exp() + lse_b.exp()).log()"},
            ),
            Mistake(
                "two empty sides give -inf minus -inf, which is NaN. Subtract 0 there.",
                {" - shift": " - lse"},
            ),
            Mistake(
                "a share is one number for a whole output vector. Line it up with [..., None].",
                {"share_a[..., None]": "share_a", "share_b[..., None]": "share_b"},
            ),
            Mistake(
                "the larger LSE is returned. The merged one is the log of both sums together.",
                {"* out_b, lse": "* out_b, lse_a.maximum(lse_b)"},
            ),
            Mistake(
                "each side is weighed by its LSE. Its weight is the sum itself, exp(lse).",
                {
                    "torch.exp(lse_a - shift)": "lse_a / (lse_a + lse_b)",
                    "torch.exp(lse_b - shift)": "lse_b / (lse_a + lse_b)",
                },
            ),
            Mistake(
                "the shares do not add up to 1. Divide them by their sum, or subtract the merged "
                "LSE.",
                {"0.0, lse)": "0.0, lse_a.maximum(lse_b))"},
            ),
        ),
    ),
    Exercise(
        solution=online_step,
        lesson=5,
        cases=online_cases,
        run=run_online,
        oracle=online_oracle,
        axes=STATE,
        mistakes=(
            Mistake(STALE_ACC, {"acc * rescale[:, None]": "acc"}),
            Mistake(STALE_TOTAL, {"total * rescale": "total"}),
            Mistake(
                RESCALED_NEW,
                {
                    "weights.sum(dim=1)": "weights.sum(dim=1) * rescale",
                    "@ values": "@ values * rescale[:, None]",
                },
            ),
            Mistake(NO_RESCALE, {"torch.exp(top - new_top)": "torch.ones_like(top)"}),
            Mistake(
                TILE_TOP, {"torch.maximum(top, scores.max(dim=1).values)": "scores.amax(dim=1)"}
            ),
            Mistake(
                "the factor is upside down. Old terms shrink when the top rises: "
                "exp(top - new_top).",
                {"exp(top - new_top)": "exp(new_top - top)"},
            ),
            Mistake(
                "the weights are taken against this tile's maximum. Like the old terms, they "
                "belong against the new top.",
                {"scores - new_top[:, None]": "scores - scores.amax(1, True)"},
            ),
        ),
    ),
    Exercise(
        solution=steps.softmax_step,
        lesson=5,
        cases=step_cases,
        run=run_step,
        oracle=lambda scores, values: online_oracle(scores, values, base=2),
        axes=STATE,
        mistakes=(
            Mistake(STALE_ACC, {"acc * rescale[:, None]": "acc"}),
            Mistake(STALE_TOTAL, {"total * rescale": "total"}),
            Mistake(NO_RESCALE, {" * rescale[:, None]": "", " * rescale": ""}),
            Mistake(TILE_TOP, {"tl.maximum(top, tl.max(scores, axis=1))": "tl.max(scores, 1)"}),
            Mistake(
                "it uses tl.exp, but these scores are in base 2. Use tl.exp2 in both places.",
                {"= tl.exp2": "= tl.exp"},
            ),
            Mistake(
                "a row that has seen no key computes -inf minus -inf, which is NaN. Where the new "
                "top is -inf, subtract 0 instead.",
                {"- shift": "- new_top"},
            ),
            Mistake(
                "it returns the top with 0 in place of -inf. That copy is only for subtracting; "
                "return the real top.",
                {"return new_top": "return shift"},
            ),
            Mistake(
                "it reduces over the queries. A row is one query, so reduce along axis 1.",
                {"axis=1": "axis=0"},
            ),
            Mistake(
                "a vector with an entry for each row is laid across the columns. Make it a column "
                "with [:, None].",
                {"shift[:, None]": "shift"},
            ),
            Mistake(
                "tl.dot needs both sides in one type. Convert the weights: .to(values.dtype).",
                {".to(values.dtype)": ""},
            ),
        ),
    ),
    Exercise(
        solution=dense_kernel,
        lesson=5,
        cases=dense_cases,
        run=run_dense,
        oracle=lambda **args: {"out": attend(**args)},
        axes={"out": ("query", "column")},
        mistakes=(
            Mistake(
                "softmax_step takes scores in base 2. Multiply them by log2(e) = 1.44269504.",
                {" * 1.44269504": ""},
            ),
            Mistake(
                "a key that does not exist is loaded as zeros and scores 0, which still earns "
                "weight. Set its score to -inf.",
                {'scores, float("-inf"))': "scores, 0.0)"},
            ),
            Mistake(
                "the scores' mask compares seq_len with a key's place in its tile. Its position "
                "also counts the tiles before it.",
                {"tl.where(live[None, :]": "tl.where(tl.arange(0, TILE)[None, :] < seq_len"},
            ),
            Mistake(
                "the mask hides rows of the scores, which are queries. Keys are the columns: "
                "[None, :].",
                {"tl.where(live[None, :]": "tl.where(live[:, None]"},
            ),
            Mistake(
                "total is laid across the columns. It has an entry for each row: total[:, None].",
                {"total[:, None]": "total"},
            ),
            Mistake(
                "acc is stored as it is. Divide it by total once the loop has ended.",
                {"acc / total[:, None]": "acc"},
            ),
            Mistake(
                "masked values hold garbage, and a weight of 0 times NaN is NaN. Load them with "
                "other=0.0.",
                {", other=0.0": ""},
            ),
            Mistake(
                "softmax_step's result is thrown away. It changes none of its arguments, so "
                "write top, total, acc = softmax_step(...).",
                {"top, total, acc = softmax_step": "softmax_step"},
            ),
            Mistake(
                "only the first tile of keys counts. Loop over all of them, TILE at a time.",
                {"range(0, seq_len, TILE)": "range(0, 1)"},
            ),
            Mistake(
                "the scores are not multiplied by scale.",
                {" * scale": ""},
            ),
        ),
    ),
]
