"""Lesson 25's rules."""

from itertools import accumulate
from typing import Any

from torch import Tensor

from ....cache import PoolFullError
from ...checking.exercise import Values


def shard_mlp(got: Values, right: Values, down: Tensor, **_: Any) -> str | None:
    counts, units = got["the ranks' units, sorted"], down.shape[1]
    if sum(counts) != units:
        return (
            f"the ranks have {sum(counts)} units in all. Each of the {units} goes to exactly one."
        )
    if counts != right["the ranks' units, sorted"]:
        return "the units that the division leaves over must go to different ranks, one each."
    if sorted(got["_downs"][0].tolist()) != sorted(down[0].tolist()):
        return "each column of down must go to exactly one rank, as it is."
    return (
        "a rank's gate_up must be the gate's rows of its own units, and then the up-projection's "
        f"rows of the same units. Those lie {units} rows apart, so each half is cut by itself."
    )


def split_heads(got: Values, right: Values, heads: int, kv_heads: int, size: int) -> str | None:
    queries, keys = got["each rank's query heads"], got["each rank's KV heads"]
    if (queries, keys) == (right["each rank's KV heads"], right["each rank's query heads"]):
        return "the two ranges are swapped. The query heads come first."
    if not all(queries):
        return f"rank {queries.index([])} has no query head, and so no work."
    if [head for own in queries for head in own] != list(range(heads)):
        return (
            f"the ranks' query heads are {queries}. They must be all {heads}, in order, once each."
        )
    for rank, own in enumerate(queries):
        if keys[rank] != (read := sorted({head // (heads // kv_heads) for head in own})):
            return (
                f"rank {rank}'s query heads read the KV heads {read}, but it has {keys[rank]}."
            ) + " Cut each KV head's group by itself." * (size > kv_heads and len(read) > 1)
    if size <= kv_heads < sum(map(len, keys)):
        return "a group is split, so its KV head is copied. Deal out KV heads, with whole groups."
    return "the split must be as even as it can be, and the first ranks take what is left over."


def hand_over(
    got: Values, right: Values, length: int, known: int, size: int, **_: Any
) -> str | None:
    held, due = (each["the tokens that the request holds"] for each in (got, right))
    if held >= length:
        return (
            f"the request holds {held} tokens, but must hold {due}: the full pages before the last "
            "token, cached ones included."
        ) + " Leave that token out of the look-up too." * (known >= length)
    if held != due:
        return (
            f"{due // size} full pages lie before the last token, so the request must hold {due} "
            "tokens. extend takes how many *more* tokens it needs, beyond those that were cached."
        )
    if got["the pages that it found cached"] < right["the pages that it found cached"]:
        return "the decoder has some of these pages. table.start finds them, given the tokens."
    return "send exactly the pages that the request has and that the cache did not, in order."


def hand_over_raises(error: Exception, length: int, known: int, **_: Any) -> str | None:
    if "cannot grow by" in str(error) and known >= length:
        return "the look-up found the page of the last token too. Leave that token out of it."
    if isinstance(error, PoolFullError) or "cannot grow by" in str(error):
        return "extend takes how many more tokens the full pages before the last token need."
    return None


def arrival_times(
    got: list[float], right: list[float], compute_us: list[float], send_us: list[float]
) -> str | None:
    if len(got) != len(right):
        return "there must be one time for each layer, and no other."
    layer = next(i for i, time in enumerate(right) if abs(time - got[i]) > 1e-6)
    ready, free = list(accumulate(compute_us))[layer], ([0.0, *right])[layer]
    return (
        f"layer {layer} is computed at {ready:g}, and the link is free at {free:g}. It leaves at "
        f"the later of the two, and arrives {send_us[layer]:g} after that."
    )
