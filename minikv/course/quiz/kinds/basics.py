"""Lesson 01: attention over a cache, the cache's size, and the speed limit."""

from random import Random

import torch

from ....cache.pool import kv_bytes_per_token
from ....kernels.attention.reference import group_scores
from ...exercises.shared.solutions.attention import attend_one_token
from ...exercises.shared.solutions.speed import decode_speed_limit
from ..question import Part, Question, Table, kind
from ..wording import added, products, series, show

POWERS_OF_E = [1.0, 2.7, 7.4]


@kind(1, "Attend from one token")
def attend_once(random: Random) -> Question | None:
    group, q = random.choice([3, 4, 5, 6]), [random.choice([-1, 1]) for _ in range(4)]
    head = random.randrange(2 * group)
    kv_head = head // group
    keys = [[_key(random, q) for _ in range(2)] for _ in range(3)]
    firsts = [random.sample(range(10, 100, 10), 2) for _ in range(3)]
    queries, cached = torch.tensor([q] * 2 * group).float(), torch.tensor(keys).float()
    scores = (group_scores(queries[None], cached)[kv_head, 0] / 2).int().tolist()
    out = float(attend_one_token(queries, cached, torch.tensor(firsts)[..., None])[head, 0])
    terms, values = [POWERS_OF_E[s] for s in scores], [pair[kv_head] for pair in firsts]
    mixed = sum(term * value for term, value in zip(terms, values, strict=True))
    if len(set(scores)) == 1 or any(abs(x - round(out)) > 0.4 for x in (out, mixed / sum(terms))):
        return None
    rows = [(h, t, keys[t][h], [firsts[t][h], 0, 0, 0]) for h in range(2) for t in range(3)]
    return Question(
        [
            f"A layer has {2 * group} query heads and 2 KV heads of dimension 4, all numbered from "
            "0. Neighbouring query heads form a group, and share a KV head. In a decode step, "
            f"query head {head} has the query {q}. Here is the cache, the new token included.",
            Table(["KV head", "token", "key", "value"], rows),
            "A score is a dot product divided by the square root of the head dimension. Take e⁰ = "
            "1, e¹ = 2.7 and e² = 7.4.",
        ],
        [
            Part("Which KV head does this query read?", kv_head),
            Part("What are its scores for tokens 0, 1 and 2?", scores),
            Part("What is the first number of its output, to the nearest whole one?", round(out)),
        ],
        [
            f"A group has {2 * group} / 2 = {group} query heads, so head {head} reads KV head "
            f"{kv_head}. The query's dot products with that head's keys are "
            f"{series(2 * s for s in scores)}, and dividing by √4 gives {scores}.",
            f"The softmax's terms add up to {added(terms)} = {show(sum(terms))}. The values are "
            f"mixed in those proportions: ({products(terms, values)}) / {show(sum(terms))} = "
            f"{mixed / sum(terms):.1f}, or about {round(out)}.",
        ],
    )


def _key(random: Random, q: list[int]) -> list[int]:
    """Return a key whose score is 0, 1 or 2."""
    key = [random.randint(-1, 2) for _ in range(3)]
    partial = sum(a * b for a, b in zip(q, key, strict=False))
    return [*key, (random.choice([0, 2, 4]) - partial) * q[3]]


@kind(1, "Size this cache")
def size_cache(random: Random) -> Question:
    layers, kv_heads = random.randrange(12, 44, 4), random.choice([2, 3, 4, 5, 6, 8])
    heads, width = kv_heads * random.choice([2, 4, 8]), random.choice([64, 128])
    dtype, thousands = random.choice([torch.float16, torch.float32]), random.choice([2, 3, 4, 8])
    per_token = kv_bytes_per_token(layers, kv_heads, width, dtype)
    kib = per_token // 1024
    each = kib * thousands
    room = (each * random.randint(4, 30) // 100 + 1) * 100
    return Question(
        [
            f"A model has {layers} layers, each with {heads} query heads and {kv_heads} KV heads "
            f"of dimension {width}. A cached number takes {dtype.itemsize} bytes. The GPU has "
            f"{room:,} MiB left for the cache. A KiB is 1,024 bytes, and a MiB is 1,024 KiB."
        ],
        [
            Part("By how many KiB does the whole cache grow with one token?", kib, "KiB"),
            Part(f"How many whole requests of {thousands * 1024:,} tokens fit?", room // each),
        ],
        [
            "A token keeps a key and a value for each KV head in each layer. Queries are not kept, "
            f"so the {heads} query heads do not count. That makes 2 × {layers} × {kv_heads} × "
            f"{width} × {dtype.itemsize} = {per_token:,} bytes, or {kib} KiB.",
            f"A request has {thousands} × 1,024 tokens, so it takes {thousands} × {kib} = {each:,} "
            f"MiB. {room:,} / {each:,}, rounded down, is {room // each}.",
        ],
    )


@kind(1, "The speed limit")
def speed_limit(random: Random) -> Question | None:
    bandwidth, steps = random.randrange(1000, 4500, 500), random.choice([50, 100, 125, 250])
    few, many = random.randint(2, 6), random.randint(7, 20)
    long, short = random.randrange(4000, 11000, 1000), random.choice([1000, 2000, 3000])
    per_token, seq_lens = random.choice([100, 200]), [long] * few + [short] * many
    caches, step = per_token * sum(seq_lens) / 1e6, bandwidth // steps
    if step - caches < 2:
        return None
    weights = round(step - caches, 1)
    limit = decode_speed_limit(round(weights * 1e9), per_token * 1000, seq_lens, bandwidth * 1e9)
    return Question(
        [
            f"A model has {weights:g} GB of weights, and caches {per_token} kB a token. It decodes "
            f"a batch of {few} requests of {long:,} tokens and {many} requests of {short:,} "
            f"tokens. HBM delivers {bandwidth:,} GB a second, and a GB is a million kB. The step "
            "is memory-bound, and nothing is read twice."
        ],
        [
            Part("How many GB does one decode step read?", step, "GB"),
            Part("What is the highest throughput, over all requests?", round(limit), "tokens/s"),
        ],
        [
            f"The batch has {few} × {long:,} + {many} × {short:,} = {sum(seq_lens):,} tokens, "
            f"whose caches take {caches:g} GB. The requests share one read of the weights, so a "
            f"step reads {weights:g} + {caches:g} = {step} GB.",
            f"{bandwidth:,} / {step} = {steps} such steps fit in a second. Each makes a token for "
            f"every request, which gives {steps} × {len(seq_lens)} = {limit:,.0f}.",
        ],
    )
