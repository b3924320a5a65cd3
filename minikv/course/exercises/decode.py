"""Lesson 06: decode."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ...kernels import make_batch, views
from ...kernels.attention import steps
from ...kernels.attention.reference import group_scores
from ..checking.exercise import Case, Difference, Exercise, Mistake, Values
from ..checking.inputs import RandomInputs, output
from .shared.harnesses import call_group_rows, call_merge_splits, call_split_range
from .shared.oracles import attend, softmax_average, tokens_of
from .shared.solutions.kernels import plain_decode_kernel

TILE = 8
LARGEST = "its largest temporary tensor"


def plain_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, seq_lens, page_size, heads in [
        ("one full tile", [8], 4, 1),
        ("three full tiles", [24], 4, 1),
        ("the last tile is not full", [5], 4, 1),
        ("two heads", [9], 16, 2),
        ("ragged requests", [1, 13, 4], 4, 2),
        ("scores near 110 and -110", [3, 11], 4, 2),
        ("pages of three tokens, width 32, scale 0.1", [10, 3], 3, 2),
    ]:
        table, num_pages = draws.table(seq_lens, page_size)
        shape = (num_pages, page_size, heads, 32 if "width" in name else 16)
        q = 2 * draws.normal(len(seq_lens), *shape[2:])
        keys, values = (draws.cache(table, seq_lens, shape) for _ in range(2))
        if "scores" in name:  # in the last column, so that the sum is small until its last term
            q[:, 0, -1], q[:, 1, -1], keys[..., -1] = 22, -22, 20
            keys[table[1][2], ..., -1] = -20  # request 1's second tile is far from its first
        args: Values = {"q": q, "k_cache": keys, "v_cache": values, "block_table": table}
        args |= {"seq_lens": seq_lens} | ({"scale": 0.1} if "scale" in name else {})
        yield Case(f"{name} (seq_lens {seq_lens}, page size {page_size}, TILE {TILE})", args)


def run_plain(answer: Any, q: Tensor, k_cache: Tensor, v_cache: Tensor, **requests: Any) -> Values:
    scale = requests.pop("scale", q.shape[2] ** -0.5)
    batch = make_batch(**requests, page_size=k_cache.shape[1], device=q.device)
    out = output(*q.shape)
    k, v = views.paged(k_cache, batch.page_size), views.paged(v_cache, batch.page_size)
    answer[q.shape[1], len(batch)](
        q, k, v, views.requests(batch), out, scale, TILE, steps.locate_tile, steps.load_tile
    )
    return {"out": out}


def plain_oracle(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: list[list[int]],
    seq_lens: list[int],
    scale: float | None = None,
) -> Values:
    out, scale = torch.empty(q.shape), scale or q.shape[2] ** -0.5
    for request, where in enumerate(zip(block_table, seq_lens, strict=True)):
        keys, values = tokens_of(k_cache, *where), tokens_of(v_cache, *where)
        for head, query in enumerate(q[request]):
            out[request, head] = attend(query[None], keys[:, head], values[:, head], scale)[0]
    return {"out": out}


class Allocations(TorchDispatchMode):
    """Notes the size of each block of memory that a torch operation returns."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[int, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            memory = result.untyped_storage()
            self.sizes[memory.data_ptr()] = max(
                memory.nbytes(), self.sizes.get(memory.data_ptr(), 0)
            )
        return result


def scores_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, tokens, heads, kv_heads, seq_len in [
        ("one token, no sharing", 1, 2, 2, 5),
        ("one token, groups of three", 1, 6, 2, 5),
        ("two tokens, groups of three", 2, 6, 2, 5),
        ("three tokens, one KV head", 3, 4, 1, 7),
        ("a long request", 3, 8, 2, 200),
    ]:
        args = {"q": draws.normal(tokens, heads, 16), "keys": draws.normal(seq_len, kv_heads, 16)}
        yield Case(f"{name} ({heads} query heads, {kv_heads} KV heads)", args)


def run_scores(answer: Any, q: Tensor, keys: Tensor) -> Values:
    with Allocations() as allocations:
        scores = answer(q, keys)
    inputs = [tensor.untyped_storage().data_ptr() for tensor in (q, keys)]
    largest = max((n for at, n in allocations.sizes.items() if at not in inputs), default=0)
    copied = len(keys) >= 100 and largest > 2 * keys.nbytes  # with few keys, scores are larger
    return {"scores": scores, LARGEST: "larger than the keys" if copied else "small"}


def scores_oracle(q: Tensor, keys: Tensor) -> Values:
    groups = torch.arange(q.shape[1]).chunk(keys.shape[1])
    rows = [torch.stack([token[head] for token in q for head in group]) for group in groups]
    scores = [queries.double() @ keys[:, h].double().T for h, queries in enumerate(rows)]
    return {"scores": torch.stack(scores), LARGEST: "small"}


def rows_cases(draws: RandomInputs) -> Iterator[Case]:
    for first, kv_head, group in [(0, 0, 3), (0, 2, 3), (0, 5, 1), (8, draws.integer(1, 128), 7)]:
        yield Case(
            f"rows {first} to {first + 7}, KV head {kv_head}, GROUP {group}",
            {"first": first, "kv_head": kv_head, "group": group},
        )


def run_rows(answer: Any, first: int, kv_head: int, group: int) -> Values:
    out = output(2, 8, dtype=torch.int64)
    call_group_rows[(1,)](answer, first, torch.tensor([kv_head]), out, group, 8)
    return {"tokens": out[0], "heads": out[1]}


def rows_oracle(first: int, kv_head: int, group: int) -> Values:
    heads = range(kv_head * group, (kv_head + 1) * group)
    pairs = torch.tensor([(token, head) for token in range(first + 8) for head in heads])
    return {"tokens": pairs[first : first + 8, 0], "heads": pairs[first : first + 8, 1]}


def split_cases(draws: RandomInputs) -> Iterator[Case]:
    lengths = [(64, 2), (96, 1), (70, 3), (17, 4), (0, 2), (1, 2), (draws.integer(450, 770), 7)]
    for seq_len, num_splits in lengths:
        tile = 16 if seq_len < 300 else 64
        yield Case(
            f"{seq_len} tokens in {num_splits} splits, TILE {tile}",
            {"seq_len": seq_len, "num_splits": num_splits, "TILE": tile},
        )


def run_split(answer: Any, seq_len: int, num_splits: int, TILE: int) -> Values:
    out = output(num_splits, 2, dtype=torch.int64)
    call_split_range[(num_splits,)](answer, torch.tensor([seq_len], dtype=torch.int32), out, TILE)
    return {"ranges": [[a, b] if a < b else [seq_len, seq_len] for a, b in out.tolist()]}


def split_oracle(seq_len: int, num_splits: int, TILE: int) -> Values:
    span = 0
    while span * num_splits < seq_len:
        span += TILE
    edges = [min(split * span, seq_len) for split in range(num_splits + 1)]
    return {"ranges": [edges[split : split + 2] for split in range(num_splits)]}


def explain_split(args: Values, results: Values) -> Difference:
    pairs = enumerate(zip(split_oracle(**args)["ranges"], results["ranges"], strict=True))
    split, both = next((split, both) for split, both in pairs if both[0] != both[1])
    expected, got = (f"({start}, {end})" if start < end else "empty" for start, end in both)
    return Difference(f"Split {split} should be {expected}, but yours is {got}.")


def merge_cases(draws: RandomInputs) -> Iterator[Case]:
    inf = math.inf
    for name, shifts in [
        ("four splits", [0.0] * 4),
        ("LSEs near 140", [140.0, 140.0, 139.0, 141.0]),
        ("LSEs near -140, and an empty split", [-140.0, -inf, -139.0, -141.0]),
        ("two splits are empty", [0, -inf, 0, -inf]),
        ("all splits are empty", [-inf] * 4),
        ("sixteen splits", [3.0] * 11 + [-inf] * 5),
    ]:
        lses = draws.normal(len(shifts)) + torch.tensor(shifts)
        yield Case(
            name, {"outs": draws.normal(len(lses), 8) * (lses > -inf)[:, None], "lses": lses}
        )


def run_merge(answer: Any, outs: Tensor, lses: Tensor) -> Values:
    out, lse = output(outs.shape[1]), output(1)
    call_merge_splits[(1,)](answer, outs, lses, out, lse, *outs.shape)
    return {"out": out, "lse": lse[0]}


def merge_oracle(outs: Tensor, lses: Tensor) -> Values:
    out, lse = softmax_average(lses, outs)
    return {"out": out, "lse": torch.tensor(lse)}


ROWS = "q.reshape(tokens, kv_heads, group, width).transpose(0, 1)"
SPAN = "tl.cdiv(tl.cdiv(seq_len, TILE), num_splits) * TILE"

EXERCISES = [
    Exercise(
        solution=plain_decode_kernel,
        lesson=6,
        cases=plain_cases,
        run=run_plain,
        oracle=plain_oracle,
        axes={"out": ("request", "head", "column")},
        traced={"k_cache": ("page", "row")},
        share=lambda args: args["q"].shape[2],
        mistakes=(
            Mistake(
                "a position past the end is loaded as zeros and scores 0, which still earns "
                "weight. Set its score to -inf.",
                {'* scale, float("-inf"))': "* scale, 0.0)"},
            ),
            Mistake(
                "acc is not rescaled when the top rises. It needs the same factor as total.",
                {"acc * rescale": "acc"},
            ),
            Mistake("the scores are not multiplied by scale.", {" * scale": ""}),
            Mistake(
                "the scores are in base 2, but the exponentials are not. With tl.exp, leave out "
                "the factor 1.44269504.",
                {" * scale": " * scale * 1.44269504"},
            ),
            Mistake(
                "top is never updated, so each tile wipes out those before it. End the loop's "
                "body with top = new_top.",
                {"        top = new_top\n": ""},
            ),
            Mistake(
                "every request reads request 0's pages. Its own table starts at "
                "block_table + request * table_stride.",
                {" + request * batch.table_stride": ""},
            ),
            Mistake(
                "it uses tl.exp2, but these scores are not in base 2. Use tl.exp.",
                {"tl.exp(": "tl.exp2("},
            ),
            Mistake(
                "the grid's axes are swapped. Axis 0 is the head, and axis 1 the request.",
                {"head, request =": "request, head ="},
            ),
            Mistake(
                "total is not rescaled when the top rises. It needs the same factor as acc.",
                {"total * rescale": "total"},
            ),
            Mistake(
                "neither total nor acc is rescaled when the top rises. Multiply both by exp(top "
                "- new_top).",
                {" * rescale": ""},
            ),
            Mistake(
                "acc is stored as it is. Divide it by total once the loop has ended.",
                {"acc / total": "acc"},
            ),
            Mistake(
                "exp of a large score overflows. Keep a running maximum, and subtract it first.",
                {"tl.maximum(top, tl.max(scores, axis=0))": "0.0"},
            ),
            Mistake(
                "every request is given request 0's length. Load it from batch.seq_lens + request.",
                {"seq_lens + request": "seq_lens"},
            ),
        ),
    ),
    Exercise(
        solution=group_scores,
        lesson=6,
        cases=scores_cases,
        run=run_scores,
        oracle=scores_oracle,
        axes={"scores": ("KV head", "row", "key")},
        mistakes=(
            Mistake(
                "query heads are dealt to KV heads in turn. Neighbours share one, so split the "
                "heads as (kv_heads, group), not (group, kv_heads).",
                {ROWS: "q.reshape(tokens, group, kv_heads, width).permute(2, 0, 1, 3)"},
            ),
            Mistake(
                "reshape keeps the numbers in their order, so it cannot bring the KV head to the "
                "front. Transpose first.",
                {ROWS: "q"},
            ),
            Mistake(
                "the rows list all tokens of one head, then the next head. They should list all "
                "of token 0's heads, then token 1's.",
                {".transpose(0, 1)": ".permute(1, 2, 0, 3)"},
            ),
            Mistake(
                "the products are scaled. The caller does that; return the plain q · key.",
                {"(1, 2, 0)": "(1, 2, 0) / width**0.5"},
            ),
            Mistake(
                "the keys are repeated or broadcast for each query. Put the group's queries "
                "in the rows of one matrix, and multiply by the keys once.",
                {"@ keys.permute": "@ keys.repeat_interleave(group, 1)[:, ::group].permute"},
            ),
        ),
    ),
    Exercise(
        solution=steps.group_rows,
        lesson=6,
        cases=rows_cases,
        run=run_rows,
        oracle=rows_oracle,
        axes={"tokens": ("row",), "heads": ("row",)},
        mistakes=(
            Mistake(
                "// and % are swapped. The head changes with every row, the token every GROUP.",
                {"rows // GROUP, kv": "rows % GROUP, kv", "+ rows % GROUP": "+ rows // GROUP"},
            ),
            Mistake(
                "the heads are counted within the group. Add the group's first, kv_head * GROUP.",
                {"kv_head * GROUP + ": ""},
            ),
            Mistake(
                "the group is taken to start at query head kv_head. Each earlier KV head has "
                "GROUP query heads, so it starts at kv_head * GROUP.",
                {"kv_head * GROUP": "kv_head"},
            ),
        ),
    ),
    Exercise(
        solution=steps.split_range,
        lesson=6,
        cases=split_cases,
        run=run_split,
        oracle=split_oracle,
        explain=explain_split,
        mistakes=(
            Mistake(
                "it shares out tokens, so a split can end mid-tile. Share out whole tiles.",
                {SPAN: "tl.cdiv(seq_len, num_splits)"},
            ),
            Mistake(
                "a division rounds down, so the last tokens belong to no split. Use tl.cdiv.",
                {SPAN: "seq_len // TILE // num_splits * TILE"},
            ),
            Mistake(
                "the last split runs past the request. Cut its end off at seq_len.",
                {"tl.minimum(start + span, seq_len)": "start + span"},
            ),
            Mistake(
                "the tiles for each split are rounded down, so the last tiles belong to none. "
                "Use tl.cdiv there too.",
                {SPAN: "tl.cdiv(seq_len, TILE) // num_splits * TILE"},
            ),
            Mistake(
                "each split gets a single tile. It needs its share of all the request's tiles.",
                {"tl.cdiv(tl.cdiv(seq_len, TILE), num_splits) * ": ""},
            ),
            Mistake(
                "the range is counted in tiles. start and end are positions, so multiply by TILE.",
                {
                    "num_splits) * TILE": "num_splits)",
                    "span, seq_len)": "span, tl.cdiv(seq_len, TILE))",
                },
            ),
        ),
    ),
    Exercise(
        solution=steps.merge_splits,
        lesson=6,
        cases=merge_cases,
        run=run_merge,
        oracle=merge_oracle,
        axes={"out": ("column",)},
        mistakes=(
            Mistake(
                "the weights do not add up to 1. Divide by their sum.",
                {"axis=0) / total": "axis=0)"},
            ),
            Mistake(
                "the maximum that was subtracted is missing from the LSE. Add it back.",
                {"top + tl.log(total)": "tl.log(total)"},
            ),
            Mistake(
                "exp of a large LSE overflows. Subtract the largest first.",
                {"top = tl.max(lses, axis=0)": "top = 0.0"},
            ),
            Mistake(
                "with every split empty, out is NaN, from 0 / 0 or from -inf minus -inf. In that "
                "case divide by 1, and subtract 0.",
                {"    total = tl.where(total == 0.0, 1.0, total)\n": ""},
            ),
            Mistake(
                "with every split empty, -inf minus -inf gives NaN. Use tl.where to subtract 0 in "
                "that case.",
                {'tl.where(top == float("-inf"), 0.0, top)': "top"},
            ),
            Mistake(
                "with every split empty, both stand-ins reach the LSE: 0 + log(1). Add the real "
                "maximum.",
                {"top + tl.log": 'tl.where(top == float("-inf"), 0.0, top) + tl.log'},
            ),
            Mistake(
                "it takes the plain average. Each split counts by exp(its lse).",
                {"outs * weights[:, None], axis=0) / total": "outs, axis=0) / outs.shape[0]"},
            ),
        ),
    ),
]
