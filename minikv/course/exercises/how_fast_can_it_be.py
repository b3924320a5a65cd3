"""Lesson 18: how fast can it be?"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from ...bench import roofline, timing
from ...engine import graphs
from ...kernels.attention import splits
from ..checking.exercise import Case, Exercise, Mistake, Values, listed_case, named
from ..checking.inputs import RandomInputs, output
from ..demos.stopwatch import ToyDevice
from .causes import how_fast_can_it_be as rules
from .causes import with_causes
from .shared.harnesses import call_count_splits
from .shared.solutions.speed import choose_splits


def work_cases(draws: RandomInputs) -> Iterator[Case]:
    names = ("seq_len", "query_len", "heads", "kv_heads", "width", "itemsize")
    for sizes in [
        (6, 1, 1, 1, 8, 1),
        (6, 1, 4, 2, 8, 2),
        (5, 2, 4, 2, 8, 2),
        (7, 7, 2, 2, 4, 4),
        (draws.integer(50, 90), draws.integer(3, 40), 9, 3, 64, 2),
    ]:
        yield listed_case(**dict(zip(names, sizes, strict=True)))


def work_oracle(
    seq_len: int, query_len: int, heads: int, kv_heads: int, width: int, itemsize: int
) -> Values:
    cache, q = torch.empty(2, seq_len, kv_heads, width), torch.empty(query_len, heads, width)
    seen = sum(position + 1 for position in range(seq_len - query_len, seq_len))
    return {"bytes": (cache.numel() + 2 * q.numel()) * itemsize, "flops": seen * heads * width * 4}


def timing_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, repeats, noise, compiled in [
        ("a steady device, and a kernel that is compiled already", 3, [0], True),
        ("the first call compiles", 1, [0], False),
        ("some calls are disturbed", 5, [900, 2, 0, 500, draws.integer(5, 200)], False),
    ]:
        args = {"repeats": repeats, "noise": noise, "compiled": compiled}
        yield Case(f"{name} ({repeats} repeats)", args)


def run_timing(answer: Any, repeats: int, noise: list[int], compiled: bool) -> Values:
    device, calls = ToyDevice(noise, compiled), []

    def noted(method: Callable[[], Any]) -> Callable[[], Any]:
        @wraps(method)
        def call() -> Any:
            calls.append(method.__name__[0])
            return method()

        return call

    methods = map(noted, (device.call, device.flush, device.synchronize, device.now))
    return {"the time": answer(*methods, repeats), "_calls": "".join(calls)}


def timing_oracle(repeats: int, noise: list[int], compiled: bool) -> Values:
    return {"the time": float(ToyDevice.COLD_US + torch.tensor(noise).median())}


def split_cases(draws: RandomInputs) -> Iterator[Case]:
    for seq_lens, wanted, shortest, most in [
        ([400, 400, 400, 400], 8, 16, 64),
        ([900, 40, 150, 110], 12, 16, 64),
        ([250, 50, 249, 451], 10, 16, 64),
        ([5000, 0, 1, 30], 16, 16, 8),
        ([100, 20, 60, 0], 64, 32, 64),
        ([15, 15, 7, 4], 4, 1, 64),
        ([7, 8, 12, 13], 8, 1, 64),
        ([100, 61, 30, 9], 40, 2, 64),
        ([100, 61, 30, 10], 40, 2, 64),
        ([draws.integer(100, 9000) for _ in range(4)], 66, 256, 64),
    ]:
        yield listed_case(seq_lens=seq_lens, wanted=wanted, shortest=shortest, most=most)


def split_oracle(seq_lens: list[int], wanted: int, shortest: int, most: int) -> Values:
    ideal = max(math.ceil(Fraction(sum(seq_lens), wanted)), shortest)
    nearest = (math.floor(Fraction(seq_len, ideal) + Fraction(1, 2)) for seq_len in seq_lens)
    return {"splits": [sorted([1, count, most])[1] for count in nearest]}


def run_count(answer: Any, seq_lens: list[int], wanted: int, shortest: int, most: int) -> Values:
    out, lengths = output(4, dtype=torch.int64), torch.tensor(seq_lens, dtype=torch.int32)
    call_count_splits[(1,)](answer, lengths, out, wanted, shortest, most, 4)
    return {"splits": out.tolist()}


def input_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, lengths in [
        ("every place is taken", [16, 13, 14, 15]),
        ("tables of different lengths", [9, 1, 16, 4]),
        ("fewer requests than the step before", [5, 12]),
        ("one request", [3]),
    ]:
        table, _ = draws.table(lengths, 4)
        page_tables = [pages[: math.ceil(n / 4)] for pages, n in zip(table, lengths, strict=True)]
        # Which places the step before had in use must not matter.
        earlier = {"seq_lens": [7, 0, 2, 11], "query_lens": [1, 0, 1, 1]}
        yield Case(
            f"{name} (page tables {page_tables}, lengths {lengths}, page size 4)",
            {
                "block_table": torch.full((4, 4), 77, dtype=torch.int32),
                **{
                    each: torch.tensor(values, dtype=torch.int32)
                    for each, values in earlier.items()
                },
                "page_tables": page_tables,
                "lengths": lengths,
            },
        )


def run_inputs(
    answer: Any, block_table: Tensor, seq_lens: Tensor, query_lens: Tensor,
    page_tables: list[list[int]], lengths: list[int],
) -> Values:  # fmt: skip
    given = [pages.copy() for pages in page_tables]
    answer(block_table, seq_lens, query_lens, given, lengths)
    return {
        "block_table": [block_table[r, : len(p)].tolist() for r, p in enumerate(page_tables)],
        "seq_lens": seq_lens,
        "query_lens": query_lens,
        "page_tables, which must not change,": given,
        "_whole table": block_table,
    }


def input_oracle(page_tables: list[list[int]], lengths: list[int], **_: Any) -> Values:
    seq_lens = torch.tensor([*lengths, 0, 0, 0][:4])
    return {
        "block_table": page_tables,
        "seq_lens": seq_lens,
        "query_lens": (seq_lens > 0).long(),
        "page_tables, which must not change,": page_tables,
    }


ROUNDS_DOWN = "a request's share is rounded down. Add half of the ideal length before you divide."
ROUNDS_UP = "a request's share is rounded up, which makes too many splits. Take the nearest."
NO_SPLIT = "a short request gets no split at all, so nothing would write its output."
TOO_SHORT = "the ideal length may fall below the shortest, which makes many tiny splits."
ODD_HALF = (
    "a share just under a half goes up when the ideal length is odd, as 7 / 5 = 1.4 does to 2. "
    "The half that you add before dividing must be rounded down."
)
HALVED = (
    "the causal mask is taken to hide half of all pairs. It hides only pairs of two new tokens: "
    "every query sees all the older keys, and its own."
)
PAIRS = "query_len * seq_len - query_len * (query_len - 1) // 2"
IDEAL_DOWN = "the ideal length is rounded down. Round it up."

EXERCISES = [
    Exercise(
        solution=roofline.attention_work,
        lesson=18,
        cases=work_cases,
        run=lambda answer, **args: named(answer(*args.values()), "bytes", "flops"),
        oracle=work_oracle,
        mistakes=(
            Mistake("only the keys are counted. There are as many values.", {"2 * seq": "seq"}),
            Mistake("the output, or the queries, are not counted.", {"2 * query": "query"}),
            Mistake("the cache is counted for each query head.", {"* kv_heads": "* heads"}),
            Mistake("a pair is two products, each of 2 * width flops.", {"4 * pairs": "2 * pairs"}),
            Mistake(
                "every query is taken to see every key. A new token does not see later ones.",
                {" - query_len * (query_len - 1) // 2": ""},
            ),
            Mistake(
                "the flops are counted for each KV head. Query heads share keys, but not products.",
                {"pairs * heads": "pairs * kv_heads"},
            ),
            Mistake(HALVED, {PAIRS: "query_len * seq_len // 2"}),
            Mistake(
                "a query is taken to see half of the keys on average, which holds only if all "
                "tokens are new. Every query sees all the older keys.",
                {PAIRS: "query_len * (seq_len + 1) // 2"},
            ),
            Mistake("it counts numbers, not bytes. Each takes itemsize.", {" * itemsize": ""}),
            Mistake("a token sees itself too.", {"(query_len - 1)": "(query_len + 1)"}),
            Mistake("the queries and the output are left out.", {" + 2 * query_len * heads": ""}),
            Mistake(
                "a query and an output are counted for every token. Only new tokens have them.",
                {"2 * query_len * heads": "2 * seq_len * heads"},
            ),
            Mistake(
                "the queries and the output are counted for each KV head. Every head has its own.",
                {"query_len * heads": "query_len * kv_heads"},
            ),
            Mistake("the flops are those of one head.", {"pairs * heads": "pairs"}),
        ),
    ),
    Exercise(
        solution=timing.time_fairly,
        lesson=18,
        cases=timing_cases,
        run=run_timing,
        oracle=timing_oracle,
        mistakes=(
            Mistake(
                "the clock is read while the work is still queued. Synchronize first.",
                {"call()\n        synchronize()": "call()"},
            ),
            Mistake(
                "the flush is still running when the clock starts. Synchronize after it.",
                {"flush()\n        synchronize()": "flush()"},
            ),
            Mistake("the call finds its data in L2. Flush before each.", {"flush()\n": "pass\n"}),
            Mistake(
                "L2 is flushed only once, but every call fills it again. Flush in the loop.",
                {"        flush()\n": "", "times = []": "times = []\n    flush()"},
            ),
            Mistake("it takes the middle time without sorting them.", {"sorted(times)": "times"}),
            Mistake("the call that compiles is timed.", {"call()\n    times": "times"}),
            Mistake(
                "it takes the mean, which one disturbed call spoils. Take the median.",
                {"sorted(times)[repeats // 2]": "sum(times) / repeats"},
            ),
            Mistake("it takes the best time, not the median.", {"[repeats // 2]": "[0]"}),
        ),
    ),
    Exercise(
        solution=choose_splits,
        lesson=18,
        cases=split_cases,
        run=lambda answer, **args: {"splits": answer(*args.values())},
        oracle=split_oracle,
        mistakes=(
            Mistake(ROUNDS_DOWN, {" + ideal // 2": ""}),
            Mistake(ROUNDS_UP, {"ideal // 2": "ideal - 1"}),
            Mistake(NO_SPLIT, {"ideal, 1)": "ideal, 0)"}),
            Mistake(ODD_HALF, {"ideal // 2": "(ideal + 1) // 2"}),
            Mistake(IDEAL_DOWN, {" + wanted - 1": ""}),
            Mistake(TOO_SHORT, {"wanted, shortest)": "wanted, 1)"}),
            Mistake(
                "Python's round sends a half to the even neighbour. Use whole numbers and //.",
                {"(seq_len + ideal // 2) // ideal": "round(seq_len / ideal)"},
            ),
            Mistake(
                "the ideal length is left as a fraction. Round it up.",
                {"(sum(seq_lens) + wanted - 1) // wanted": "sum(seq_lens) / wanted", "// 2": "/ 2"},
            ),
            Mistake(
                "the ideal length gets 1 added even when it is exact. Round up; do not add 1.",
                {"wanted - 1": "wanted"},
            ),
            Mistake(
                "`shortest` is used as a ceiling. It is a floor, so take the larger.",
                {"ideal = max(": "ideal = min("},
            ),
        ),
    ),
    Exercise(
        solution=splits.count_splits,
        lesson=18,
        cases=split_cases,
        run=run_count,
        oracle=split_oracle,
        mistakes=(
            Mistake(ROUNDS_DOWN, {" + ideal // 2": ""}),
            Mistake(ROUNDS_UP, {"ideal // 2": "ideal - 1"}),
            Mistake(NO_SPLIT, {"ideal, 1)": "ideal, 0)"}),
            Mistake(TOO_SHORT, {"WANTED), SHORTEST)": "WANTED), 1)"}),
            Mistake(ODD_HALF, {"ideal // 2": "(ideal + 1) // 2"}),
            Mistake(IDEAL_DOWN, {"tl.cdiv(": "(", "axis=0), WANTED": "axis=0) // WANTED"}),
            Mistake(
                "a request gets more than MOST, which the merge cannot hold.",
                {"1), MOST": "1), 999"},
            ),
        ),
    ),
    Exercise(
        solution=graphs.fill_inputs,
        lesson=18,
        cases=input_cases,
        run=run_inputs,
        oracle=input_oracle,
        axes=dict.fromkeys(("seq_lens", "query_lens"), ("place",)),
        mistakes=(
            Mistake(
                "the spare places keep an earlier step's requests, which would write their pages.",
                {"seq_lens[count:], query_lens[count:] = 0, 0": "pass"},
            ),
            Mistake(
                "a spare place keeps an earlier request's length. Clear seq_lens too.",
                {"seq_lens[count:], query_lens[count:] = 0, 0": "query_lens[count:] = 0"},
            ),
            Mistake(
                "the new token is added to the lengths, which count it already.",
                {"tensor(lengths)": "tensor(lengths) + 1"},
            ),
            Mistake(
                "a spare place has a new token but no page for it. Clear query_lens too.",
                {"= 0, 0": "= 0, 1"},
            ),
            Mistake(
                "`seq_lens = ...` makes a new tensor, which the graph knows nothing of. Assign to "
                "a slice of the old one.",
                {"seq_lens[:count], q": "seq_lens, q"},
            ),
            Mistake(
                "query_lens is cleared for spare places, but never set for those in use.",
                {", query_lens[:count] = torch.tensor(lengths), 1": " = torch.tensor(lengths)"},
            ),
        ),
    ),
]
EXERCISES = with_causes(EXERCISES, rules)
