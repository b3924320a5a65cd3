"""Lesson 03: Triton from zero."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ...kernels.views import ceil_div
from ..checking import guard
from ..checking.exercise import Case, Exercise, Fault, Mistake, Values
from ..checking.inputs import RandomInputs, output, scrambled
from .shared import launchers
from .shared.solutions.kernels import (
    copy_2d_kernel,
    copy_kernel,
    row_max_kernel,
    scores_kernel,
    tile_offsets,
)


def copy_cases(draws: RandomInputs) -> Iterator[Case]:
    for count, tile in [(4, 4), (12, 4), (10, 4), (3, 8), (100, 32)]:
        yield Case(f"{count} elements, TILE {tile}", {"source": draws.normal(count), "TILE": tile})


def run_copy(answer: Any, source: Tensor, TILE: int) -> Values:
    target = output(len(source))
    answer[(ceil_div(len(source), TILE),)](source, target, len(source), TILE)
    return {"target": target}


def offset_cases(draws: RandomInputs) -> Iterator[Case]:
    for rows, columns, strides in [
        ([1, 2], [0, 1, 2], (10, 1)),
        ([2, 3, 4], [4, 5, 6], (8, 1)),
        ([0, 1, 2], [1, 2], (1, 5)),
        (draws.pages(4, 9), draws.pages(3, 9), (40, 3)),
    ]:
        yield Case(
            f"rows {rows}, columns {columns}, strides {strides}",
            {
                "rows": torch.tensor(rows),
                "columns": torch.tensor(columns),
                "row_stride": strides[0],
                "column_stride": strides[1],
            },
        )


def offset_oracle(rows: Tensor, columns: Tensor, row_stride: int, column_stride: int) -> Values:
    shape = (int(rows.max()) + 1, int(columns.max()) + 1)
    memory = torch.arange(shape[0] * row_stride + shape[1] * column_stride + 1)
    return {"offsets": memory.as_strided(shape, (row_stride, column_stride))[rows][:, columns]}


def copy_2d_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, source in [
        ("one square", draws.normal(4, 4)),
        ("whole squares", draws.normal(8, 12)),
        ("squares hang over the right edge", draws.normal(4, 6)),
        ("squares hang over the bottom edge", draws.normal(6, 4)),
        ("a transposed source", scrambled(draws.normal(8, 4))),
        ("every other column of a wider matrix", draws.normal(7, 20)[:, ::2]),
    ]:
        tile = 8 if "wider" in name else 4
        title = f"{name} (shape {list(source.shape)}, strides {source.stride()}, TILE {tile})"
        yield Case(title, {"source": source, "TILE": tile})


def run_copy_2d(answer: Any, source: Tensor, TILE: int) -> Values:
    height, width = source.shape
    target = output(height, width)
    grid = (ceil_div(height, TILE), ceil_div(width, TILE))
    answer[grid](source, target, height, width, *source.stride(), TILE)
    return {"target": target}


def max_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, x in [
        ("one tile a row", draws.normal(3, 8).abs()),
        ("rising rows", draws.normal(3, 24).abs().sort().values),
        ("falling rows", draws.normal(3, 24).abs().sort(descending=True).values),
        ("the last tile is not full", draws.normal(3, 13).abs() + 5 * torch.arange(3)[:, None]),
        ("row i peaks in column i", draws.normal(9, 9).abs() + 10 * torch.eye(9)),
        ("negative numbers, full tiles", -1 - draws.normal(2, 16).abs()),
        ("very negative numbers", -1e30 * (1 + draws.normal(2, 11).abs())),
        ("negative numbers, a last tile that is not full", -1 - draws.normal(4, 21).abs()),
    ]:
        tile = 4 if "peaks" in name else 8
        yield Case(f"{name} (shape {list(x.shape)}, TILE {tile})", {"x": x, "TILE": tile})


def run_max(answer: Any, x: Tensor, TILE: int) -> Values:
    out = output(len(x))
    answer[(len(x),)](x, out, x.shape[1], TILE)
    return {"out": out}


def scores_cases(draws: RandomInputs) -> Iterator[Case]:
    sizes = [(16, 16, 16), (32, 16, 16), (16, 32, 16), (5, 16, 16), (70, 16, 32), (41, 32, 16)]
    for seq_len, width, tile in sizes:
        yield Case(
            f"{seq_len} keys of width {width}, TILE {tile}",
            {"q": draws.normal(tile, width), "keys": draws.normal(seq_len, width)},
        )


def run_scores(answer: Any, q: Tensor, keys: Tensor) -> Values:
    tile, width = q.shape
    out = output(tile, len(keys))
    answer[(ceil_div(len(keys), tile),)](q, keys, out, len(keys), width, tile)
    return {"out": out}


def bias_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, x in [
        ("one row", draws.normal(1, 64)),
        ("a few rows", draws.normal(3, 64)),
        ("narrow rows", draws.normal(3, 5)),
        ("a transposed x", scrambled(draws.normal(4, 6))),
        ("many rows", draws.normal(70, 2)),
        ("a wide row", draws.normal(1, 2049)),
        ("every other column of a wider matrix", draws.normal(3, 140)[:, ::2]),
    ]:
        title = f"{name} (shape {list(x.shape)}, strides {x.stride()})"
        yield Case(title, {"x": x, "bias": draws.normal(x.shape[1])})


def run_add_bias(answer: Any, x: Tensor, bias: Tensor) -> Values:
    with guard.recording() as log:
        out = answer(x, bias)
    if not guard.install() or not isinstance(out, Tensor):
        return {"out": out}

    def memory(tensor: Tensor) -> int:
        return tensor.untyped_storage().data_ptr()

    touched = {(access.verb, memory(access.region.tensor)) for access in log}
    if memory(out) in (memory(x), memory(bias)):
        raise Fault("It returned one of its inputs. Make a new tensor for the kernel to fill.")
    if out.shape == x.shape and torch.allclose(out.float(), x + bias, atol=1e-4):
        if ("store", memory(out)) not in touched:
            raise Fault(
                "The numbers are right, but no kernel stored them in the tensor that it returned.",
                "torch does the work. Write a @triton.jit kernel, and launch it as "
                "kernel[grid](...).",
            )
        for name, tensor in (("x", x), ("bias", bias)):
            if ("load", memory(tensor)) not in touched:
                raise Fault(
                    f"The numbers are right, but no kernel read `{name}` where it lies.",
                    f"torch adds or copies it first. Give the kernel `{name}` itself, and x's "
                    "strides as numbers.",
                )
    return {"out": out}


EXERCISES = [
    Exercise(
        solution=copy_kernel,
        lesson=3,
        cases=copy_cases,
        run=run_copy,
        oracle=lambda source, TILE: {"target": source},
        axes={"target": ("element",)},
        traced={"source": ("", "element"), "target": ("", "element")},
        share=lambda args: args["TILE"],
        mistakes=(
            Mistake(
                "only the first tile is ever copied. Start at tl.program_id(0) * TILE, and mask "
                "with count.",
                {"tl.program_id(0) * TILE + ": ""},
            ),
            Mistake(
                "program i starts at element i, so the tiles overlap. It starts at i * TILE.",
                {"tl.program_id(0) * TILE": "tl.program_id(0)"},
            ),
            Mistake(
                "the load has no mask, so the last tile reads past the end.",
                {"source + offsets, mask=mask": "source + offsets"},
            ),
            Mistake(
                "the store has no mask. It needs the same one as the load.",
                {"tile, mask=mask": "tile"},
            ),
            Mistake(
                "the mask lets one element too many through. The last offset is count - 1.",
                {"offsets < count": "offsets <= count"},
            ),
            Mistake(
                "each program copies a single element. Add tl.arange(0, TILE) to its first offset.",
                {" + tl.arange(0, TILE)": ""},
            ),
            Mistake(
                "the mask tests places within the tile, so it is the same in every program. "
                "Compare the offsets, which include the tile's start, with count.",
                {"offsets < count": "tl.arange(0, TILE) < count"},
            ),
        ),
    ),
    Exercise(
        solution=tile_offsets,
        lesson=3,
        cases=offset_cases,
        run=lambda answer, **args: {"offsets": answer(*args.values())},
        oracle=offset_oracle,
        axes={"offsets": ("row", "column")},
        mistakes=(
            Mistake(
                "it takes the columns to be neighbours in memory. Multiply by column_stride.",
                {" * column_stride": ""},
            ),
            Mistake(
                "the result is transposed. Rows run down, [:, None], and columns across.",
                {"rows[:, None]": "rows[None, :]", "columns[None, :]": "columns[:, None]"},
            ),
            Mistake(
                "the two vectors are added entry by entry. To get every pair, make one a column "
                "with [:, None].",
                {"rows[:, None]": "rows", "columns[None, :]": "columns"},
            ),
        ),
    ),
    Exercise(
        solution=copy_2d_kernel,
        lesson=3,
        cases=copy_2d_cases,
        run=run_copy_2d,
        oracle=lambda source, TILE: {"target": source},
        axes={"target": ("row", "column")},
        traced={"source": ("row", "column"), "target": ("row", "column")},
        share=lambda args: args["TILE"] ** 2,
        mistakes=(
            Mistake(
                "the source is read as if it were contiguous. Use its two strides.",
                {"rows * row_stride + columns * column_stride": "rows * width + columns"},
            ),
            Mistake(
                "the target is written with the source's strides. Its own are width and 1.",
                {"rows * width + columns,": "rows * row_stride + columns * column_stride,"},
            ),
            Mistake(
                "the mask leaves out the columns, so a square runs on into the next row.",
                {" & (columns < width)": ""},
            ),
            Mistake(
                "the mask pairs row i with column i only. Like the offsets, it needs a column of "
                "rows, [:, None], and a row of columns, [None, :].",
                {"(rows < height) &": "(tl.trans(rows) < height) &"},
            ),
            Mistake(
                "the mask leaves out the rows, so a square runs past the last one.",
                {"(rows < height) & ": ""},
            ),
            Mistake(
                "the grid's axes are swapped. Axis 0 counts squares down, and axis 1 across.",
                {
                    "rows = tl.program_id(0)": "rows = tl.program_id(1)",
                    "columns = tl.program_id(1)": "columns = tl.program_id(0)",
                },
            ),
            Mistake(
                "a square starts at its program's number, so the squares overlap. Multiply both "
                "numbers by TILE.",
                {" * TILE + ": " + "},
            ),
            Mistake(
                "the strides are swapped. Rows go with row_stride, and columns with column_stride.",
                {
                    "rows * row_stride": "rows * column_stride",
                    "columns * column_": "columns * row_",
                },
            ),
            Mistake(
                "the store has no mask. It needs the same one as the load.",
                {"tile, mask=mask": "tile"},
            ),
        ),
    ),
    Exercise(
        solution=row_max_kernel,
        lesson=3,
        cases=max_cases,
        run=run_max,
        oracle=lambda x, TILE: {"out": x.amax(dim=1)},
        axes={"out": ("row",)},
        traced={"x": ("row", "column"), "out": ("", "row")},
        share=lambda args: 1,
        mistakes=(
            Mistake(
                "masked entries are filled with 0, which beats any negative number. Use -inf.",
                {'other=float("-inf")': "other=0.0"},
            ),
            Mistake(
                "a large negative number stands in for -inf, but the data can be lower still.",
                {'float("-inf")': "-1e9"},
            ),
            Mistake(
                "the running maximum starts at 0, which beats any negative number. Start at -inf.",
                {'top = float("-inf")': "top = 0.0"},
            ),
            Mistake(
                "each tile's maximum replaces the last. Combine them with tl.maximum.",
                {"tl.maximum(top, tl.max(tile, axis=0))": "tl.max(tile, axis=0)"},
            ),
            Mistake(
                "only the first tile of each row is read. Loop over the row, TILE at a time.",
                {"range(0, width, TILE)": "range(0, 1)"},
            ),
            Mistake(
                "a masked load without `other` gives garbage, which then joins the maximum.",
                {', other=float("-inf")': ""},
            ),
            Mistake(
                "tl.max reduces one tile, and its second argument is an axis. To compare two "
                "things, use tl.maximum.",
                {"tl.maximum(": "tl.max("},
            ),
            Mistake(
                "a last tile that is not full is never read. Loop up to width, and mask.",
                {"range(0, width,": "range(0, width // TILE * TILE,"},
            ),
            Mistake(
                "every program reads row 0. Row i starts at x + i * width.",
                {"row * width + ": ""},
            ),
            Mistake(
                "every program stores to out[0]. Program i's place is out + i.",
                {"out + row": "out"},
            ),
            Mistake(
                "the load has no mask, so a last tile that is not full reads on into the next row.",
                {', mask=columns < width, other=float("-inf")': ""},
            ),
        ),
    ),
    Exercise(
        solution=scores_kernel,
        lesson=3,
        cases=scores_cases,
        run=run_scores,
        oracle=lambda q, keys: {"out": q.double() @ keys.double().T},
        axes={"out": ("query", "key")},
        traced={"out": ("query", "key")},
        share=lambda args: len(args["q"]) ** 2,
        mistakes=(
            Mistake(
                "it computes q @ keys. A score pairs a query with a row of keys, so use tl.trans.",
                {"tl.trans(tile)": "tile"},
            ),
            Mistake(
                "the rows of out are taken to be TILE long. They are seq_len long.",
                {"rows[:, None] * seq_len": "rows[:, None] * TILE"},
            ),
            Mistake(
                "the store's mask hides queries. Keys are rows in `keys` but columns in out, so "
                "there the mask is [None, :].",
                {"mask=live[None, :]": "mask=live[:, None]"},
            ),
            Mistake(
                "the last tile reads keys that do not exist. Mask the rows beyond seq_len.",
                {", mask=live[:, None], other=0.0": ""},
            ),
        ),
    ),
    Exercise(
        solution=launchers.add_bias,
        lesson=3,
        cases=bias_cases,
        run=run_add_bias,
        oracle=lambda x, bias: {"out": x + bias},
        axes={"out": ("row", "column")},
        launches=True,
        graded=False,
        mistakes=(
            Mistake(
                "x is read as if it were contiguous. Pass x.stride(0) and x.stride(1), and use "
                "both.",
                {"row * row_stride + columns * column_stride": "row * width + columns"},
            ),
            Mistake(
                "the columns of x are taken to be neighbours in memory. Multiply by x.stride(1).",
                {"columns * column_stride": "columns"},
            ),
            Mistake(
                "torch.empty_like copies the strides of a transposed x, but the kernel writes as "
                "if out were contiguous. Use torch.empty, or pass out's strides too.",
                {"empty(height, width,": "empty_like(x,"},
            ),
            Mistake(
                "the bias is never added. Load it at the tile's columns.",
                {"    tile += tl.load(bias + columns, mask=mask)\n": ""},
            ),
        ),
    ),
]
