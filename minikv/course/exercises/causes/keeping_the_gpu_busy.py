"""Lesson 20's rules."""

from fractions import Fraction
from os.path import commonprefix
from typing import Any

import torch

from ...checking.exercise import Values


def run_ahead(got: Values, right: Values, steps: int, **_: Any) -> str | None:
    calls = got["_calls"]
    if steps and not calls:
        return "no step is scheduled."
    if calls == ["schedule 0"]:
        return "step 0 is taken for the end. Test for None: 0 is false too."
    if got["the steps that were updated"] < steps:
        if f"schedule {steps - 1}" not in calls:
            return "the loop ends before schedule has returned None."
        return (
            "a step is scheduled, but never taken in. After the loop, finish what is left, and "
            "test for None: 0 is false too."
        )
    for step in range(1, steps):
        waited = calls.index(f"update {step - 1}")
        if waited < calls.index(f"schedule {step}"):
            return (
                f"step {step - 1} is waited for before step {step} is scheduled, so host and "
                "device take turns."
            )
        if waited < calls.index(f"launch {step}"):
            return (
                f"step {step - 1} is waited for before step {step} is launched, so the device's "
                "queue runs empty."
            )
    return "a step is held back: launch each as soon as it is scheduled."


def balance_work(
    got: Values, right: Values, lengths: list[int], places: int, shortest: int
) -> str | None:
    limit = max(Fraction(sum(lengths), places), Fraction(shortest))
    name = "the splits of each tile"
    for tile, (length, yours, due) in enumerate(zip(lengths, got[name], right[name], strict=True)):
        if not yours:
            return f"tile {tile} gets no item, so nothing would write its output."
        if yours < due:
            return (
                f"tile {tile}'s splits have {length / yours:.4g} keys, above the limit of "
                f"{float(limit):.4g}. The limit is not rounded, and the count is rounded up."
            )
        if yours == due + 1 and length == due * limit:
            return (
                f"tile {tile} fits exactly into {due} splits, and gets one more. Round up only if "
                "something is left over, and do it in integers: a float can be a hair too large."
            )
        if yours > due:
            return (
                f"tile {tile} is cut more than it need be: with {due}, a split has "
                f"{length / due:.4g} keys. The limit is the larger of the fair share and "
                f"`shortest`, here {float(limit):.4g}."
            )
    return (
        "the items are not in order of their own length, lengths[tile] / num_splits, longest first."
    )


def cascade_decode(got: Values, right: Values, **args: Any) -> str | None:
    name = "the keys given to attend"
    if got[name] > right[name]:
        return "keys are read more than once. All the queries can attend to the prefix in one call."
    if got[name] < right[name]:
        return "some keys never reach attend. Each request sees the prefix, and all its own tokens."
    if got["out"].shape != right["out"].shape:
        return "the result must be shaped like q. attend keeps the axis of the queries."
    if got["the query-key pairs"] > right["the query-key pairs"]:
        return "queries attend to other requests' own tokens. Give those only their one query."
    if not got["_merges"]:
        return "the two results are not put together by `merge`, which weighs each by its LSE."
    if len(args["q"]) > 1 and torch.allclose(got["out"][0], right["out"][0], atol=1e-4):
        return (
            "only the first request is right. Each needs its own query, tokens and row of results."
        )
    return None


def find_groups(got: Values, right: Values, tables: list[list[int]]) -> str | None:
    groups = got["_groups"]
    for pages, requests in groups:
        if len(commonprefix([tables[request] for request in requests])) > pages:  # noqa: RUF071
            return f"requests {requests} share more than {pages} pages."
    if not groups:
        return "no group is found, though some tables begin alike."
    return (
        "these groups are allowed, but others save more. Wherever tables part ways, compare one "
        "group of them all with the best groups of each branch, at every depth."
    )


def find_groups_raises(error: Exception, tables: list[list[int]]) -> str | None:
    if isinstance(error, RecursionError) and max(map(len, tables), default=0) > 1000:
        return "it recurses once for each page. Pass over the pages that all share in a loop."
    return None
