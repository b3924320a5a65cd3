"""Lesson 08: continuous batching."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from ...engine import policy
from ..checking.exercise import Case, Exercise, Mistake, Values, listed_case
from ..checking.inputs import RandomInputs


def budget_cases(draws: RandomInputs) -> Iterator[Case]:
    for pending, budget in [
        ([3, 1], 10),
        ([10], 4),
        ([10, 1, 7, 1], 14),
        ([9, 1, 1], 6),
        ([8, 3, 5], 9),
        ([1, 4, 1, 1], 2),
        ([], 5),
        ([draws.integer(20, 40), 1, 2, 1, draws.integer(20, 40)], 48),
    ]:
        yield listed_case(pending=pending, budget=budget)


def budget_oracle(pending: list[int], budget: int) -> Values:
    """Line up every single token, and serve the front of the line."""
    line = [r for r, count in enumerate(pending) if count == 1]
    line += [r for r, count in enumerate(pending) if count > 1 for _ in range(count)]
    return {"counts": [line[:budget].count(r) for r in range(len(pending))]}


def pages_cases(draws: RandomInputs) -> Iterator[Case]:
    for seq_lens, pending, page_size in [
        ([0], [6], 4),
        ([5], [1], 4),
        ([4], [1], 4),
        ([3], [1], 4),
        ([4, 5, 0], [1, 1, 6], 4),
        ([1, 1, 1, 1], [1, 1, 1, 1], 4),
        ([], [], 4),
        ([draws.integer(1, 99) for _ in range(3)], [1, 40, 17], 16),
    ]:
        yield listed_case(seq_lens=seq_lens, pending=pending, page_size=page_size)


def pages_oracle(seq_lens: list[int], pending: list[int], page_size: int) -> Values:
    new = [p for old, count in zip(seq_lens, pending, strict=True) for p in range(old, old + count)]
    return {"the number of pages": sum(position % page_size == 0 for position in new)}


def admit_cases(draws: RandomInputs) -> Iterator[Case]:
    for waiting, budget, free_pages in [
        ([[4, 1], [4, 1]], 20, 10),
        ([[6, 2], [9, 3], [2, 1]], 8, 10),
        ([[4, 1], [4, 1]], 4, 10),
        ([[4, 3], [4, 3], [4, 3]], 20, 7),
        ([[4, 2], [4, 3]], 20, 5),
        ([[30, 8], [2, 1]], 50, 5),
        ([[2, 1]], -3, 5),
        ([], 8, 5),
    ]:
        yield listed_case(waiting=waiting, budget=budget, free_pages=free_pages)


def admit_oracle(waiting: list[list[int]], budget: int, free_pages: int) -> Values:
    def possible(count: int) -> bool:
        before_last = sum(tokens for tokens, _ in waiting[: count - 1])
        return before_last < budget and sum(pages for _, pages in waiting[:count]) <= free_pages

    return {"the number admitted": sum(map(possible, range(1, len(waiting) + 1)))}


def run_admit(answer: Any, waiting: list[list[int]], budget: int, free_pages: int) -> Values:
    return {"the number admitted": answer((tuple(pair) for pair in waiting), budget, free_pages)}


def room_cases(draws: RandomInputs) -> Iterator[Case]:
    for running, waiting, room in [
        ("ABC", "D", 3),
        ("ABC", "", 2),
        ("ABC", "DE", 2),
        ("ABCD", "E", 1),
    ]:
        name = f"running {list(running)}, waiting {list(waiting)}, room for {room}"
        yield Case(name, {"running": list(running), "waiting": list(waiting), "room": room})


def run_room(answer: Any, running: list[str], waiting: list[str], room: int) -> Values:
    queue, freed = deque(waiting), list[str]()
    answer(running, queue, lambda: len(running) <= room, freed.append)
    return {"running": str(running), "waiting": str(list(queue)), "the freed": str(sorted(freed))}


def room_oracle(running: list[str], waiting: list[str], room: int) -> Values:
    kept, out = running[:room], running[room:]
    return {"running": str(kept), "waiting": str(out + waiting), "the freed": str(out)}


ORDER = "sorted(range(len(pending)), key=lambda request: pending[request] > 1)"
GROWTH = "(seq_len + count + page_size - 1) // page_size - (seq_len + page_size - 1) // page_size"

EXERCISES = [
    Exercise(
        solution=policy.share_budget,
        lesson=8,
        cases=budget_cases,
        run=lambda answer, pending, budget: {"counts": answer(pending, budget)},
        oracle=budget_oracle,
        mistakes=(
            Mistake(
                "requests are served in plain order, so a long prompt starves the decodes behind "
                "it. Serve those with 1 pending first.",
                {ORDER: "range(len(pending))"},
            ),
            Mistake(
                "short prompts overtake long ones, so a long one could wait for ever. Among "
                "prefills, keep the order.",
                {"pending[request] > 1": "pending[request]"},
            ),
            Mistake(
                "a prompt that does not fit whole gets nothing. It can take a chunk.",
                {"min(": "(lambda n, left: n * (n <= left))("},
            ),
            Mistake(
                "a decode is served when no budget is left. Even decodes can run out of it.",
                {"], budget)": "], max(budget, pending[request] == 1))"},
            ),
            Mistake(
                "every request is offered the whole budget. Subtract what each one takes.",
                {"        budget -= counts[request]\n": ""},
            ),
        ),
    ),
    Exercise(
        solution=policy.pages_needed,
        lesson=8,
        cases=pages_cases,
        run=lambda answer, **args: {"the number of pages": answer(*args.values())},
        oracle=pages_oracle,
        mistakes=(
            Mistake(
                "it ignores the room that is left in each request's last page.",
                {GROWTH: "(count + page_size - 1) // page_size"},
            ),
            Mistake(
                "it counts all of a request's pages. Subtract those that it has.",
                {" - (seq_len + page_size - 1) // page_size": ""},
            ),
            Mistake(
                "the divisions round down. A page is needed for its first token, not its last.",
                {" + page_size - 1": ""},
            ),
        ),
    ),
    Exercise(
        solution=policy.count_admitted,
        lesson=8,
        cases=admit_cases,
        run=run_admit,
        oracle=admit_oracle,
        mistakes=(
            Mistake(
                "a small request overtakes one that does not fit. Stop at the first that cannot "
                "start.",
                {"break": "continue"},
            ),
            Mistake(
                "it wants the whole prompt to fit the budget. One token of budget is enough to "
                "start on a chunk.",
                {"budget <= 0": "tokens > budget"},
            ),
            Mistake(
                "the same free pages are promised to several requests. Subtract each one's.",
                {"free_pages - pages": "free_pages"},
            ),
            Mistake(
                "a request starts with no budget left, and would only hold pages.",
                {"budget <= 0": "budget < 0"},
            ),
            Mistake(
                "a budget that has gone below 0 is missed. Test for <= 0.",
                {"budget <= 0": "budget == 0"},
            ),
            Mistake(
                "a request that needs exactly the free pages is kept waiting. It fits.",
                {"pages > free_pages": "pages >= free_pages"},
            ),
        ),
    ),
    Exercise(
        solution=policy.make_room,
        lesson=8,
        cases=room_cases,
        run=run_room,
        oracle=room_oracle,
        mistakes=(
            Mistake(
                "it preempts the oldest request, which has most work to lose. The youngest is the "
                "last in the list.",
                {"running.pop()": "running.pop(0)"},
            ),
            Mistake(
                "the preempted request goes to the back of the queue. It is older than all that "
                "wait, so use appendleft.",
                {"appendleft": "append"},
            ),
            Mistake("it preempts once. That may not be enough, so loop.", {"while not": "if not"}),
            Mistake(
                "the request keeps its pages. Call free(request).", {"        free(request)\n": ""}
            ),
        ),
    ),
]
