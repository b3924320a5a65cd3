"""Lesson 21: sliding windows."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ...cache.hybrid.rules import free_behind, longest_hit
from ...kernels.window.kernel import window_step
from ...kernels.window.reference import add_sinks
from ..checking.exercise import Case, Exercise, Mistake, Values, WrongShape, listed_case
from ..checking.inputs import RandomInputs, output
from .causes import sliding_windows as rules
from .causes import with_causes
from .shared.harnesses import call_window_step

TILE = 8


def step_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, tokens, first, history, window in [
        ("no history", [0, 1, 2, 3], 0, 0, 2),
        ("a history of 4", [0, 1, 2, 3], 0, 4, 3),
        ("a window longer than the request", [0, 1, 2, 3], 0, 2, 50),
        ("a window of one key", [4, 5, 6, 7], 8, 6, 1),
        ("three heads to a token", [0, 0, 0, 1, 1, 1, 2, 2], 16, draws.integer(40, 44), 22),
        ("rows in any order", draws.pages(4, 7), 43, 44, 4),
    ]:
        sizes = f"positions {first} to {first + TILE - 1}, history {history}, window {window}"
        rows = torch.tensor(tokens, dtype=torch.int32)
        args = {"tokens": rows, "first": first, "history": history, "window": window}
        yield Case(f"{name} (tokens {tokens}, {sizes})", args)


def run_step(answer: Any, tokens: Tensor, first: int, history: int, window: int) -> Values:
    out = output(len(tokens), TILE, dtype=torch.int32)
    sizes = torch.tensor([history, window], dtype=torch.int32)
    call_window_step[(1,)](answer, tokens, first, sizes, out, len(tokens), TILE)
    return {"visible": out == 1}


def step_oracle(tokens: Tensor, first: int, history: int, window: int) -> Values:
    size = max(first + TILE, history + int(tokens.max()) + 1)
    band = torch.ones(size, size).tril().triu(1 - window).bool()
    return {"visible": band[history + tokens, first : first + TILE]}


def sink_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, tokens, heads, shift in [
        ("one head", 1, 1, 0),
        ("three tokens and two heads", 3, 2, 0),
        ("as many tokens as heads and columns", 4, 4, 1),
        ("scores and sinks near 300", 2, 3, 300),
        ("scores and sinks near -300", 2, 3, -300),
    ]:
        scores, sinks = draws.normal(tokens, heads, 5) + shift, draws.normal(heads) + shift + 1
        values = draws.normal(5, 4)
        yield Case(name, {"scores": scores, "values": values, "sinks": sinks})
    sinks = draws.normal(3) + torch.tensor([300, 0, -300])
    args = {"scores": draws.normal(2, 3, 5) + sinks[:, None], "values": values, "sinks": sinks}
    yield Case("one head near 300, one near 0 and one near -300", args)
    args = {"scores": draws.normal(2, 3, 5), "values": values, "sinks": sinks}
    yield Case("sinks 300 above the scores, near them, and 300 below", args)


def run_sinks(answer: Any, scores: Tensor, values: Tensor, sinks: Tensor) -> Values:
    return {"out": answer(scores.softmax(2) @ values, scores.logsumexp(2), sinks.clone())}


def sink_oracle(scores: Tensor, values: Tensor, sinks: Tensor) -> Values:
    both = torch.cat([scores, sinks.expand(len(scores), -1)[..., None]], dim=2)
    return {"out": both.softmax(2)[..., :-1] @ values}


def behind_cases(draws: RandomInputs) -> Iterator[Case]:
    for holes, computed, window, size in [
        (0, 14, 4, 4),
        (1, 13, 6, 4),
        (0, 12, 6, 4),
        (0, 9, 6, 4),
        (0, 5, 12, 4),
        (2, 14, 6, 4),
        (0, 8, 1, 4),
        (1, draws.integer(15, 22), 5, 3),
        (0, 6, 3, 1),
        (0, 9, 12, 4),
        (0, 3, 6, 1),
    ]:
        pages = draws.pages(-(-computed // size), 9)
        table = [-1] * holes + pages[holes:]
        yield listed_case(page_table=table, computed=computed, window=window, page_size=size)
    yield listed_case(page_table=[3, 0, 5, 1, 2], computed=10, window=2, page_size=4)


def run_behind(answer: Any, page_table: list[int], **sizes: int) -> Values:
    freed = answer(table := page_table.copy(), *sizes.values())
    if not isinstance(freed, list):
        raise WrongShape(f"It should return a list of the freed pages, not {freed!r:.40}.")
    return {"page_table": str(table), "the freed pages": str(sorted(freed))}


def behind_oracle(page_table: list[int], computed: int, window: int, page_size: int) -> Values:
    ahead = range(computed, len(page_table) * page_size + 1)
    read = {key // page_size for query in ahead for key in range(query - window + 1, query + 1)}
    table = [page if entry in read else -1 for entry, page in enumerate(page_table)]
    freed = sorted(set(page_table) - {*table, -1})
    return {"page_table": str(table), "the freed pages": str(freed)}


def hit_cases(draws: RandomInputs) -> Iterator[Case]:
    examples: list[tuple[list[str], list[int | None], int]] = [
        (["1101"], [None], 4),
        (["0011"], [5], 4),
        (["0101"], [6], 4),
        (["10110"], [9], 4),
        (["1110", "0101"], [None, 4], 4),
        (["1100", "1011"], [9, None], 4),
        (["0110", "1011", "1111"], [2, 3, None], 2),
        (["0111", "1111"], [None, 4], 4),
        (["1111", "1101"], [None, 5], 2),
        (["001011", "111110"], [6, None], 4),
        (["111110", "001011"], [None, 6], 4),
        (["011"], [None], 1),
        (["01"], [5], 1),
        (["", ""], [None, 4], 4),
    ]
    for rows, windows, size in examples:
        cached = [[bit == "1" for bit in row] for row in rows]
        yield Case(*_hit_case(cached, windows, size))
    for length in (12, 12, draws.integer(13, 25), draws.integer(25, 40)):
        cached = [[draws.integer(0, 4) > 0 for _ in range(length)] for _ in range(2)]
        yield Case(*_hit_case(cached, [draws.integer(2, 5), draws.integer(5, 9)], 3))


def _hit_case(cached: list[list[bool]], windows: list[Any], size: int) -> tuple[str, Values]:
    name = f"cached {[list(map(int, row)) for row in cached]}, windows {windows}, page_size {size}"
    return name, {"cached": cached, "windows": windows, "page_size": size}


def hit_oracle(cached: list[list[bool]], windows: list[int | None], page_size: int) -> Values:
    hits = range(len(cached[0]) + 1)
    return {"the hit": max(n for n in hits if not rules.lacking(n, cached, windows, page_size))}


EXERCISES = [
    Exercise(
        solution=window_step,
        lesson=21,
        cases=step_cases,
        run=run_step,
        oracle=step_oracle,
        axes={"visible": ("row", "column")},
        mistakes=(
            Mistake(
                "a query sees one key too many. Its own counts as one of the `window`.",
                {"age < window": "age <= window"},
            ),
            Mistake(
                "a query sees later tokens. This step replaces the causal one, and must hide them.",
                {"(age >= 0) & ": ""},
            ),
            Mistake(
                "a token's index among the new ones is used as its position. Add the history.",
                {"(history + tokens)": "tokens"},
            ),
        ),
    ),
    Exercise(
        solution=add_sinks,
        lesson=21,
        cases=sink_cases,
        run=run_sinks,
        oracle=sink_oracle,
        axes={"out": ("token", "head", "column")},
        mistakes=(
            Mistake(
                "the output is scaled by the sink's share. It must be by the real keys' share.",
                {"lse - sinks": "sinks - lse"},
            ),
            Mistake(
                "exp of a score in the hundreds overflows or vanishes. Subtract first.",
                {"torch.sigmoid(lse - sinks)": "(lse.exp() / (lse.exp() + sinks.exp()))"},
            ),
            Mistake(
                "the sink's score is taken as 0 for every head.", {"(lse - sinks)": "(lse - 0)"}
            ),
        ),
    ),
    Exercise(
        solution=free_behind,
        lesson=21,
        cases=behind_cases,
        run=run_behind,
        oracle=behind_oracle,
        mistakes=(
            Mistake(
                "a page is kept one token too long. The next token is at position `computed`, and "
                "is itself one of the keys in its window.",
                {"computed + 1 - window": "computed - window"},
            ),
            Mistake(
                "-1 is returned as a page. That entry's page was freed by an earlier call.",
                {" if page != -1": ""},
            ),
            Mistake(
                "the entries are removed, so every later position would find the wrong page.",
                {"[-1] * first": "[]"},
            ),
        ),
    ),
    Exercise(
        solution=longest_hit,
        lesson=21,
        cases=hit_cases,
        run=lambda answer, cached, windows, page_size: {
            "the hit": answer([row.copy() for row in cached], windows.copy(), page_size)
        },
        oracle=hit_oracle,
        mistakes=(
            Mistake(
                "a windowed group must have every page from the start. It reads only its window.",
                {"0 if w is None else": "0 if True else"},
            ),
            Mistake(
                "a window is taken to reach one token further back than it does. The first token "
                "after the hit is itself one of its keys.",
                {"page_size + 1 - w": "page_size - w"},
            ),
            Mistake(
                "it stops at the first length that fails. With a window, a longer hit may work.",
                {"best = pages\n": "best = pages\n        else:\n            break\n"},
            ),
        ),
    ),
]
EXERCISES = with_causes(EXERCISES, rules)
