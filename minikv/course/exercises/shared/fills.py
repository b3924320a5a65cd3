"""The cases that a fill is checked on, and how a wrong fill is told and drawn."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate, product
from typing import Any

import torch
from torch import Tensor

from .... import viz
from ....kernels import Batch, make_batch, views
from ....kernels.attention import steps
from ....kernels.store.reference import slot_mapping
from ...checking.exercise import Case, Difference, Values
from ...checking.inputs import RandomInputs, scrambled

TILE = 8


def fill_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, page_size, histories, counts, width in [
        ("a new request", 4, [0], [3], 16),
        ("history ends mid-page", 4, [6], [3], 16),
        ("history ends with a full page", 4, [4], [1], 16),
        ("more tokens than one tile", 4, [1], [11], 16),
        ("ragged requests, one with nothing new", 4, [3, 5, 0], [5, 0, 4], 16),
        ("pages of one token", 1, [2, 0], [2, 3], 16),
        ("gaps in new", 4, [0, 3], [2, 2], 16),
        ("odd sizes and strides", 3, [2, 7], [9, 1], 20),
    ]:
        seq_lens = [history + count for history, count in zip(histories, counts, strict=True)]
        table, num_pages = draws.table(seq_lens, page_size)
        gap = 2 if "gaps" in name else 0
        *starts, tokens = accumulate([count + gap for count in counts], initial=gap)
        new = draws.normal(tokens, 2, width)
        cache = draws.cache(table, histories, (num_pages, page_size, 2, width))
        if "strides" in name:
            new, cache = scrambled(new), scrambled(cache)
        yield Case(
            f"{name} (page size {page_size}, old tokens {histories}, new {counts})",
            {
                "new": new,
                "cache": cache,
                "block_table": table,
                "seq_lens": seq_lens,
                "query_lens": counts,
                "query_starts": starts,
            },
        )


def run_twin(answer: Any, new: Tensor, cache: Tensor, **requests: Any) -> Values:
    answer(new, cache, _batch(cache, requests), slot_mapping)
    return {"cache": cache}


def run_kernel(answer: Any, new: Tensor, cache: Tensor, **requests: Any) -> Values:
    batch = _batch(cache, requests)
    grid = (views.ceil_div(batch.max_query_len, TILE), new.shape[1], len(batch))
    paged = views.paged(cache, batch.page_size)
    answer[grid](views.packed(new), paged, views.requests(batch), TILE, steps.locate_tile)
    return {"cache": cache}


def fill_oracle(new: Tensor, cache: Tensor, **requests: Any) -> Values:
    filled = cache.clone()
    for slot, (_, _, index) in _destinations(cache.shape[1], **requests).items():
        filled[slot] = new[index]
    return {"cache": filled}


def explain_fill(args: Values, results: Values) -> Difference:
    requests = dict(args)
    new, before, after = requests.pop("new"), requests.pop("cache"), results["cache"]
    destinations = _destinations(before.shape[1], **requests)
    expected = {slot: (request, position) for slot, (request, position, _) in destinations.items()}
    got: dict[tuple[int, int], Any] = {}
    for slot in product(range(before.shape[0]), range(before.shape[1])):
        if not after[slot].isclose(before[slot], 0, 0, equal_nan=True).all():
            tokens = (x[:2] for x in destinations.values() if torch.equal(after[slot], new[x[2]]))
            got[slot] = next(tokens, "?")

    def place(slot: tuple[int, int]) -> str:
        return f"page {slot[0]}, row {slot[1]}"

    def grid(slots: dict[tuple[int, int], Any]) -> list[list[Any]]:
        return [[slots.get((p, r)) for r in range(before.shape[1])] for p in range(len(before))]

    slot = next(slot for slot in [*expected, *got] if expected.get(slot) != got.get(slot))
    if slot not in expected:
        text = f"No new token belongs in {place(slot)}, but it was written to."
    else:
        request, position = expected[slot]
        text = f"Request {request}, position {position} belongs in {place(slot)}. "
        if elsewhere := [other for other in got if got[other] == expected[slot]]:
            text += f"It was written to {place(elsewhere[0])}."
        elif slot not in got:
            text += "Nothing was written there."
        elif got[slot] != "?":
            text += f"It holds request {got[slot][0]}, position {got[slot][1]} instead."
        else:
            wrong = after[slot] != new[destinations[slot][2]]
            head, column = wrong.nonzero()[0].tolist()
            text += f"What is there is wrong from head {head}, column {column}."
    return Difference(text, partial(viz.draw_slots, grid(expected), grid(got)))


def _batch(cache: Tensor, requests: Values) -> Batch:
    return make_batch(**requests, page_size=cache.shape[1], device=cache.device)


def _destinations(
    page_size: int,
    block_table: list[list[int]],
    seq_lens: list[int],
    query_lens: list[int],
    query_starts: list[int],
) -> dict[tuple[int, int], tuple[int, int, int]]:
    """Map each new token's (page, row) to its (request, position, index in `new`)."""
    destinations = {}
    for request, pages in enumerate(block_table):
        slots = list(product(pages, range(page_size)))
        positions = range(seq_lens[request] - query_lens[request], seq_lens[request])
        for index, position in enumerate(positions, start=query_starts[request]):
            destinations[slots[position]] = (request, position, index)
    return destinations
