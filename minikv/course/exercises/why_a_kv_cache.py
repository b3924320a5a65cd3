"""Lesson 01: why a KV cache."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ...cache.pool import kv_bytes_per_token
from ..checking.exercise import Case, Exercise, Fault, Mistake, Values, named
from ..checking.inputs import RandomInputs
from .shared.oracles import attend
from .shared.solutions.attention import ContiguousCache, attend_one_token
from .shared.solutions.speed import decode_speed_limit


def attend_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, heads, kv_heads, seq_len, width in [
        ("one head, three tokens", 1, 1, 3, 4),
        ("a single token", 2, 2, 1, 4),
        ("each query head has its own KV head", 3, 3, 5, 8),
        ("all query heads share one KV head", 4, 1, 6, 8),
        ("six query heads share two KV heads", 6, 2, 7, 4),
        ("SmolLM2's heads", 9, 3, 20, 64),
    ]:
        keys, values = draws.normal(2, seq_len, kv_heads, width)
        yield Case(name, {"q": draws.normal(heads, width), "keys": keys, "values": values})


def attend_oracle(q: Tensor, keys: Tensor, values: Tensor) -> Values:
    heads, width = q.shape
    kv_heads = [head * keys.shape[1] // heads for head in range(heads)]
    outs = [
        attend(q[head, None], keys[:, kv_head], values[:, kv_head], width**-0.5)
        for head, kv_head in enumerate(kv_heads)
    ]
    return {"out": torch.cat(outs)}


def cache_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, capacity, counts in [
        ("one token", 8, [1]),
        ("a prompt, then single tokens", 8, [3, 1, 1]),
        ("filled to the last row", 6, [2, 4]),
        ("too many tokens, then few enough", 5, [3, 4, 2, 1]),
    ]:
        shape = (3, 2) if "last row" in name else (2, 4)
        appends = [list(draws.normal(2, count, *shape)) for count in counts]
        title = f"{name} (capacity {capacity}, appends of {counts})"
        yield Case(title, {"capacity": capacity, "appends": appends})


def run_cache(answer: Any, capacity: int, appends: list[list[Tensor]]) -> Values:
    cache = answer(capacity, *appends[0][0].shape[1:])
    results: Values = {}
    returned = []  # kept alive, so that a copy cannot land at an earlier copy's address
    room = capacity
    for number, (k, v) in enumerate(appends, start=1):
        try:
            result = cache.append(k, v)
        except ValueError as error:
            if "values to unpack" in str(error):  # Python's own, and no refusal
                raise
            results[f"append {number}"] = "refused"
            continue
        except (RuntimeError, IndexError, AssertionError) as error:
            if len(k) <= room:
                raise
            raise Fault(
                f"Append {number} does not fit, and it raised {type(error).__name__}.",
                "tokens that do not fit are not refused with a ValueError. Before storing any, "
                "compare the length that the cache would have with its capacity.",
            ) from None
        room -= len(k)
        results[f"append {number}"] = "stored"
        returned.append(named(result, "keys", "values"))
        for name, tensor in returned[-1].items():
            # Rows that were never written hold whatever the memory held, so only their count shows.
            results[f"the number of {name} after append {number}"] = len(tensor)
            results[f"{name} after append {number}"] = tensor.clone()
    homes = {(pair["keys"].data_ptr(), pair["values"].data_ptr()) for pair in returned}
    return results | {"the number of times that old tokens moved": len(homes) - 1}


def cache_oracle(capacity: int, appends: list[list[Tensor]]) -> Values:
    results: Values = {}
    stored: list[list[Tensor]] = []
    for number, pair in enumerate(appends, start=1):
        fits = sum(len(k) for k, _ in [*stored, pair]) <= capacity
        results[f"append {number}"] = "stored" if fits else "refused"
        if fits:
            stored.append(pair)
            for name, pieces in zip(["keys", "values"], zip(*stored, strict=True), strict=True):
                results[f"the number of {name} after append {number}"] = sum(map(len, pieces))
                results[f"{name} after append {number}"] = torch.cat(pieces)
    return results | {"the number of times that old tokens moved": 0}


def bytes_cases(draws: RandomInputs) -> Iterator[Case]:
    for layers, kv_heads, width, dtype in [
        (2, 1, 8, "float16"),
        (30, 3, 64, "float32"),
        (draws.integer(3, 90), draws.integer(3, 9), 128, "bfloat16"),
        (draws.integer(3, 90), draws.integer(3, 9), 80, "float8_e4m3fn"),
    ]:
        yield Case(
            f"{layers} layers, {kv_heads} KV heads, width {width}, {dtype}",
            {"layers": layers, "kv_heads": kv_heads, "width": width, "dtype": dtype},
        )


def run_bytes(answer: Any, layers: int, kv_heads: int, width: int, dtype: str) -> Values:
    return {"the size": answer(layers, kv_heads, width, getattr(torch, dtype))}


def bytes_oracle(layers: int, kv_heads: int, width: int, dtype: str) -> Values:
    keys = values = torch.empty(layers, kv_heads, width, dtype=getattr(torch, dtype))
    return {"the size": keys.nbytes + values.nbytes}


def limit_cases(draws: RandomInputs) -> Iterator[Case]:
    for weight_bytes, bytes_per_token, seq_lens, bandwidth in [
        (600, 10, [40], 4500.0),
        (600, 10, [10, 30], 5000.0),
        (269_000_000, 23_040, [draws.integer(100, 8000) for _ in range(5)], 3e11),
    ]:
        yield Case(
            f"weights {weight_bytes}, {bytes_per_token} a token, seq_lens {seq_lens}",
            {
                "weight_bytes": weight_bytes,
                "bytes_per_token": bytes_per_token,
                "seq_lens": seq_lens,
                "bandwidth": bandwidth,
            },
        )


def limit_oracle(
    weight_bytes: int, bytes_per_token: int, seq_lens: list[int], bandwidth: float
) -> Values:
    reads = [weight_bytes, *(seq_len * bytes_per_token for seq_len in seq_lens)]
    return {"the limit": len(seq_lens) / sum(size / bandwidth for size in reads)}


EXERCISES = [
    Exercise(
        solution=attend_one_token,
        lesson=1,
        cases=attend_cases,
        run=lambda answer, q, keys, values: {"out": answer(q, keys, values)},
        oracle=attend_oracle,
        axes={"out": ("head", "column")},
        mistakes=(
            Mistake(
                "the scores are not scaled. Divide them by sqrt(width) before the softmax.",
                {" / width**0.5": ""},
            ),
            Mistake(
                "the KV heads are dealt out in turn, as `repeat` or h % kv_heads does. "
                "Neighbouring query heads share one: 0, 0, 0, 1, 1, 1.",
                {"repeat_interleave(group, dim=1)": "repeat(1, group, 1)"},
            ),
            Mistake(
                "the softmax runs over the heads. Each head's weights must add up to 1 over the "
                "tokens.",
                {"softmax(dim=0)": "softmax(dim=1)"},
            ),
            Mistake(
                "the scores weigh the values directly. Turn them into weights with a softmax.",
                {"scores.softmax(dim=0)": "scores"},
            ),
            Mistake(
                "the scores are divided by the root of the number of heads. The width is q's last "
                "axis.",
                {"width**0.5": "len(q) ** 0.5"},
            ),
            Mistake(
                "the scale is applied after the softmax. It belongs on the scores, before it.",
                {" / width**0.5": "", ".sum(dim=0)": ".sum(dim=0) / width**0.5"},
            ),
            Mistake(
                "the scores are divided by the width. Divide them by its square root.",
                {"width**0.5": "width"},
            ),
            Mistake(
                "the weights are exp(score), which do not add up to 1. Divide them by their sum.",
                {"softmax(dim=0)": "exp()"},
            ),
            Mistake(
                "every query head reads KV head 0. Each group of query heads has a KV head of "
                "its own.",
                {".repeat_interleave(group, dim=1)": "[:, :1]"},
            ),
            Mistake(
                "the KV heads are averaged. Each query head reads just one of them, that of its "
                "group.",
                {".repeat_interleave(group, dim=1)": ".mean(dim=1, keepdim=True)"},
            ),
        ),
    ),
    Exercise(
        solution=ContiguousCache,
        lesson=1,
        cases=cache_cases,
        run=run_cache,
        oracle=cache_oracle,
        axes={
            f"{name} after append {number}": ("position", "head", "column")
            for name in ("keys", "values")
            for number in range(1, 5)
        },
        mistakes=(
            Mistake(
                "it returns the whole reserved tensors. Attention would then read rows that hold "
                "no token, so return only the filled part.",
                {"torch.empty": "torch.zeros", "[:end], self.values[:end]": ", self.values"},
            ),
            Mistake(
                "the length is not remembered, so every append starts at row 0 again.",
                {"        self.length = end\n": ""},
            ),
            Mistake(
                "every append copies the old tokens, as torch.cat or clone does. Write into the "
                "reserved tensors and return slices, which share their memory.",
                {"[:end], self.values[:end]": "[:end].clone(), self.values[:end].clone()"},
            ),
            Mistake(
                "it refuses tokens that would exactly fill the cache. They do fit.",
                {"end > len": "end >= len"},
            ),
            Mistake(
                "the length grows by 1, but an append may bring several tokens.",
                {"self.length = end": "self.length += 1"},
            ),
            Mistake(
                "keys and values are one tensor, so the values overwrite the keys. Reserve two.",
                {"self.values = torch.empty(capacity, kv_heads, width)": "self.values = self.keys"},
            ),
            Mistake(
                "it returns only the new tokens. Attention needs all of them, from row 0.",
                {"[:end]": "[end - len(k) : end]"},
            ),
            Mistake(
                "the length grows even when the tokens are refused. Check first, and then change "
                "it.",
                {"    raise ValueError": "    self.length = end\n            raise ValueError"},
            ),
        ),
    ),
    Exercise(
        solution=kv_bytes_per_token,
        lesson=1,
        cases=bytes_cases,
        run=run_bytes,
        oracle=bytes_oracle,
        mistakes=(
            Mistake("it counts the keys only. Each has a value of the same size.", {"2 * ": ""}),
            Mistake("it counts one layer. Every layer has a cache of its own.", {"layers * ": ""}),
            Mistake(
                "it counts numbers, not bytes. Multiply by dtype.itemsize.",
                {" * dtype.itemsize": ""},
            ),
            Mistake(
                "it takes every number to be two bytes. Ask the dtype: dtype.itemsize.",
                {"dtype.itemsize": "2"},
            ),
            Mistake(
                "it counts bits. A byte has eight.",
                {"dtype.itemsize": "dtype.itemsize * 8"},
            ),
        ),
    ),
    Exercise(
        solution=decode_speed_limit,
        lesson=1,
        cases=limit_cases,
        run=lambda answer, **args: {"the limit": answer(*args.values())},
        oracle=limit_oracle,
        mistakes=(
            Mistake(
                "that is steps a second. Each step makes one token for every request.",
                {"len(seq_lens) * ": ""},
            ),
            Mistake(
                "it reads the weights once for each request. One reading serves the whole batch, "
                "which is the reason to batch.",
                {"= weight_bytes": "= len(seq_lens) * weight_bytes"},
            ),
            Mistake(
                "it reads one token of each cache. Attention reads all of a request's tokens.",
                {"sum(seq_lens)": "len(seq_lens)"},
            ),
            Mistake(
                "it reads only the longest cache. Requests share the weights, but not their keys.",
                {"sum(seq_lens)": "max(seq_lens)"},
            ),
            Mistake(
                "it leaves out the weights, which every step reads too.",
                {"weight_bytes + ": ""},
            ),
            Mistake(
                "it leaves out the caches. A step reads every request's keys and values too.",
                {" + bytes_per_token * sum(seq_lens)": ""},
            ),
            Mistake(
                "it reads one cache of average length. A step reads them all.",
                {"sum(seq_lens)": "sum(seq_lens) / len(seq_lens)"},
            ),
            Mistake(
                "that is seconds a token. The limit is its inverse.",
                {"return len": "return 1 / (len", "/ step_bytes": "/ step_bytes)"},
            ),
            Mistake(
                "it adds up the speeds that the requests would have alone, as if each had all "
                "the bandwidth. They share it: one step moves the bytes of them all.",
                {
                    "len(seq_lens) * bandwidth / step_bytes": (
                        "sum(bandwidth / (weight_bytes + bytes_per_token * n) for n in seq_lens)"
                    )
                },
            ),
            Mistake(
                "it counts every cached token as made by the step. A step makes one new token "
                "for each request.",
                {"len(seq_lens) * ": "sum(seq_lens) * "},
            ),
        ),
    ),
]
