"""Lesson 23: four bits, heavy hitters, and the bounds of pages."""

from random import Random

import torch

from ....kernels.int4.reference import quantise_int4
from ...exercises.shared.solutions.keeping_less import heavy_hitters, page_bounds
from ..question import Part, Question, Table, kind
from ..wording import products, series, show


@kind(23, "Four-bit codes")
def four_bits(random: Random) -> Question:
    low, step = random.randint(-30, -1), random.choice([3, 5])
    x = [low, low + 15 * step, *(low + n for n in random.sample(range(1, 15 * step), 2))]
    random.shuffle(x)
    codes = quantise_int4(torch.tensor(x).float())[0].tolist()
    return Question(
        [
            f"The vector {show(x)} is quantized to 16 evenly spaced levels, from its least number "
            "to its greatest. Two codes go into a byte, with the earlier one in the low four bits."
        ],
        [
            Part("What are its codes?", codes),
            Part("What is the first byte, as a number?", codes[0] + 16 * codes[1]),
        ],
        [
            f"The offset is {show(low)}, and the scale is {15 * step} / 15 = {step}. Less the "
            f"offset, the numbers are {[n - low for n in x]}. Each is divided by {step} and "
            "rounded.",
            f"The first byte is {codes[0]} + 16 × {codes[1]}.",
        ],
    )


@kind(23, "Which tokens stay?")
def who_stays(random: Random) -> Question:
    received = [random.randint(60, 99), *random.sample(range(1, 50), 11)]
    sinks, recent, more = random.randint(1, 2), random.randint(2, 3), random.randint(2, 3)
    budget = sinks + recent + more
    mask = heavy_hitters(torch.tensor([received]).float(), budget, sinks, recent)[0]
    kept = mask.nonzero()[:, 0].tolist()
    return Question(
        [
            f"A head may keep {budget} tokens. It keeps the first {sinks} and the last {recent}, "
            "and of the others those that have received most attention.",
            Table(["token", *range(12)], [["received", *received]]),
        ],
        [Part("Which tokens does it keep, in order?", kept)],
        [
            f"The protected tokens leave {budget} − {sinks} − {recent} = {more} places. Among "
            f"tokens {sinks} to {11 - recent}, those go to {series(kept[sinks:-recent])}."
        ],
    )


@kind(23, "Bound the pages")
def bound_pages(random: Random) -> Question | None:
    q = [random.randint(1, 4), -random.randint(1, 4)]
    pages = [[[random.randint(-5, 5) for _ in range(2)] for _ in range(2)] for _ in range(3)]
    keys, query = torch.tensor(pages).float(), torch.tensor(q).float()
    bounds = page_bounds(query[None], keys.amin(1), keys.amax(1))[0].int().tolist()
    best = (keys @ query).amax(1).int().tolist()
    if len(set(bounds)) < 3 or len(set(best)) < 3 or bounds == best:
        return None
    corners = [[max(a[0], b[0]), min(a[1], b[1])] for a, b in pages]
    return Question(
        [
            f"The query is {show(q)}. For each page, the cache keeps the least and the greatest "
            "number in each column of its keys.",
            Table(["page", "one key", "the other"], [[n, *page] for n, page in enumerate(pages)]),
        ],
        [
            Part("From those alone, what is the most that each page could score?", bounds),
            Part("What is each page's best real score?", best),
        ],
        [
            "The query is positive in column 0 and negative in column 1, so a bound takes the "
            "greatest of the first and the least of the second.",
            *(
                f"Page {n}: {products(q, corner)} = {show(bounds[n])}. Its keys score "
                f"{series((keys[n] @ query).tolist())}."
                for n, corner in enumerate(corners)
            ),
        ],
    )
