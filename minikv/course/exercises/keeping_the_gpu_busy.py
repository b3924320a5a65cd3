"""Lesson 20: keeping the GPU busy."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations, count, pairwise
from typing import Any

import torch
from torch import Tensor

from ...kernels.attention.reference import merge_twin, weigh_values
from ...kernels.planned import work
from ..checking.exercise import Case, Exercise, Fault, Mistake, Values, WrongShape, listed_case
from ..checking.inputs import RandomInputs
from ..demos.overlap import SimulatedEngine
from .causes import keeping_the_gpu_busy as rules
from .causes import with_causes
from .shared.solutions.attention import attend_one_token, cascade_decode
from .shared.solutions.speed import run_ahead

Pair = tuple[Tensor, Tensor]


def loop_cases(draws: RandomInputs) -> Iterator[Case]:
    for steps, schedule_us, pass_us in [
        (1, 300, 1000), (3, 300, 1000), (5, 900, 400), (0, 300, 1000),
        (draws.integer(6, 40), 10 * draws.integer(10, 40), 10 * draws.integer(90, 200)),
    ]:  # fmt: skip
        yield listed_case(steps=steps, schedule_us=schedule_us, pass_us=pass_us)


def run_loop(answer: Any, steps: int, schedule_us: int, pass_us: int) -> Values:
    answer(engine := SimulatedEngine(steps, schedule_us, pass_us=pass_us))
    calls = [span.name for span in engine.timeline.spans.values() if span.lane == "host"]
    return {
        "the steps that were updated": sum(call.startswith("update") for call in calls),
        "the time in µs": float(engine.timeline.total_us),
        "_calls": calls,
    }


def loop_oracle(steps: int, schedule_us: int, pass_us: int) -> Values:
    """Either the device sets the pace or the host does, with one pass at the end to wait for."""
    before, after = schedule_us + 200, 200
    device, host = before + steps * pass_us + after, steps * (before + after)
    if steps > 1:
        host += max(pass_us - after, 0)
    time = max(device, host) if steps else 0
    return {"the steps that were updated": steps, "the time in µs": float(time)}


def balance_cases(draws: RandomInputs) -> Iterator[Case]:
    for lengths, places, shortest in [
        ([40, 40, 40], 3, 16),
        ([30, 100, 20], 3, 16),
        ([70, 10, 90, 130], 6, 16),
        ([100, 20, 60], 50, 32),
        ([0, 500, 7], 4, 16),
        ([34, 33, 33], 3, 1),
        ([99, 100], 9, 50),
        ([115], 7, 16),
        ([122], 7, 16),
        ([65], 4, 64),
        ([100, 101], 4, 51),
        ([], 4, 16),
        ([draws.integer(10, 9000) for _ in range(5)], draws.integer(8, 20), 128),
    ]:
        yield listed_case(lengths=lengths, places=places, shortest=shortest)


def run_balance(answer: Any, lengths: list[int], places: int, shortest: int) -> Values:
    items = answer(given := lengths.copy(), places, shortest)
    if not isinstance(items, list) or any(_sizes(item) != [int] * 3 for item in items):
        raise WrongShape("It should return a list of (tile, split, num_splits), all of them ints.")
    if given != lengths:
        raise Fault(f"`lengths` was changed to {given}.", "the list is the caller's. Sort a copy.")
    if stray := [item for item in items if not 0 <= item[0] < len(lengths)]:
        raise Fault(f"{stray[0]} names no tile.", "an item starts with its tile's index.")
    counts = []
    for tile in range(len(lengths)):
        own = sorted(tuple(item[1:]) for item in items if item[0] == tile)
        if own != [(split, len(own)) for split in range(len(own))]:
            cause = "a tile with n splits needs one item for each split from 0 to n - 1."
            raise Fault(f"Tile {tile} has the (split, num_splits) {own}.", cause)
        counts.append(len(own))
    sizes = [Fraction(lengths[tile], splits) for tile, _, splits in items]
    ordered = all(first >= second for first, second in pairwise(sizes))
    tiles = [tile for tile, _, _ in items]
    return {"the splits of each tile": counts, "longest first": ordered, "_tiles": tiles}


def balance_oracle(lengths: list[int], places: int, shortest: int) -> Values:
    limit = max(Fraction(sum(lengths), places), Fraction(shortest))
    counts = [next(n for n in count(1) if Fraction(length, n) <= limit) for length in lengths]
    return {"the splits of each tile": counts, "longest first": True}


def cascade_cases(draws: RandomInputs) -> Iterator[Case]:
    for shared, lengths, heads in [
        (6, [2], 2),
        (6, [3, 3], 2),
        (40, [1, 9, 4], 4),
        (2, [30, 1], 4),
    ]:
        q = 2 * draws.normal(len(lengths), heads, 8)
        prefix, *own = (draws.normal(2, tokens, 2, 8) for tokens in (shared, *lengths))
        name = f"a prefix of {shared} tokens, then {lengths} of their own, heads {heads}/2"
        yield Case(name, {"q": q, "prefix": prefix, "own": own})


def run_cascade(answer: Any, q: Tensor, prefix: Tensor, own: list[Tensor]) -> Values:
    read, pairs, merged = [], [], []

    def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Pair:
        if queries.dim() != 3 or queries.shape[1:] != q.shape[1:]:
            cause = "attend takes [count, heads, width], also for one query."
            raise Fault(f"attend was given queries of the shape {list(queries.shape)}.", cause)
        read.append(len(keys))
        pairs.append(len(queries) * len(keys))
        keys, values = (x.repeat_interleave(q.shape[1] // 2, dim=1) for x in (keys, values))
        scores = torch.einsum("qhd,khd->hqk", queries, keys) / q.shape[2] ** 0.5
        out, lse = weigh_values(scores, values.transpose(0, 1))
        return out.transpose(0, 1), lse.T

    def merge(out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor) -> Pair:
        shapes = [list(x.shape) for x in (out_a, lse_a, out_b, lse_b)]
        if shapes[:2] != shapes[2:] or shapes[0][:-1] != shapes[1]:
            cause = "merge takes (out, lse, out, lse), and both halves for the same queries."
            raise Fault(f"merge was given the shapes {shapes}.", cause)
        merged.append(1)
        return merge_twin(out_a, lse_a, out_b, lse_b)

    out = answer(q, tuple(prefix), [tuple(each) for each in own], attend, merge)
    counts = {"the keys given to attend": sum(read), "the query-key pairs": sum(pairs)}
    return {"out": out, **counts, "_merges": len(merged)}


def cascade_oracle(q: Tensor, prefix: Tensor, own: list[Tensor]) -> Values:
    outs = [attend_one_token(x, *torch.cat([prefix, kv], 1)) for x, kv in zip(q, own, strict=True)]
    return {
        "out": torch.stack(outs),
        "the keys given to attend": sum(x.shape[1] for x in (prefix, *own)),
        "the query-key pairs": sum(prefix.shape[1] + x.shape[1] for x in own),
    }


def group_cases(draws: RandomInputs) -> Iterator[Case]:
    a, b = list(range(20, 20 + draws.integer(4, 9))), list(range(40, 40 + draws.integer(10, 19)))
    for tables in [
        [[1, 2, 3], [1, 2, 4]],
        [[1, 2], [3, 4], [5]],
        [[1, 2, 3], [4, 5, 6], [1, 2, 7], [4, 8]],
        [[1, 2, 3, 4], [1, 2, 3, 5], [1, 6], [7]],
        [[1, 2, 3, 4], [1, 2, 3, 5], [1, 2, 6], [1, 2, 7]],
        [[1, 2, 3], [1, 2, 3], [1, 2], []],
        [[1, 8, 3], [2, 8, 3]],
        [],
        [[1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 9], [1, 2, 3, 4, 5, 6, 7, 8]],
        [[1, 2, 3, 4, 5], [1, 2, 3, 4, 6], [1, 2, 9], [1, 2, 3, 4]],
        [[9, *a, 1], [9, *b, 2], [9, *a, 3], [9, 4], [9, *b, 5], [9, *a, 6]],
        [[0, 1, *b, 2], [0, 1, 3], [0, 4], [0, 1, *b, 5], [0, 1, 6]],
    ]:
        yield listed_case(tables=tables)
    common, others = draws.integer(1, 4), draws.integer(1, 4)
    for margin in (-1, 1):  # a pair alone saves one read less than all together, or one more
        pair = [[*range(common * (others + 1) + margin), last] for last in (90, 91)]
        rest = [[*range(common), 50 + other] for other in range(others)]
        yield listed_case(tables=pair + rest)
        yield listed_case(tables=rest + pair)
    long = [[*range(1200), last] for last in (2000, 2001)]
    yield Case("two tables that share 1,200 pages", {"tables": long})


def run_groups(answer: Any, tables: list[list[int]]) -> Values:
    groups = answer(given := [table.copy() for table in tables])
    if not isinstance(groups, list) or any(_sizes(group) != [int, list] for group in groups):
        raise WrongShape("It should return a list of (pages, requests): an int, and a list.")
    if given != tables:
        raise Fault("The tables were changed.", "they are the scheduler's. Leave them as they are.")
    members = [request for _, requests in groups for request in requests]
    if not set(members) <= set(range(len(tables))):
        raise Fault(f"The groups are {groups}.", "a request is named by its index among `tables`.")
    if len(set(members)) < len(members):
        cause = "a request is in two groups. Take a group or the groups within it, not both."
        raise Fault(f"The groups are {groups}.", cause)
    for pages, requests in groups:
        if pages < 1 or len(requests) < 2:
            cause = "a group needs two requests and a page. Leave the others out."
            raise Fault(f"The group {pages, requests} saves nothing.", cause)
        holders = _holders(tables, tables[requests[0]][:pages])
        if pages > len(tables[requests[0]]) or not set(requests) <= set(holders):
            cause = (
                "pages count from the start, up to the first at which any member differs or ends."
            )
            raise Fault(f"Requests {requests} do not begin with the same {pages} pages.", cause)
        if others := sorted(set(holders) - set(requests)):
            cause = "a group must hold every request whose table begins with its pages."
            raise Fault(f"The group {pages, requests} lacks request {others[0]}.", cause)
    saved = sum(pages * (len(requests) - 1) for pages, requests in groups)
    return {"the reads saved": saved, "_groups": [[pages, each] for pages, each in groups]}


def group_oracle(tables: list[list[int]]) -> Values:
    """Try every set of the groups that are allowed."""
    prefixes = [table[:pages] for table in tables for pages in range(1, len(table) + 1)]
    saving = {tuple(_holders(tables, prefix)): len(prefix) for prefix in sorted(prefixes, key=len)}
    groups, best = [group for group in saving if group[1:]], 0
    for chosen in (c for size in range(len(groups)) for c in combinations(groups, size + 1)):
        if len(set().union(*chosen)) == sum(map(len, chosen)):
            best = max(best, sum(saving[group] * (len(group) - 1) for group in chosen))
    return {"the reads saved": best}


def _holders(tables: list[list[int]], prefix: list[int]) -> list[int]:
    return [request for request, table in enumerate(tables) if table[: len(prefix)] == prefix]


def _sizes(item: object) -> list[type] | None:
    return list(map(type, item)) if isinstance(item, tuple | list) else None


MERGED = "merge(shared_out, shared_lse, torch.cat(outs), torch.cat(lses))[0]"
LAST_UPDATE = "\n    if running is not None:"

EXERCISES = [
    Exercise(
        solution=run_ahead,
        lesson=20,
        cases=loop_cases,
        run=run_loop,
        oracle=loop_oracle,
        mistakes=(
            Mistake(
                "each step is waited for before the next is scheduled, so the two take turns.",
                {"running = step": "engine.update(step)"},
            ),
            Mistake(
                "the last step is launched, but never taken in. Update it after the loop.",
                {LAST_UPDATE: "\n    if False:"},
            ),
            Mistake(
                "step 0 is taken for the end. Test for None: 0 is false too.",
                {"engine.schedule()) is not None:": "engine.schedule()):"},
            ),
        ),
    ),
    Exercise(
        solution=work.balance_work,
        lesson=20,
        cases=balance_cases,
        run=run_balance,
        oracle=balance_oracle,
        mistakes=(
            Mistake(
                "the count is rounded down, which leaves splits above the limit. Round up.",
                {"-(-length * places // total)": "length * places // total"},
            ),
            Mistake(
                "`shortest` is ignored, so a small batch is cut into tiny splits.",
                {"shortest * places)": "1)"},
            ),
            Mistake(
                "a tile with no keys gets no item, so nothing would write its output.",
                {"total), 1)": "total), 0)"},
            ),
            Mistake(
                "the items are ordered by their tiles' lengths. A split's own length counts.",
                {" / counts[tile])": ")"},
            ),
            Mistake("the shortest items come first.", {": -lengths": ": lengths"}),
        ),
    ),
    Exercise(
        solution=cascade_decode,
        lesson=20,
        cases=cascade_cases,
        run=run_cascade,
        oracle=cascade_oracle,
        axes={"out": ("request", "head", "column")},
        mistakes=(
            Mistake(
                "the two results are averaged. Each must count by its LSE, as in `merge`.",
                {MERGED: "(shared_out + torch.cat(outs)) / 2"},
            ),
            Mistake("every request attends to the first one's own tokens.", {"own[r]": "own[0]"}),
            Mistake(
                "the first request's query is used on everyone's own tokens.", {"r : r + 1": ":1"}
            ),
        ),
    ),
    Exercise(
        solution=work.find_groups,
        lesson=20,
        cases=group_cases,
        run=run_groups,
        oracle=group_oracle,
        mistakes=(
            Mistake(
                "requests stay together as soon as they share a page. Smaller groups with longer "
                "prefixes may save more.",
                {"> saved": "> 0"},
            ),
            Mistake(
                "the smaller groups are always taken. One large group with a shorter prefix may "
                "save more.",
                {"> saved else": "> 0 and not apart else"},
            ),
            Mistake(
                "a group is taken to save its pages for each member. One must still read them.",
                {"(len(requests) - 1) >": "len(requests) >"},
            ),
        ),
    ),
]
EXERCISES = with_causes(EXERCISES, rules)
