"""Lesson 03: strides, programs and sectors."""

from functools import partial
from random import Random

import torch

from ....kernels.views import ceil_div
from ...exercises.shared.solutions.kernels import copy_2d_kernel, tile_offsets
from ..figures import draw_squares
from ..question import Part, Question, Table, kind
from ..steps import on_numbers
from ..wording import products


@kind(3, "The strides of a view")
def view_strides(random: Random) -> Question:
    height, width = random.randint(14, 20), random.randint(14, 25)
    down, across, row, column = (random.randint(*span) for span in [(1, 3), (2, 3), (1, 4), (1, 4)])
    view = torch.empty(height, width)[::down, ::across].T
    a, b = view.stride()
    offset = int(tile_offsets(torch.tensor([row]), torch.tensor([column]), a, b))
    return Question(
        [
            f"matrix is contiguous, with {height} rows and {width} columns. Slicing and "
            "transposing move nothing, so a kernel gets the same pointer for matrix and for "
            f"view = matrix[::{down}, ::{across}].T. Strides and offsets are in elements."
        ],
        [
            Part("What are the row stride and the column stride of view?", (a, b)),
            Part(f"At what offset from the pointer is view[{row}, {column}]?", offset),
        ],
        [
            f"matrix has the strides ({width}, 1). The slice multiplies them by its steps, {down} "
            f"and {across}, which gives ({b}, {a}). The transpose swaps them, to ({a}, {b}).",
            "An offset is each index times its stride: "
            f"{products([row, column], [a, b])} = {offset}.",
        ],
    )


@kind(3, "One program's share")
def program_share(random: Random) -> Question | None:
    tile, height, width = 4, random.randint(5, 11), random.randint(9, 27)
    grid = ceil_div(height, tile), ceil_div(width, tile)
    program = random.randrange(grid[0]), random.randrange(grid[1])
    loads, stores = [], []
    on_numbers(
        copy_2d_kernel,
        program_id=program.__getitem__,
        load=lambda offsets, mask: loads.extend(offsets[mask].tolist()),
        store=lambda offsets, _, mask: stores.extend(offsets[mask].tolist()),
    )(0, 0, height, width, 1, height, tile)
    if len(stores) == tile * tile or loads[-1] == stores[-1]:
        return None
    top, left = program[0] * tile, program[1] * tile
    row, column = divmod(stores[-1], width)
    title, size = "Mark the program's square, if it helps", (height, width)
    return Question(
        [
            f"A kernel copies a matrix of {height} rows and {width} columns into a contiguous "
            f"target. The source has a row stride of 1 and a column stride of {height}. Program "
            f"(i, j) copies the {tile} × {tile} square whose corner is at row {tile}i and column "
            f"{tile}j, and masks whatever lies outside the matrix. Follow program {program}."
        ],
        [
            Part("What is the smallest grid that covers the matrix?", grid),
            Part("How many elements does this program store?", len(stores)),
            Part(
                "Take the last row and the last column that it copies. What are that element's "
                "offsets, in the source and in the target?",
                (loads[-1], stores[-1]),
            ),
        ],
        [
            f"The grid is {height} / {tile} by {width} / {tile}, both rounded up, or {grid}. The "
            f"program's square starts at row {top}, column {left}, and the mask lets it go as far "
            f"as row {row}, column {column}. That is {row - top + 1} × {column - left + 1} = "
            f"{len(stores)} of its {tile * tile} elements.",
            f"The last one lies at {products([row, column], [1, height])} = {loads[-1]} in the "
            f"source. The target's strides are {width} and 1, so there it lies at "
            f"{products([row, column], [width, 1])} = {stores[-1]}.",
        ],
        figure=partial(draw_squares, title, size, ("row", "column"), size),
    )


@kind(3, "Count the sectors")
def sectors(random: Random) -> Question:
    width, top, left = random.randrange(20, 52, 2), random.randint(0, 5), random.randint(1, 9)
    rows, columns = range(top, top + 3), range(left, left + random.choice([4, 8]))
    offsets = tile_offsets(torch.tensor(rows), torch.tensor(columns), width, 1)
    touched = (offsets // 8).unique().tolist()
    wasted = 32 * len(touched) - 4 * offsets.numel()
    lines = [
        (row, f"{line[0]} to {line[-1]}", (line // 8).unique())
        for row, line in zip(rows, offsets, strict=True)
    ]
    return Question(
        [
            f"A contiguous float32 matrix has {width} columns, and each number takes 4 bytes. "
            "Memory is fetched in whole sectors of 32 bytes, and the matrix starts where sector 0 "
            f"starts. A program loads rows {rows[0]} to {rows[-1]} of columns {columns[0]} to "
            f"{columns[-1]}, counted from 0 and with both ends included."
        ],
        [
            Part("Which sectors are fetched?", touched),
            Part("How many of the fetched bytes did the program not ask for?", wasted, "bytes"),
        ],
        [
            f"An element's offset is its row × {width} + its column. A sector holds 8 numbers, so "
            "the offset divided by 8, rounded down, is its sector.",
            Table(["row", "offsets", "sectors"], lines),
            f"{len(touched)} sectors are {32 * len(touched)} bytes, and the tile's "
            f"{offsets.numel()} numbers are {4 * offsets.numel()}, which leaves {wasted}.",
        ],
    )
