"""Lesson 18: the least time, balanced splits, and a graph's spare place."""

from itertools import accumulate
from random import Random

import torch

from ....bench.roofline import Limits, attention_work
from ....engine.graphs import fill_inputs
from ....kernels.views import ceil_div
from ...exercises.shared.solutions.speed import choose_splits
from ..question import Part, Question, Table, kind
from ..wording import added, series, show, slot_sum
from .pages import SLOTS, slots_of


@kind(18, "The least that attention must do")
def least_time(random: Random) -> Question | None:
    seq_len, new = random.randrange(10, 55, 5), random.randint(2, 5)
    kv_heads, group = random.randint(1, 2), random.choice([2, 4, 5])
    heads, bandwidth, rate = (
        kv_heads * group,
        random.choice([10, 20, 40]),
        random.choice([100, 200]),
    )
    nbytes, flops = attention_work(seq_len, new, heads, kv_heads, 10, 2)
    least = Limits(bandwidth * 1e6, rate * 1e6).fastest_us(nbytes, flops)
    reading, computing = nbytes / bandwidth, flops / rate
    if reading == computing:
        return None
    seen = range(seq_len - new + 1, seq_len + 1)
    return Question(
        [
            f"A request has {seq_len} tokens, of which the last {new} are new. A toy layer has "
            f"{heads} query heads in groups of {group}, with a head dimension of 10 and 2 bytes a "
            f"number. In each µs, a toy GPU can both move {bandwidth} bytes and do {rate} flops.",
            "Count the keys, values and queries as read once, and the output as written once. "
            "Count the two matrix products, only for pairs that the causal mask allows. A dot "
            "product of length d takes 2d flops, and so does weighing a value and adding it in.",
        ],
        [
            Part("How many bytes must attention move?", nbytes, "bytes"),
            Part("How many flops must it do?", flops, "flops"),
            Part("What is the least time that it can take?", round(least, 2), "µs"),
        ],
        [
            f"There are 2 × {seq_len} × {kv_heads} keys and values, and 2 × {new} × {heads} "
            f"queries and outputs. That is {nbytes // 20} vectors of 20 bytes, or {nbytes:,}.",
            f"The new tokens see {added(seen)} = {sum(seen)} keys. Each pair costs 40 flops in "
            f"each of {heads} query heads, which makes {flops:,}.",
            f"The bytes need {show(reading)} µs and the flops {show(computing)} µs. The slower "
            f"sets the time, so this is {'memory' if reading > computing else 'compute'}-bound.",
        ],
    )


@kind(18, "Share out the splits")
def share_splits(random: Random) -> Question | None:
    wanted, shortest, most = (
        random.choice([8, 10, 12]),
        random.choice([100, 200]),
        random.randint(5, 8),
    )
    spans = [(600, 1500), (200, 600), (100, 400), (10, 100)]
    seq_lens = [random.randrange(*span, 10) for span in random.sample(spans, 4)]
    if sum(seq_lens) % (10 * wanted):
        return None
    splits = choose_splits(seq_lens, wanted, shortest, most)
    even, program = sum(seq_lens) // wanted, random.randrange(2, sum(splits))
    ideal, totals = max(even, shortest), list(accumulate(splits))
    request = sum(total <= program for total in totals)
    split = program - sum(splits[:request])
    return Question(
        [
            f"A decode batch has the lengths {seq_lens}, and we want {wanted} splits in all. The "
            f"ideal length is all the tokens over that number, but at least {shortest}. A request "
            "gets its length over the ideal length, to the nearest whole number, with a half going "
            f"up. It gets at least 1 split, and at most {most}.",
            "The programs take request 0's splits in order, then request 1's, and so on. Programs, "
            "requests and splits are all counted from 0.",
        ],
        [
            Part("What is the ideal length?", ideal),
            Part("How many splits does each request get?", splits),
            Part(
                f"Which request, and which of its splits, has program {program}?", (request, split)
            ),
        ],
        [
            f"{sum(seq_lens):,} / {wanted} = {even}, and the floor is {shortest}, so the ideal "
            f"length is {ideal}. The lengths over that are about "
            f"{series(f'{n / ideal:.2f}' for n in seq_lens)}. Rounded, and kept between 1 and "
            f"{most}, they give {splits}.",
            f"The running totals are {totals}. The first above {program} is request {request}'s, "
            f"and earlier requests take {program - split} of the programs, so this is split "
            f"{program} − {program - split} = {split}.",
        ],
    )


@kind(18, "A graph's spare place")
def spare_place(random: Random) -> Question:
    lengths, pages, ended = (
        random.sample(range(3, 12), 4),
        random.sample(range(16), 12),
        random.randrange(4),
    )
    tables = [pages[3 * r :][: ceil_div(n, 4)] for r, n in enumerate(lengths)]
    staying = [r for r in range(4) if r != ended]
    seq_lens, query_lens = torch.tensor(lengths).int(), torch.ones(4).int()
    fill_inputs(
        torch.zeros(4, 3).int(),
        seq_lens,
        query_lens,
        [tables[r] for r in staying],
        [lengths[r] + 1 for r in staying],
    )
    position = lengths[3] - 1
    harm = (
        "D has ended, so that page may be somebody else's by now."
        if ended == 3
        else "D's real key is there, and a meaningless one is written over it."
    )
    return Question(
        [
            "A decode graph has four places. In the last step they held these requests, each with "
            f"one new token, which seq_len includes. Pages hold 4 tokens. {SLOTS}",
            Table(
                ["place", "request", "seq_len", "page table"],
                zip(range(4), "ABCD", lengths, tables, strict=True),
            ),
            f"Request {'ABCD'[ended]} has now ended. The other three keep their order in the first "
            "three places, and each feeds one more token through the same graph. A spare place "
            "must give the kernels nothing to read or write.",
        ],
        [
            Part("What must seq_lens hold now, in all four places?", seq_lens.tolist()),
            Part(
                "A faulty engine leaves the spare place just as it was. To which slot does the "
                "fill kernel write for that place?",
                slots_of(tables[3], [position], 4)[0],
            ),
        ],
        [
            f"{series('ABCD'[r] for r in staying)} are each one token longer. The spare place has "
            f"no tokens and no new ones, so seq_lens is {show(seq_lens)} and query_lens is "
            f"{show(query_lens)}.",
            f"Left alone, place 3 still describes D with {lengths[3]} tokens, the last of them "
            f"new. {slot_sum(tables[3], position, 4)} {harm}",
        ],
    )
