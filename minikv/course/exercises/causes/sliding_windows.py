"""Lesson 21's rules."""

from typing import Any

from torch import Tensor

from ...checking.exercise import Values


def window_step(
    got: Tensor, right: Tensor, tokens: Tensor, first: int, history: int, window: int
) -> str | None:
    if got.equal(~right):
        return "the mask is inverted. True means that the query may see the key."
    row, column = (got != right).nonzero()[0].tolist()
    query, key = history + int(tokens[row]), first + column
    seen = f"{max(query - window + 1, 0)} to {query}"
    verb = "sees" if got[row, column] else "does not see"
    return (
        f"the query in row {row} is at position history + {int(tokens[row])} = {query}. It {verb} "
        f"the key at {key}, but must see just the positions {seen}."
    )


def add_sinks(
    got: Tensor, right: Tensor, scores: Tensor, values: Tensor, sinks: Tensor
) -> str | None:
    if got.shape != right.shape:
        return "a token's head has one factor for all its columns. Give it a last axis of size 1."
    if not got.isfinite().all() and sinks.abs().max() > 100:
        return (
            "exp overflows or vanishes in the hundreds, and so does exp of a gap that large. Use "
            "the gap for each token and head, in a form that never gives inf / inf, 0 / 0 or "
            "inf * 0."
        )
    if sinks.abs().max() > 100:
        return "in the hundreds too, only the gap between a head's LSE and its sink counts."
    factors = got / (scores.softmax(2) @ values)
    if not factors.allclose(factors[..., :1].expand_as(factors), rtol=1e-2):
        return "a sink's value is zero, so it only shrinks a head's output, all columns alike."
    return (
        "the output is scaled, but not by the real keys' share of the new softmax. Their weights "
        "add up to exp(lse), and the sink of the same head has exp(sink)."
    )


def add_sinks_raises(error: Exception, **_: Any) -> str | None:
    if "must match the size" in str(error) or "broadcast" in str(error):
        return "the axes do not line up. sinks fits lse as it is, and lse lacks out's last axis."
    return None


def free_behind(
    got: Values, right: Values, page_table: list[int], computed: int, window: int, page_size: int
) -> str | None:
    table, due = got["page_table"], right["page_table"]
    oldest = max(computed + 1 - window, 0)
    why = f"The next token is at {computed}, and the oldest key that it reads is at {oldest}."
    if len(table) != len(due):
        return (
            "the table's length changed, so later positions would find the wrong page."
        ) + " The request is shorter than the window: did a count go negative?" * (
            computed + 1 < window
        )
    if table == page_table != due and got["the freed pages"] == right["the freed pages"]:
        return "the caller's table still has the pages. Write -1 into that list, in place."
    for entry, (yours, wanted) in enumerate(zip(table, due, strict=True)):
        first = entry * page_size
        span = f"entry {entry} holds the positions {first} to {first + page_size - 1}"
        if yours != wanted:
            return f"{span}, so it must {'be -1' if wanted == -1 else 'keep its page'}. {why}"
    if -1 in got["the freed pages"]:
        return "-1 is returned as a page. That entry's page was freed by an earlier call."
    return "the table is right. The result must list the page numbers that this call took out."


def lacking(
    hit: int, cached: list[list[bool]], windows: list[int | None], page_size: int
) -> tuple[int, int] | None:
    """Return a group and a page that it would read after such a hit, and does not have."""
    for group, window in enumerate(windows):
        for key in range(hit * page_size):
            if (window is None or hit * page_size - key < window) and not cached[group][
                key // page_size
            ]:
                return group, key // page_size
    return None


def longest_hit(
    got: int, right: int, cached: list[list[bool]], windows: list[int | None], page_size: int
) -> str | None:
    if got not in range(len(cached[0]) + 1):
        return f"the hit is counted in pages, from 0 to {len(cached[0])}."
    if missing := lacking(got, cached, windows, page_size):
        return (
            f"after a hit of {got}, the token at {got * page_size} would read page {missing[1]} "
            f"of group {missing[0]}, which is not cached."
        )
    return (
        f"a hit of {right} pages works too: every group has each page that the token at "
        f"{right * page_size} reads. A window counts that token, and needs nothing older."
    )
