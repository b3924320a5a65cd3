"""Lesson 24: real traffic."""

import sys
from collections.abc import Iterator
from itertools import count
from types import FrameType
from typing import Any

from ...cache import CachingTable
from ...serving.hits import serve_prompt
from ...serving.policies import next_uses
from ...serving.routing import choose_replica
from ..checking.exercise import Case, Exercise, Fault, Mistake, Values, WrongShape, listed_case
from ..checking.inputs import RandomInputs
from .causes import real_traffic as rules
from .causes import with_causes
from .shared.solutions.reuse import stack_depths

Prompts = list[list[int]]
STEPS = 30  # for each block, on average. Looks at a block and lines run each have this limit


def conversations(draws: RandomInputs, number: int) -> Prompts:
    """Each prompt goes on from a part of an earlier one, and has up to 5 blocks."""
    prompts, fresh = [[0]], count(1)
    for _ in range(number):
        start = prompts[draws.integer(0, len(prompts))][: draws.integer(0, 4)]
        prompts.append(start + [next(fresh) for _ in range(draws.integer(1, 3))])
    return prompts


def serve_cases(draws: RandomInputs) -> Iterator[Case]:
    for prompts, pages in [
        ([[1, 2, 3]], 8),
        ([[1, 2, 3], [1, 2, 7]], 8),
        ([[1, 2], [1, 2], [1]], 8),
        ([[1, 2, 3], [1, 2, 3, 4], [1, 2, 3, 4]], 4),
        ([[1, 2, 3], [4, 5], [1, 2, 3]], 4),
        (conversations(draws, 9), 7),
    ]:
        yield listed_case(prompts=prompts, pages=pages)


def run_serve(answer: Any, prompts: Prompts, pages: int) -> Values:
    table, hits = CachingTable(pages, 1), []
    for blocks in prompts:
        hits.append(answer(table, blocks.copy()))
        if table.pages:
            cause = "the request is not released, so its pages can never be evicted."
            raise Fault(f"After {blocks}, the table still has a request.", cause)
        if (kept := table.tree.peek(blocks)[0]) < len(blocks):
            cause = "publish needs the whole prompt, hits included, once every block has a page."
            raise Fault(f"After {blocks}, the prefix cache has {kept} of its blocks.", cause)
    return {"the hits": hits, "the pages cached at the end": table.tree.idle_pages}


def serve_oracle(prompts: Prompts, pages: int) -> Values:
    """A cache is a set of prefixes, each with when it was last used."""
    used: dict[tuple[int, ...], int] = {}
    hits = []
    for time, blocks in enumerate(prompts):
        prefixes = [tuple(blocks[: end + 1]) for end in range(len(blocks))]
        hits.append(sum(prefix in used for prefix in prefixes))
        used |= dict.fromkeys(prefixes, time)
        while len(used) > pages:
            del used[min(used, key=lambda prefix: (used[prefix], -len(prefix)))]
    return {"the hits": hits, "the pages cached at the end": len(used)}


def depth_cases(draws: RandomInputs) -> Iterator[Case]:
    for prompts in [
        [[1], [1]],
        [[1], [2], [3], [1]],
        [[1, 2, 3], [1, 2, 3]],
        [[1], [2], [2], [2], [1]],
        [[1], [2], [1], [2], [1]],
        [[1, 2], [3], [1, 2]],
        [[1, 2], [1, 3], [4], [1, 2, 5]],
        [],
        conversations(draws, 8),
    ]:
        yield listed_case(prompts=prompts)


def run_per_block(answer: Any, prompts: Prompts) -> Values:
    result = answer(given := [prompt.copy() for prompt in prompts])
    if given != prompts:
        raise Fault(f"`prompts` was changed to {given}.", "the trace is the caller's. Copy it.")
    if not isinstance(result, list) or not all(isinstance(each, list) for each in result):
        raise WrongShape("It should return a list for each prompt, in one list.")
    return {"the result": result}


def depth_oracle(prompts: Prompts) -> Values:
    """Try a cache of every size."""
    sizes = range(1, sum(map(len, prompts)) + 1)
    hits = {size: serve_oracle(prompts, size)["the hits"] for size in sizes}
    depths = [
        [next((size for size in sizes if hits[size][i] > j), None) for j in range(len(prompt))]
        for i, prompt in enumerate(prompts)
    ]
    return {"the result": depths}


def use_cases(draws: RandomInputs) -> Iterator[Case]:
    for prompts in [
        [[1], [1]],
        [[1, 2], [1, 3], [1, 2]],
        [[5], [6], [5], [7], [5]],
        [[0, 1, 2], [3], [0], [0, 1, 4], [3, 5]],
        [],
    ]:
        yield listed_case(prompts=prompts)
    yield Case("a trace of 400 prompts", {"prompts": conversations(draws, 399)})
    yield Case("1,000 prompts that begin alike", {"prompts": [[0, n + 1] for n in range(1000)]})


def run_uses(answer: Any, prompts: Prompts) -> Values:
    looks, lines, most = count(), count(), STEPS * sum(map(len, prompts))

    def step(steps: Iterator[int]) -> None:
        if next(steps) > most > 1000:
            cause = (
                "it searches through the prompts or the uses again for each block, so ten times "
                "the trace takes a hundred times as long. Go through once, and remember in a dict."
            )
            raise Fault(f"It takes more than {STEPS} steps for each block.", cause)

    class Block(int):
        def __eq__(self, other: object) -> bool:
            step(looks)
            return int(self) == other

        def __hash__(self) -> int:
            step(looks)
            return int(self)

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            step(lines)
        return trace if frame.f_code.co_filename == answer.__code__.co_filename else None

    given: Prompts = [list(map(Block, prompt)) for prompt in prompts]
    if sys.gettrace() is None and hasattr(answer, "__code__"):  # a debugger keeps its place
        sys.settrace(trace)
    try:
        return run_per_block(answer, given)
    finally:
        if sys.gettrace() is trace:
            sys.settrace(None)


def use_oracle(prompts: Prompts) -> Values:
    end = len(prompts)
    uses = [
        [next((k for k in range(i + 1, end) if block in prompts[k]), end) for block in prompt]
        for i, prompt in enumerate(prompts)
    ]
    return {"the result": uses}


def replica_cases(draws: RandomInputs) -> Iterator[Case]:
    for matches, loads, slack in [
        ([0, 5, 2], [3, 3, 3], 2),
        ([1, 1, 1], [4, 2, 3], 8),
        ([9, 4, 0], [7, 5, 2], 3),
        ([0, 6], [1, 4], 3),
        ([0, 6], [1, 5], 3),
        ([2, 7, 7, 7], [1, 3, 2, 2], 4),
        ([8, 1, 3], [2, 1, 1], 0),
        ([3, 0, 9], [12, 10, 14], 3),
        ([4], [9], 0),
    ]:
        yield listed_case(matches=matches, loads=loads, slack=slack)
    for _ in range(4):
        matches, loads = ([draws.integer(0, 9) for _ in range(12)] for _ in range(2))
        yield listed_case(matches=matches, loads=loads, slack=draws.integer(1, 5))


def replica_oracle(matches: list[int], loads: list[int], slack: int) -> Values:
    left = [i for i, load in enumerate(loads) if all(load - other <= slack for other in loads)]
    left = [i for i in left if all(matches[i] >= matches[j] for j in left)]
    return {"the replica": next(i for i in left if all(loads[i] <= loads[j] for j in left))}


EXERCISES = [
    Exercise(
        solution=serve_prompt,
        lesson=24,
        cases=serve_cases,
        run=run_serve,
        oracle=serve_oracle,
        mistakes=(
            Mistake(
                "the request grows by the whole prompt. It holds the hits already.",
                {"len(blocks) - hits": "len(blocks)"},
            ),
            Mistake(
                "the result counts the misses, not the hits.",
                {"return hits": "return len(blocks) - hits"},
            ),
            Mistake(
                "table.add() starts an empty request. table.start(blocks) looks in the cache.",
                {"table.start(blocks)": "table.add()"},
            ),
        ),
    ),
    Exercise(
        solution=stack_depths,
        lesson=24,
        cases=depth_cases,
        run=run_per_block,
        oracle=depth_oracle,
        mistakes=(
            Mistake(
                "depths count from 0. The block on top needs a cache of 1 page.",
                {"enumerate(stack, 1)": "enumerate(stack)"},
            ),
            Mistake(
                "a prompt's last block ends up on top. It is evicted first, so it lies deepest.",
                {"[*prompt, *stack]": "[*prompt[::-1], *stack]"},
            ),
            Mistake(
                "a block that is used again keeps its old place. It must move to the top.",
                {"[*prompt, *stack]": "[*(b for b in prompt if b not in depth), *stack]"},
            ),
        ),
    ),
    Exercise(
        solution=next_uses,
        lesson=24,
        cases=use_cases,
        run=run_uses,
        oracle=use_oracle,
        mistakes=(
            Mistake("the lists are in the reverse of the prompts' order.", {"uses[::-1]": "uses"}),
            Mistake(
                "it gives a block's last use of all, not its next.",
                {"[index], index))": "[index], index) | upcoming)"},
            ),
            Mistake(
                "a block that never comes again gets -1. It must get len(prompts).",
                {"block, len(prompts))": "block, -1)"},
            ),
        ),
    ),
    Exercise(
        solution=choose_replica,
        lesson=24,
        cases=replica_cases,
        run=lambda answer, matches, loads, slack: {
            "the replica": answer([*matches], [*loads], slack)
        },
        oracle=replica_oracle,
        mistakes=(
            Mistake(
                "a replica that has exactly `slack` more requests is ruled out. It is allowed.",
                {"load <= most": "load < most or load == min(loads)"},
            ),
            Mistake(
                "the loads set no limit, so the longest match always wins.",
                {" if load <= most": ""},
            ),
            Mistake(
                "among equal matches the first wins. The one with the least load must.",
                {", loads[replica]))": ",))"},
            ),
        ),
    ),
]
EXERCISES = with_causes(EXERCISES, rules)
