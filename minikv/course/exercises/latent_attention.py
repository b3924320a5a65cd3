"""Lesson 13: latent attention."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ...kernels.attention.reference import weigh_values
from ...kernels.latent.kernel import latent_scores
from ...kernels.latent.reference import absorb_query, expand_output, latent_twin
from ..checking.exercise import Case, Exercise, Mistake, Values, named
from ..checking.inputs import RandomInputs, output
from .causes import latent_attention as rules
from .causes import with_causes
from .shared.harnesses import call_latent_scores
from .shared.oracles import softmax_average
from .shared.solutions.attention import expand_latents

ROWS, TILE = 16, 16


def sizes() -> Iterator[tuple[str, tuple[int, ...]]]:
    """With equal sizes first, so that an answer with two axes swapped gets as far as numbers."""
    for shape in [(1, 1, 4, 4, 2), (2, 3, 4, 4, 2), (5, 3, 4, 6, 2), (1, 2, 7, 3, 4)]:
        names = ("tokens", "heads", "width", "rank", "rotary")
        yield ", ".join(f"{name} {n}" for name, n in zip(names, shape, strict=True)), shape


def expand_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, (tokens, heads, width, rank, rotary) in sizes():
        ups = {up: draws.normal(heads, width, rank) for up in ("key_up", "value_up")}
        yield Case(name, {"rows": draws.normal(tokens, rank + rotary), **ups})


def expand_oracle(rows: Tensor, key_up: Tensor, value_up: Tensor) -> Values:
    rank = key_up.shape[2]
    keys = [[[*(up @ row[:rank]), *row[rank:]] for up in key_up] for row in rows]
    values = [[(up @ row[:rank]).tolist() for up in value_up] for row in rows]
    return {"keys": torch.tensor(keys), "values": torch.tensor(values)}


def absorb_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, (tokens, heads, width, rank, rotary) in sizes():
        q = {"q_plain": draws.normal(tokens, heads, width)}
        q["q_rotary"] = draws.normal(tokens, heads, rotary)
        yield Case(name, {**q, "key_up": draws.normal(heads, width, rank)})


def absorb_oracle(q_plain: Tensor, q_rotary: Tensor, key_up: Tensor) -> Values:
    """Column c of an absorbed query is its score for the row that is 1 in column c alone."""
    rows = torch.eye(key_up.shape[2] + q_rotary.shape[2])
    keys = expand_oracle(rows, key_up, key_up)["keys"]
    return {"q": (torch.cat([q_plain, q_rotary], dim=2)[:, None] * keys).sum(3).transpose(1, 2)}


def twin_cases(draws: RandomInputs) -> Iterator[Case]:
    for heads, seq_len, rank, rotary, scale in [
        (1, 3, 4, 4, 0.5),
        (3, 7, 4, 4, 0.2),
        (4, 9, 6, 2, 0.3),
        (2, 0, 6, 2, 0.3),
    ]:
        name = f"heads {heads}, {seq_len} rows of {rank} + {rotary}, scale {scale}"
        q, rows = draws.normal(heads, rank + rotary), draws.normal(seq_len, rank + rotary)
        yield Case(name, {"q": q, "rows": rows, "rank": rank, "scale": scale})


def twin_oracle(q: Tensor, rows: Tensor, rank: int, scale: float) -> Values:
    results = [softmax_average((rows * head).sum(1) * scale, rows[:, :rank]) for head in q]
    outs, lses = zip(*results, strict=True)
    return {"out": torch.stack(outs), "lse": torch.tensor(lses)}


def output_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, (tokens, heads, width, rank, _) in sizes():
        out, value_up = draws.normal(tokens, heads, rank), draws.normal(heads, width, rank)
        yield Case(name, {"out": out, "value_up": value_up})


def score_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, count, rotary, dtype in [
        ("the rotary keys are zero", 16, 0, torch.float32),
        ("all rows are live", 16, 1, torch.float32),
        ("float16", 16, 1, torch.float16),
        ("only some rows are live", 11, 1, torch.float32),
    ]:
        names = {"q_latent": 32, "q_rotary": 16, "latents": 32, "rotaries": 16}
        tiles = {each: draws.normal(16, width).to(dtype) for each, width in names.items()}
        tiles["rotaries"] *= rotary
        live = torch.arange(TILE) * 7 % TILE < count
        tiles["latents"][~live] = tiles["rotaries"][~live] = 0
        yield Case(name, {**tiles, "live": live, "scale": 0.25 if count == 16 else 0.3})


def run_scores(answer: Any, **args: Any) -> Values:
    out, args["scale"] = output(ROWS, TILE), torch.tensor([args["scale"]])
    call_latent_scores[(1,)](answer, *args.values(), out, ROWS, TILE, 32, 16)
    return {"scores": out}


def score_oracle(
    q_latent: Tensor,
    q_rotary: Tensor,
    latents: Tensor,
    rotaries: Tensor,
    live: Tensor,
    scale: float,
) -> Values:
    q, rows = (
        torch.cat([q_latent, q_rotary], 1).double(),
        torch.cat([latents, rotaries], 1).double(),
    )
    return {"scores": (q @ rows.T * scale / math.log(2)).masked_fill(~live, -math.inf)}


EXERCISES = [
    Exercise(
        solution=expand_latents,
        lesson=13,
        cases=expand_cases,
        run=lambda answer, **args: named(answer(*args.values()), "keys", "values"),
        oracle=expand_oracle,
        axes=dict.fromkeys(("keys", "values"), ("token", "head", "column")),
        mistakes=(
            Mistake(
                "the keys lack their rotary part.", {"torch.cat([plain, shared], dim=2)": "plain"}
            ),
            Mistake(
                "the rotary part comes first. It goes last.", {"[plain, shared]": "[shared, plain]"}
            ),
            Mistake("the matrices are transposed: each is [width, rank].", {"hwr": "hrw"}),
            Mistake("the values are made with key_up.", {"latents, value_up": "latents, key_up"}),
        ),
    ),
    Exercise(
        solution=absorb_query,
        lesson=13,
        cases=absorb_cases,
        run=lambda answer, **args: {"q": answer(*args.values())},
        oracle=absorb_oracle,
        axes={"q": ("token", "head", "column")},
        mistakes=(
            Mistake(
                "key_up is applied as it is to a latent. A query meets it from the other side, "
                "and sums over its width axis.",
                {"hwr": "hrw"},
            ),
            Mistake(
                "the rotary part is dropped. It is not absorbed, but the score still needs it.",
                {", q_rotary], dim": "], dim"},
            ),
            Mistake(
                "the rotary part comes first. In a row it is last.",
                {"[torch.einsum": "[q_rotary, torch.einsum", ", q_rotary], dim": "], dim"},
            ),
            Mistake("every head's query meets all heads' matrices.", {"thw,hwr": "thw,gwr"}),
        ),
    ),
    Exercise(
        solution=latent_twin,
        lesson=13,
        cases=twin_cases,
        run=lambda answer, **args: named(answer(*args.values(), weigh_values), "out", "lse"),
        oracle=twin_oracle,
        axes={"out": ("head", "column"), "lse": ("head",)},
        mistakes=(
            Mistake("the scores are not scaled.", {".T * scale": ".T"}),
            Mistake(
                "the scale is that of one model. Use the argument.",
                {".T * scale": ".T * 192**-0.5"},
            ),
            Mistake(
                "weigh_values takes scores, and does the softmax itself.",
                {"q @ rows.T * scale": "(q @ rows.T * scale).softmax(1)"},
            ),
            Mistake(
                "the values are whole rows. Keep the first `rank` columns.",
                {"rows[:, :rank]": "rows"},
            ),
            Mistake(
                "the scores leave out the rotary columns, so they know nothing of position.",
                {"q @ rows.T": "q[:, :rank] @ rows[:, :rank].T"},
            ),
            Mistake(
                "the scale is taken from the row's width. Use the one that is given: the model "
                "was trained with expanded keys.",
                {".T * scale": ".T * rows.shape[1] ** -0.5"},
            ),
            Mistake("the scores are divided by `scale`. Multiply.", {".T * scale": ".T / scale"}),
        ),
    ),
    Exercise(
        solution=expand_output,
        lesson=13,
        cases=output_cases,
        run=lambda answer, **args: {"values": answer(*args.values())},
        oracle=lambda out, value_up: {"values": (value_up * out[:, :, None]).sum(3)},
        axes={"values": ("token", "head", "column")},
        mistakes=(
            Mistake("value_up is transposed. Sum over its rank axis.", {"hwr": "hrw"}),
            Mistake("every head's average meets all heads' matrices.", {"thr,hwr": "thr,gwr"}),
            Mistake("the heads come first. The result starts with tokens.", {"->thw": "->htw"}),
        ),
    ),
    Exercise(
        solution=latent_scores,
        lesson=13,
        cases=score_cases,
        run=run_scores,
        oracle=score_oracle,
        axes={"scores": ("head", "token")},
        mistakes=(
            Mistake("the scores are not multiplied by `scale`.", {"(scale * 1.44": "(1.44"}),
            Mistake("the rotary product is left out.", {"products += tl": "products += 0 * tl"}),
            Mistake(
                "the scores are not in base 2. Multiply by log2(e).", {"1.4426950408889634": "1"}
            ),
            Mistake(
                "a row that is not live scores 0, which softmax would still weigh. Give it -inf.",
                {'float("-inf")': "0.0"},
            ),
            Mistake(
                "`live` hides heads. It belongs to the columns.", {"live[None, :]": "live[:, None]"}
            ),
        ),
    ),
]
EXERCISES = with_causes(EXERCISES, rules)
