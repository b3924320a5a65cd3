"""Lesson 25: heads over ranks, and pages that are handed over."""

from random import Random

from ....cache import CachingTable
from ....distributed.sharding import split_heads
from ...exercises.shared.solutions.reuse import hand_over
from ...exercises.shared.solutions.speed import arrival_times
from ..question import Part, Question, Table, kind


@kind(25, "A rank's heads")
def heads_of_rank(random: Random) -> Question:
    kv_heads, group, size = random.choice([2, 4, 8]), random.choice([4, 8]), random.choice([4, 8])
    rank, layers = random.randrange(1, size), random.randint(12, 60)
    heads, own = split_heads(kv_heads * group, kv_heads, rank, size)
    nbytes = 2 * layers * len(own) * 128 * 2
    return Question(
        [
            f"A model has {layers} layers of {kv_heads * group} query heads and {kv_heads} KV "
            f"heads, with a head dimension of 128 in 16 bits. Its query heads are split evenly and "
            f"in order over {size} ranks, which count from 0."
        ],
        [
            Part(f"Which KV heads does rank {rank} keep?", list(own)),
            Part("How much does a token take in that rank's pool?", nbytes, "bytes"),
        ],
        [
            f"Each rank has {len(heads)} query heads, and this one's begin at {heads.start}. A KV "
            f"head serves {group} of them, so it needs the KV heads {list(own)}.",
            f"Keys and values take 2 × {layers} × {len(own)} × 128 × 2 = {nbytes:,} bytes.",
        ],
    )


@kind(25, "Which pages travel?")
def pages_that_travel(random: Random) -> Question:
    size = random.choice([4, 8])
    length, known = random.randint(4 * size + 1, 8 * size), random.randint(size, 3 * size)
    theirs, table = random.sample(range(40), -(-length // size)), CachingTable(16, size)
    table.extend({(earlier := table.add()): known})
    table.publish(earlier, range(known))
    table.release(earlier)
    request, copies = hand_over(list(range(length)), theirs, table)
    held = table.seq_lens[request]
    return Question(
        [
            f"A prefiller has a prompt of {length} tokens in pages of {size}, under the page table "
            f"{theirs}. The decoder has served a request with the same first {known} tokens, and "
            "has its full pages cached. Only full pages travel, and not the one that holds the "
            "prompt's last token."
        ],
        [
            Part("Which of the prefiller's pages are sent?", [page for page, _ in copies]),
            Part("How many of the prompt's tokens does the decoder feed itself?", length - held),
        ],
        [
            f"The first {length - 1} tokens fill {held // size} whole pages, and the decoder has "
            f"the first {known // size} of them.",
            f"It then holds {held} tokens, and feeds the other {length - held}.",
        ],
    )


@kind(25, "When does the last layer arrive?")
def last_arrival(random: Random) -> Question:
    compute, sends = random.randint(4, 9), [random.randint(1, 14) for _ in range(4)]
    arrivals = [int(time) for time in arrival_times([compute] * 4, list(sends))]
    rows = [
        (layer, compute * (layer + 1), end - send, end)
        for layer, (send, end) in enumerate(zip(sends, arrivals, strict=True))
    ]
    return Question(
        [
            f"A prefiller computes four layers in turn, in {compute} ms each, and never waits. A "
            f"busy link carries one layer's pages at a time, and takes {sends} ms for them."
        ],
        [
            Part(
                "When has all arrived, if each layer leaves as soon as it can?", arrivals[-1], "ms"
            ),
            Part(
                "When, if nothing leaves before the prefill ends?", 4 * compute + sum(sends), "ms"
            ),
        ],
        [
            "A layer leaves once it has been computed and the one before it has arrived.",
            Table(["layer", "computed", "leaves", "arrives"], rows),
            f"Otherwise the times add up: {4 * compute} + {sum(sends)}.",
        ],
    )
