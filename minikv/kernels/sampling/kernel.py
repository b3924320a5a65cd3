"""The sampling kernel. Sorting a vocabulary takes as long as a whole decode step, so it never does.

The tokens that top-k or top-p keep are those above some logit, the `cut`, and those equal to it up
to some token, the `last`. Bisection finds the cut in a dozen passes over logits that lie in L2.
"""

from typing import NamedTuple

from ..runtime import tl, triton


class Logits(NamedTuple):
    data: tl.tensor
    vocab_size: tl.constexpr
    tile: tl.constexpr


@triton.jit
def load_logits(logits: Logits, row: tl.tensor, first: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    tokens = first + tl.arange(0, logits.tile)
    pointers = logits.data + row * logits.vocab_size + tokens
    return tokens, tl.load(pointers, mask=tokens < logits.vocab_size, other=float("-inf"))


@triton.jit
def weigh(
    tokens: tl.tensor, x: tl.tensor, top: tl.tensor, scale: tl.tensor, cut: tl.tensor,
    last: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """Return the odds of the tokens that are kept and not above `top`. Scale 0 counts them."""
    kept = ((x > cut) | ((x == cut) & (tokens <= last))) & (x <= top)
    return tl.where(kept, tl.exp2((x - top) * scale), 0.0)


@triton.jit
def weigh_all(
    logits: Logits, row: tl.tensor, top: tl.tensor, scale: tl.tensor, cut: tl.tensor,
    last: tl.tensor,
) -> tl.tensor:  # fmt: skip
    weight = tl.full([logits.tile], 0.0, tl.float32)
    for first in tl.range(0, logits.vocab_size, logits.tile, loop_unroll_factor=2):
        tokens, x = load_logits(logits, row, first)
        weight += weigh(tokens, x, top, scale, cut, last)
    return tl.sum(weight.to(tl.float64), axis=0)


@triton.jit
def weigh_above(
    logits: Logits, row: tl.tensor, top: tl.tensor, scale: tl.tensor, pivot: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the weight above `pivot`, the largest logit not above it, and the least above it."""
    weight = tl.full([logits.tile], 0.0, tl.float32)
    under, over = weight - float("inf"), weight + float("inf")
    for first in tl.range(0, logits.vocab_size, logits.tile, loop_unroll_factor=2):
        _, x = load_logits(logits, row, first)
        weight += tl.where(x > pivot, tl.exp2((x - top) * scale), 0.0)
        under = tl.maximum(under, tl.where(x > pivot, float("-inf"), x))
        over = tl.minimum(over, tl.where(x > pivot, x, float("inf")))
    return tl.sum(weight.to(tl.float64), axis=0), tl.max(under, axis=0), tl.min(over, axis=0)


@triton.jit
def find_token(
    logits: Logits, row: tl.tensor, top: tl.tensor, scale: tl.tensor, cut: tl.tensor,
    last: tl.tensor, point: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """Lay the weights end to end, and return the token at `point`: first its tile, then itself."""
    so_far = tl.full([], 0.0, tl.float64)
    start, before = tl.full([], 0, tl.int32), so_far
    for first in tl.range(0, logits.vocab_size, logits.tile, loop_unroll_factor=2):
        tokens, x = load_logits(logits, row, first)
        weight = tl.sum(weigh(tokens, x, top, scale, cut, last), axis=0).to(tl.float64)
        reached = (so_far <= point) & (weight > 0)
        start, before = tl.where(reached, first, start), tl.where(reached, so_far, before)
        so_far += weight
    tokens, x = load_logits(logits, row, tl.multiple_of(start, logits.tile))
    weights = weigh(tokens, x, top, scale, cut, last).to(tl.float64)
    final = tl.max(tl.where(weights > 0, tokens, 0), axis=0)  # if rounding left the point beyond it
    passed = (before + tl.cumsum(weights, axis=0) > point) & (weights > 0)
    return tl.min(tl.where(passed, tokens, final), axis=0)


@triton.jit
def narrow(
    logits: Logits, row: tl.tensor, top: tl.tensor, scale: tl.tensor, cut: tl.tensor,
    limit: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """Find the fewest likeliest tokens whose weights reach `limit`, none of them below `cut`.

    Return their least logit, how many of them have it, and the weight of the others.
    """
    low, high, above = cut, top, tl.full([], 0.0, tl.float64)
    while low < high:  # both are always logits of the row
        pivot = 0.5 * low + 0.5 * high
        pivot = tl.where(pivot < high, pivot, low)
        weight, under, over = weigh_above(logits, row, top, scale, pivot)
        enough = weight >= limit
        low, high = tl.where(enough, over, low), tl.where(enough, high, under)
        above = tl.where(enough, above, weight)
    return high, tl.ceil((limit - above) / tl.exp2((high - top) * scale).to(tl.float64)), above


@triton.jit
def sample_kernel(logits: Logits, jobs: tl.tensor, out: tl.tensor) -> None:
    """One program picks one token. A job is a row of the logits and a `Sampling`, in float64."""
    job = jobs + 5 * tl.program_id(0)
    row, temperature = tl.load(job).to(tl.int64), tl.load(job + 1)
    top_k, top_p, draw = tl.load(job + 2), tl.load(job + 3), tl.load(job + 4)

    tops = tl.full([logits.tile], float("-inf"), tl.float32)
    bottoms, likeliest = -tops, tl.full([logits.tile], 0, tl.int32)
    for first in tl.range(0, logits.vocab_size, logits.tile, loop_unroll_factor=2):
        tokens, x = load_logits(logits, row, first)
        x = tl.where(x == x, x, float("inf"))  # NaN is refused as infinity is
        likeliest, tops = tl.where(x > tops, tokens, likeliest), tl.maximum(tops, x)
        bottoms = tl.minimum(bottoms, tl.where(x == float("-inf"), float("inf"), x))
    top = tl.max(tops, axis=0)
    token = tl.min(tl.where(tops == top, likeliest, logits.vocab_size), axis=0)

    finite = tl.abs(top) < float("inf")
    if finite & (temperature > 0):
        scale = tl.minimum(1.4426950408889634 / temperature, 1e30).to(tl.float32)  # log2(e)
        cut, last = tl.min(bottoms, axis=0), tl.full([], logits.vocab_size, tl.int32)
        if top_k > 0:
            cut, tied, _ = narrow(logits, row, top, 0.0, cut, top_k)
            last = find_token(logits, row, cut, 0.0, cut, last, tied - 1)
        total = weigh_all(logits, row, top, scale, cut, last)
        if top_p < 1:
            before = cut
            cut, tied, above = narrow(logits, row, top, scale, cut, top_p * total)
            last = tl.where(cut == before, last, logits.vocab_size)
            last = find_token(logits, row, cut, 0.0, cut, last, tied - 1)
            total = above + tied * tl.exp2((cut - top) * scale).to(tl.float64)
        token = find_token(logits, row, top, scale, cut, last, draw * total)
    tl.store(out + tl.program_id(0), tl.where(finite, token, -1))
