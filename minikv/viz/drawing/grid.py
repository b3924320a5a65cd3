"""Rows and columns of cells with numbered edges: what most figures are made of."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from .canvas import UNLABELLED, WIDTH, Box, Canvas, Cell
from .render import text_width
from .style import INK
from .words import shorten

Painter = Callable[[int, int], Cell]  # (row, column) -> cell
GUTTER = 64  # room for the row names of a pool
HEADER = 18  # room for the column numbers


@dataclass(frozen=True)
class Grid:
    """Where cells lie. Rows and columns hold true indices, so a cropped view stays truthful."""

    x: float
    y: float
    rows: Sequence[int]
    columns: Sequence[int]
    width: float  # of one column, with its gap
    height: float
    gap: float = 0

    def box(self, row: int, column: int) -> Box:
        x = self.x + self.columns.index(column) * self.width
        y = self.y + self.rows.index(row) * self.height
        return Box(x, y, self.width - self.gap, self.height)

    def draw(
        self, canvas: Canvas, paint: Painter, row_name: Callable[[int], str], column_name: str
    ) -> None:
        canvas.cells((self.box(r, c), paint(r, c)) for r in self.rows for c in self.columns)
        self.number(canvas, row_name, column_name)

    def draw_compact(self, canvas: Canvas, paint: Painter, column_name: str) -> None:
        """Draw no labels, and each run of like cells in a column as one."""
        for column in self.columns:
            x, y, width, _ = self.box(self.rows[0], column)
            for style, run in groupby(paint(row, column).style for row in self.rows):
                height = len(list(run)) * self.height
                canvas.fill(Box(x, y, width, height), style)
                y += height
        self.number(canvas, named(""), column_name)
        canvas.note(UNLABELLED)

    def number(self, canvas: Canvas, row_name: Callable[[int], str], column_name: str) -> None:
        for row in self.rows[:: stride(self.height, 13)]:
            y = self.box(row, self.columns[0]).centre[1]
            canvas.text(self.x - 8, y, row_name(row), 10, align="right")
        widest, y = text_width(str(max(self.columns)), 10), self.y - 11
        # A wide first number reaches into the gutter, and pushes the axis's name aside.
        overhang = (text_width(str(self.columns[0]), 10) - self.width + self.gap) / 2
        canvas.text(self.x - max(8, overhang + 6), y, column_name, 10, align="right")
        for column in self.columns[:: stride(self.width, widest + 4)]:
            x = self.box(self.rows[0], column).centre[0]
            if x + widest / 2 <= WIDTH + 2:
                canvas.text(x, y, str(column), 10, align="center")


def stride(pitch: float, needed: float) -> int:
    """Number every n-th cell: the least power of two that keeps the numbers apart."""
    return 1 if pitch >= needed else 2 ** math.ceil(math.log2(1.5 * needed / pitch))


def named(axis: str) -> Callable[[int], str]:
    """Name rows "head 0", "head 1" and so on. An axis with no name is not numbered."""
    name = shorten(axis, 80, 10)
    return lambda row: f"{name} {row}" if name else ""


def gutter(axes: tuple[str, str], last_row: int) -> float:
    """The room that a grid with these axes needs at its left."""
    names = named(axes[0])(last_row), shorten(axes[1], 80, 10)
    return math.ceil(max(text_width(name, 10) for name in names)) + 8


def window(canvas: Canvas, name: str, length: int, most: int, around: int = 0) -> range:
    """At most `most` neighbouring indices, with a note if others are left out."""
    if length <= most:
        return range(length)
    start = min(max(around - most // 2, 0), length - most)
    canvas.note(f"Cropped to {name} {start} to {start + most - 1} of {length:,}.")
    return range(start, start + most)


def sample(canvas: Canvas, name: str, length: int, most: int) -> range:
    """At most `most` evenly spaced indices, with a note if others are left out."""
    step = max(1, -(-length // most))
    if step > 1:
        canvas.note(f"One {name} in {step} is drawn.")
    return range(0, length, step)


def pool_grid(
    canvas: Canvas, num_pages: int, page_size: int, paint: Painter,
    footers: Mapping[str, Callable[[int], str]] | None = None,
) -> None:  # fmt: skip
    """Draw a pool with one column a page, in several bands if it is long.

    Each of `footers` names a line under the pool, and gives its text for a page.
    """
    pages = window(canvas, "pages", num_pages, 512)
    rows = sample(canvas, "row", page_size, 32 if len(pages) <= 32 else 16)
    roomy = len(pages) <= 32 or (len(pages) <= 128 and len(pages) * len(rows) <= 512)
    across = min(len(pages), 32 if roomy else 128)
    width = page_width(across)
    height = row_height(len(rows)) if roomy else max(2, 16 // len(rows))
    for start in range(0, len(pages), across):
        band, top = pages[start : start + across], canvas.bottom + HEADER + 10
        grid = Grid(GUTTER, top, rows, band, width, height, page_gap(width))
        if not roomy:
            grid.draw_compact(canvas, paint, "page")
            continue
        grid.draw(canvas, paint, named("row"), "page")
        for name, text in (footers or {}).items():
            y = canvas.bottom + 10
            canvas.text(GUTTER - 8, y, name, 10, align="right")
            for page in filter(text, band):
                canvas.text(grid.box(0, page).centre[0], y, text(page), 10, INK, align="center")


def page_width(across: int) -> float:
    return min(84, (WIDTH - GUTTER) / across)


def page_gap(width: float) -> float:
    return 6 if width >= 40 else 2 if width >= 12 else 1


def row_height(rows: int) -> float:
    return 22 if rows <= 8 else 16 if rows <= 16 else 13
