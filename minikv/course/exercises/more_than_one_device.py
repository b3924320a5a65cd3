"""Lesson 25: more than one device."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from ...cache import CachingTable
from ...distributed.sharding import shard_mlp, split_heads
from ..checking.exercise import (
    Case,
    Exercise,
    Fault,
    Mistake,
    Values,
    WrongShape,
    listed_case,
    named,
)
from ..checking.inputs import RandomInputs
from .causes import more_than_one_device as rules
from .causes import with_causes
from .shared.solutions.reuse import hand_over
from .shared.solutions.speed import arrival_times

HIDDEN = 5


def mlp_cases(draws: RandomInputs) -> Iterator[Case]:
    for units, size in [(4, 1), (8, 2), (12, 3), (7, 2), (10, 4), (9, 4)]:
        weights = {"gate_up": draws.normal(2 * units, HIDDEN), "down": draws.normal(HIDDEN, units)}
        args = weights | {"x": draws.normal(3, HIDDEN), "size": size}
        yield Case(f"{units} units, hidden {HIDDEN}, size {size}", args)


def _mlp(x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    gates, ups = (x @ gate_up.T).chunk(2, dim=1)
    return (gates * gates.sigmoid() * ups) @ down.T


def run_mlp(answer: Any, gate_up: Tensor, down: Tensor, x: Tensor, size: int) -> Values:
    shares = []
    for rank in range(size):
        first, second = named(
            answer(gate_up.clone(), down.clone(), rank, size), "gate_up", "down"
        ).values()
        if not (isinstance(first, Tensor) and isinstance(second, Tensor)):
            raise WrongShape("It should return two tensors, (gate_up, down).")
        units = len(first) // 2
        if (first.shape, second.shape) != ((2 * units, HIDDEN), (HIDDEN, units)):
            cause = (
                "a unit is a row of the gate, a row of the up-projection and a column of down. "
                "A rank takes all three for each of its units, and the hidden size stays whole."
            )
            shapes = f"gate_up {list(first.shape)} and down {list(second.shape)}"
            raise Fault(f"Rank {rank} gets {shapes}, which make no MLP.", cause)
        shares.append((first, second))
    return {
        "the ranks' units, sorted": str(sorted(down.shape[1] for _, down in shares)),
        "the sum of their outputs": torch.stack([_mlp(x, *share) for share in shares]).sum(dim=0),
        "_downs": torch.cat([down for _, down in shares], dim=1),
    }


def mlp_oracle(gate_up: Tensor, down: Tensor, x: Tensor, size: int) -> Values:
    counts = sorted(len(range(rank, down.shape[1], size)) for rank in range(size))
    return {
        "the ranks' units, sorted": str(counts),
        "the sum of their outputs": _mlp(x, gate_up, down),
    }


def head_cases(draws: RandomInputs) -> Iterator[Case]:
    kv_heads = draws.integer(5, 30)
    for sizes in [
        (4, 4, 2), (8, 2, 2), (32, 8, 4), (9, 3, 2), (14, 7, 5), (8, 2, 4), (8, 1, 4), (9, 3, 6),
        (10, 2, 6), (6, 3, 1), (2 * kv_heads, kv_heads, draws.integer(2, 5)),
    ]:  # fmt: skip
        yield listed_case(**dict(zip(("heads", "kv_heads", "size"), sizes, strict=True)))


def run_heads(answer: Any, heads: int, kv_heads: int, size: int) -> Values:
    shares = [named(answer(heads, kv_heads, rank, size), "q", "kv") for rank in range(size)]
    if not all(isinstance(each, range | list) for share in shares for each in share.values()):
        raise WrongShape("It should return two ranges: (query heads, KV heads).")
    return {
        "each rank's KV heads": str([list(share["kv"]) for share in shares]),
        "each rank's query heads": str([list(share["q"]) for share in shares]),
    }


def head_oracle(heads: int, kv_heads: int, size: int) -> Values:
    def deal(items: Any, hands: int) -> list[list[int]]:
        return [hand.tolist() for hand in torch.tensor(items).tensor_split(hands)]

    groups = deal(range(heads), kv_heads)
    if size <= kv_heads:
        own = [[h for kv in hand for h in groups[kv]] for hand in deal(range(kv_heads), size)]
    else:
        own = [hand for group in groups for hand in deal(group, size // kv_heads)]
    keys = [sorted({head * kv_heads // heads for head in hand}) for hand in own]
    return {"each rank's KV heads": str(keys), "each rank's query heads": str(own)}


def handover_cases(draws: RandomInputs) -> Iterator[Case]:
    for length, known, size in [
        (10, 0, 4),
        (14, 4, 4),
        (12, 0, 4),
        (13, 10, 4),
        (8, 8, 4),
        (9, 8, 4),
        (3, 0, 4),
        (16, 7, 3),
    ]:
        pages = [20 + page for page in draws.pages(-(-length // size), 9)]
        name = f"a prompt of {length} tokens in their_pages {pages}, page size {size}"
        name += f", after another with the same first {known}" * bool(known)
        yield Case(name, {"length": length, "known": known, "pages": pages, "size": size})


def run_handover(answer: Any, length: int, known: int, pages: list[int], size: int) -> Values:
    table, prompt = CachingTable(12, size), list(range(100, 100 + length))
    table.extend({(earlier := table.add()): known + size})
    table.publish(earlier, prompt[:known] + [0] * size)
    table.release(earlier)
    request, copies = named(
        answer(prompt.copy(), pages.copy(), table), "request", "copies"
    ).values()
    if list(table.pages) != [request]:
        cause = "it must start one request, leave it running, and return its number."
        raise Fault(f"The table has the requests {list(table.pages)}.", cause)
    if not isinstance(copies, list) or not all(len(pair) == 2 for pair in copies):
        raise WrongShape("copies should be a list of (their page, our page) pairs.")
    if table.tree.peek(prompt)[0] > known // size:
        cause = "it publishes pages whose bytes have not come, so another request could read them."
        raise Fault("The prefix cache has gained pages.", cause)
    own = table.pages[request]
    if wrong := [(a, b) for a, b in copies if (a, b) not in zip(pages, own, strict=False)]:
        cause = "a copy is (their page, our page), and both are of the same entry of the table."
        raise Fault(f"It copies {wrong[0]}, but the request's pages are {own}.", cause)
    return {
        "the tokens that the request holds": table.seq_lens[request],
        "the pages that are sent": str([page for page, _ in copies]),
        "the pages that it found cached": sum(table.counts[page] > 1 for page in own),
    }


def handover_oracle(length: int, known: int, pages: list[int], size: int) -> Values:
    ends = dict(zip(pages, range(size, length, size), strict=False))
    return {
        "the tokens that the request holds": size * len(ends),
        "the pages that are sent": str([page for page, end in ends.items() if end > known]),
        "the pages that it found cached": sum(end <= known for end in ends.values()),
    }


def arrival_cases(draws: RandomInputs) -> Iterator[Case]:
    drawn = [[float(draws.integer(1, 30)) for _ in range(6)] for _ in range(2)]
    for compute, send in [
        ([10.0], [4.0]),
        ([10.0, 10.0, 10.0], [4.0, 4.0, 4.0]),
        ([10.0, 10.0, 10.0], [25.0, 25.0, 25.0]),
        ([0.5, 1.0, 40.0, 2.0], [20.0, 3.0, 8.0, 1.0]),
        ([], []),
        drawn,
    ]:
        yield listed_case(compute_us=compute, send_us=send)


def arrival_oracle(compute_us: list[float], send_us: list[float]) -> Values:
    """The link has been busy without a break since one of the layers was ready."""
    ready = list(accumulate(compute_us))
    ends = range(1, len(ready) + 1)
    return {"the times": [max(ready[i] + sum(send_us[i:end]) for i in range(end)) for end in ends]}


EXERCISES = [
    Exercise(
        solution=shard_mlp,
        lesson=25,
        cases=mlp_cases,
        run=run_mlp,
        oracle=mlp_oracle,
        axes={"the sum of their outputs": ("token", "column")},
        mistakes=(
            Mistake(
                "a rank's up-projection comes before its gate. The gate's rows come first.",
                {"[gates, ups]": "[ups, gates]"},
            ),
            Mistake(
                "`chunk` makes all pieces but the last equally large, so the last is too small.",
                {"half.tensor_split": "half.chunk", "down.tensor_split": "down.chunk"},
            ),
            Mistake(
                "every rank gets the first rank's units.",
                {"(size)[rank]": "(size)[0]", "dim=1)[rank]": "dim=1)[0]"},
            ),
        ),
    ),
    Exercise(
        solution=split_heads,
        lesson=25,
        cases=head_cases,
        run=run_heads,
        oracle=head_oracle,
        mistakes=(
            Mistake(
                "the heads that are left over by the division go to no rank.",
                {"divmod(count, parts)": "count // parts, 0"},
            ),
            Mistake(
                "ranks that hold a copy of a KV head all take its whole group. They must share it.",
                {"share(group, copy, size // kv_heads)": "0, group"},
            ),
            Mistake(
                "the copies of a KV head are dealt out in turn. They go to neighbouring ranks, so "
                "that the query heads stay in order.",
                {
                    "kv_head, copy =": "copy, kv_head =",
                    "(rank, size // kv_heads)": "(rank, kv_heads)",
                },
            ),
        ),
    ),
    Exercise(
        solution=hand_over,
        lesson=25,
        cases=handover_cases,
        run=run_handover,
        oracle=handover_oracle,
        mistakes=(
            Mistake(
                "the decoder's prefix cache is not asked, so pages that it has are sent again.",
                {"table.start(prompt[:-1])": "table.add()"},
            ),
            Mistake(
                "a full page that holds the last token is sent. The decoder computes that one.",
                {"(len(prompt) - 1) //": "len(prompt) //"},
            ),
            Mistake(
                "cached pages are sent too. They are right already, and may be in use.",
                {"[cached:full]": "[:full]", "[cached:], strict": "[:], strict"},
            ),
        ),
    ),
    Exercise(
        solution=arrival_times,
        lesson=25,
        cases=arrival_cases,
        run=lambda answer, **args: {"the times": answer(*map(list, args.values()))},
        oracle=arrival_oracle,
        mistakes=(
            Mistake(
                "a layer leaves while the link still carries the one before.",
                {"max(sent, computed)": "computed"},
            ),
            Mistake(
                "the prefiller waits for each send. It goes on to the next layer at once.",
                {"computed += compute": "computed = sent + compute"},
            ),
            Mistake(
                "nothing leaves until every layer is computed. Each can leave when it ends.",
                {"computed += compute": "computed = sum(compute_us)"},
            ),
        ),
    ),
]
EXERCISES = with_causes(EXERCISES, rules)
