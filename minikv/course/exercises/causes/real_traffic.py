"""Lesson 24's rules."""

from typing import Any

from ....cache import PoolFullError
from ...checking.exercise import Values

Lists = list[list[Any]]


def serve_prompt(got: Values, right: Values, prompts: Lists, pages: int) -> str | None:
    hits = got["the hits"]
    if None in hits:
        return "it gives None, as a function does that ends without a `return`."
    if hits == list(map(len, prompts)):
        return "every block counts as a hit. Count right after start, before the request grows."
    if hits == right["the hits"]:
        return "more pages are taken than the misses need, and that evicts blocks too early."
    return "the hits are the blocks that the request holds right after table.start(blocks)."


def serve_prompt_raises(error: Exception, **_: Any) -> str | None:
    if isinstance(error, PoolFullError):
        return "it asks for more pages than the misses need. extend takes how many *more*."
    if "There is no request" in str(error):
        return "the table knows a request by the number that start gave, and only until release."
    return None


def _first_wrong(got: Lists, right: Lists) -> tuple[int, int] | None:
    """Return a prompt's index and a place in it, unless the shapes differ."""
    if list(map(len, got)) != list(map(len, right)):
        return None
    return next((i, j) for i, row in enumerate(right) for j, x in enumerate(row) if x != got[i][j])


SHAPE = "there must be a list for each prompt, in order, with an entry for each of its blocks."


def stack_depths(got: Lists, right: Lists, prompts: Lists) -> str | None:
    if not (place := _first_wrong(got, right)):
        return SHAPE
    i, j = place
    block, yours, due = prompts[i][j], got[i][j], right[i][j]
    if due is None:
        return (
            f"block {block} is new in prompt {i}, so no cache has it, and it must get None. Read "
            "all of a prompt's depths before its blocks go onto the stack."
        )
    if yours is None:
        return f"block {block} has come before, but has been lost. Nothing ever leaves the stack."
    stack = list(dict.fromkeys(b for prompt in reversed(prompts[:i]) for b in prompt))
    return (
        f"before prompt {i} the stack must be {stack}, from the top, and a depth counts from 1. "
        "Each block is in it once, and a prompt goes on top whole, with its first block uppermost. "
        "Read all of a prompt's depths before you move any of its blocks."
    )


def next_uses(got: Lists, right: Lists, prompts: Lists) -> str | None:
    if got == right[::-1]:
        return "the lists are in the reverse of the prompts' order."
    if not (place := _first_wrong(got, right)):
        return SHAPE
    i, j = place
    block, yours = prompts[i][j], got[i][j]
    if yours == i:
        return f"prompt {i} counts as the next use of its own block {block}. Only later ones do."
    if right[i][j] == len(prompts):
        return f"block {block} never comes after prompt {i}, so it must get len(prompts)."
    if yours == right[i][j] - i:
        return "it gives how far off the next use is. It must give that prompt's index."
    if yours in range(i + 1, len(prompts)) and block in prompts[yours]:
        return f"block {block} comes again sooner than that. The nearest later prompt counts."
    return None


def choose_replica(
    got: int, right: int, matches: list[int], loads: list[int], slack: int
) -> str | None:
    if got not in range(len(loads)):
        return "the result must be a replica's index in the lists that were given."
    if (ahead := loads[got] - min(loads)) > slack:
        return f"replica {got} is {ahead} requests ahead of the least loaded, above the slack."
    if matches[got] < matches[right]:
        return (
            f"replica {right} has a longer match, and is allowed: it is "
            f"{loads[right] - min(loads)} requests ahead of the least loaded, and {slack} will do."
        )
    if loads[got] > loads[right]:
        return f"replica {right} has as long a match, and fewer requests."
    return "of replicas that are equal in both ways, the lowest index must win."
