"""What each program of a Triton kernel touched."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from string import ascii_uppercase

from ..drawing.canvas import WIDTH, Canvas, Cell
from ..drawing.grid import HEADER, Grid, gutter, named, window
from ..drawing.inputs import integers, pairs, require
from ..drawing.picture import Picture
from ..drawing.render import text_width
from ..drawing.style import EMPTY, SHARED, solid
from ..drawing.words import count, listing, shorten

Program = tuple[int, ...]
Visitors = dict[tuple[int, int], set[int]]  # cell -> programs, by their place in the legend


@dataclass(frozen=True)
class Panel:
    """A tensor seen as a grid, and the (row, column) cells that each program touched."""

    title: str
    shape: tuple[int, int]
    axes: tuple[str, str]
    touched: Mapping[Program, Sequence[tuple[int, int]]]


def draw_programs(panels: Sequence[Panel]) -> Picture:
    """Draw each panel, giving a program the same colour and label in all of them."""
    require(panels, "draw_programs needs at least one panel.")
    programs = sorted({program for panel in panels for program in panel.touched})
    labels = _labels(programs)
    title = f"What {count(len(programs), 'program')} touched"
    canvas, facts, any_shared = Canvas(title), [], False

    def cell(visitors: Visitors, side: float, row: int, column: int) -> Cell:
        here = sorted(visitors.get((row, column), ()))
        if len(here) > 1:
            both = "+".join(labels[i] for i in here)
            return Cell(SHARED, both if text_width(both, 10) + 3 <= side else "+")
        return Cell(solid(here[0]), labels[here[0]]) if here else Cell(EMPTY)

    x, y = 0.0, canvas.bottom + 12
    for panel in panels:
        visitors, (height, width) = _visitors(panel, programs), panel.shape
        row, column = min(visitors, default=(0, 0))
        name = shorten(panel.title, 200, 11)
        rows = window(canvas, f"{name} rows", height, 32, row)
        columns = window(canvas, f"{name} columns", width, 48, column)
        left = max(48, gutter(panel.axes, rows[-1]))
        side = min(26, (WIDTH - left) / len(columns))
        needed = max(
            left + side * len(columns), text_width(shorten(panel.title, WIDTH, 12, True), 12, True)
        )
        if x and x + needed > WIDTH:
            x, y = 0, canvas.bottom + 14
        top = canvas.heading(panel.title, x, y) + HEADER + 2
        grid = Grid(x + left, top, rows, columns, side, min(22, max(side, 15)))
        column_name = shorten(panel.axes[1], 80, 10)
        grid.draw(canvas, partial(cell, visitors, side), named(panel.axes[0]), column_name)
        x += needed + 28
        shared = sum(len(here) > 1 for here in visitors.values())
        any_shared |= shared > 0
        facts.append(
            f"{panel.title}, {height} × {width}: {count(len(visitors), 'cell')} touched, "
            f"{shared:,} by several programs, {height * width - len(visitors):,} untouched."
        )
    ids = [f"program {p[0] if len(p) == 1 else p}" for p in programs]
    keys = [(Cell(solid(i), labels[i]), ids[i]) for i in window(canvas, "keys", len(ids), 26)]
    several = [(Cell(SHARED, "+"), "several programs")] if any_shared else []
    canvas.legend([*keys, *several, (Cell(EMPTY), "untouched")])
    return canvas.picture(f"{title} ({listing(ids)}). {' '.join(facts)}")


def _labels(programs: list[Program]) -> list[str]:
    """A program's own number where one number is enough, and otherwise a letter."""
    if not any(any(program[1:]) for program in programs):
        return [str(program[0]) for program in programs]
    return [ascii_uppercase[i % 26] + str(i // 26 or "") for i in range(len(programs))]


def _visitors(panel: Panel, programs: list[Program]) -> Visitors:
    shape = integers("A panel's shape", panel.shape)
    require(len(shape) == 2 and min(shape) > 0, "A panel's shape must be two positive numbers.")
    visitors: Visitors = defaultdict(set)
    for i, program in enumerate(programs):
        for row, column in pairs("touched", panel.touched.get(program, ())):
            if not (0 <= row < shape[0] and 0 <= column < shape[1]):
                raise ValueError(f"Cell {(row, column)} is outside panel {panel.title!r}.")
            visitors[row, column].add(i)
    return visitors
