"""Lesson 05: the merge and the online softmax. The numbers are chosen to need no calculator."""

import math
from random import Random

import torch
from torch import Tensor

from ....kernels.attention.reference import merge_twin, weigh_values
from ...exercises.shared.solutions.attention import online_step
from ..question import Part, Question, Table, kind
from ..wording import added, fraction, products, show

LN2 = math.log(2)


def exact(values: object) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)


@kind(5, "Merge two pieces")
def merge_pieces(random: Random) -> Question:
    shift, (z_a, z_b) = random.randrange(100, 1000, 100), random.sample(range(2, 10), 2)
    means, gaps = random.sample(range(20, 60), 2), random.sample([-2, -1, 1, 2], 2)
    a, b = ([m + g * z for m, g in zip(means, gaps, strict=True)] for z in (-z_b, z_a))
    lse_a, lse_b = (exact(shift + math.log(z)) for z in (z_a, z_b))
    out, lse = merge_twin(exact(a), lse_a, exact(b), lse_b)
    merged, z = out.round().int().tolist(), round(math.exp(lse - shift))
    rows = [("a", a, f"{shift} + ln {z_a}"), ("b", b, f"{shift} + ln {z_b}")]
    return Question(
        [
            "One query has attended to two separate pieces of the keys. Each piece reports its "
            "output and its LSE, the natural logarithm of the sum that its softmax divided by.",
            Table(["piece", "output", "LSE"], rows),
        ],
        [
            Part("What is the output of attention over all the keys?", merged),
            Part("What is its LSE, in the same form as those above?", f"{shift} + ln {z}"),
        ],
        [
            f"The pieces' sums are {z_a} and {z_b} times e to the {shift}. That common factor "
            f"cancels, so their shares are {z_a}/{z} and {z_b}/{z}. The output's numbers are "
            f"({products([z_a, z_b], [a[0], b[0]])}) / {z} = {merged[0]} and "
            f"({products([z_a, z_b], [a[1], b[1]])}) / {z} = {merged[1]}.",
            f"The sums add up to {z} times the same factor, so the LSE is {shift} + ln {z}.",
        ],
    )


@kind(5, "One turn of the online softmax")
def online_turn(random: Random) -> Question:
    top, rise, total = random.randint(2, 12), random.randint(1, 2), random.randint(2, 7)
    acc, values = random.randrange(20, 200, 4), random.sample(range(4, 44, 4), 3)
    scores = [top + rise - drop for drop in [0, *random.choices([1, 2], k=2)]]
    random.shuffle(scores)
    tile, state = LN2 * exact([scores]), (exact([LN2 * top]), exact([total]), exact([[acc]]))
    tops, totals, accs = online_step(tile, exact(values)[:, None], *state)
    new_top, new_total, new_acc = round(float(tops) / LN2), float(totals), round(float(accs))
    terms, factor = [2.0 ** (score - new_top) for score in scores], 2.0**-rise
    return Question(
        [
            "A kernel keeps its scores in base 2. Over the keys so far, top is the largest score, "
            "total is the sum of 2^(score − top), and acc is the sum of 2^(score − top) × value. "
            f"Each value is a single number. At the moment top is {top}, total is {total} and acc "
            f"is {acc}. The next tile has the scores {scores} and the values {values}."
        ],
        [
            Part("What is top after this tile?", new_top),
            Part("What is total?", round(new_total, 2)),
            Part("What is acc?", new_acc),
        ],
        [
            f"The top rises from {top} to {new_top}, so the old sums are rescaled by 2^({top} − "
            f"{new_top}) = {factor}. Shifted by the new top, the tile's terms are {show(terms)}.",
            f"So total is {total} × {factor} + {added(terms)} = {show(new_total)}, and acc is "
            f"{acc} × {factor} + {products(terms, values)} = {new_acc}.",
        ],
    )


@kind(5, "A tile that is not full")
def unmasked_tile(random: Random) -> Question | None:
    keys = random.choice([3, 4, 5])
    scores, values = random.choices(range(4), k=keys), random.sample(range(1, 20), keys)
    padded = exact([*values, *[0] * (8 - keys)])[:, None]
    right, wrong = (
        fraction(weigh_values(LN2 * exact([[*scores, *[filler] * (8 - keys)]]), padded)[0])
        for filler in (-math.inf, 0)
    )
    terms = [2**score for score in scores]
    z, mixed = sum(terms), right * sum(terms)
    if right.denominator > 1:
        return None
    return Question(
        [
            f"A query attends to {keys} keys, in one tile of 8. Their scores, in base 2, are "
            f"{scores}, so a key's weight is proportional to 2^score. Their values are the single "
            f"numbers {values}. The rest of the tile's keys and values are loaded as zeros."
        ],
        [
            Part("What is the right output?", right),
            Part(
                "A kernel forgets to hide the missing keys. What is its output, as a fraction?",
                wrong,
            ),
        ],
        [
            f"The terms are {terms}, which add up to {z}. The weighted values add up to "
            f"{products(terms, values)} = {mixed}, so the output is {mixed} / {z} = {right}.",
            f"A key of zeros scores 0, not −∞, and so has the term 2⁰ = 1. The {8 - keys} missing "
            f"keys add nothing to the values, but raise the divisor to {z + 8 - keys}. The output "
            f"shrinks to {mixed} / {z + 8 - keys}, which in lowest terms is {wrong}.",
        ],
    )
