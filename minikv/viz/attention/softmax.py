"""The online softmax, one tile at a time."""

import math

from ..charts.lines import Axis, draw_y_axis
from ..drawing.canvas import WIDTH, Box, Canvas, Cell
from ..drawing.grid import HEADER, Grid, window
from ..drawing.inputs import Array, numbers, require, whole
from ..drawing.picture import Picture
from ..drawing.style import EMPTY, GREY, INK, MUTED, PLAIN, RULE, solid
from ..drawing.words import count, listing, number

SEEN, RISE = solid(0), solid(1)
ROWS = ("top", "old total ×", "total")


def draw_running_softmax(scores: Array, tile: int, tops: Array, totals: Array) -> Picture:
    """Draw scores cut into tiles, with the running maximum and sum after the first few tiles."""
    values = numbers("scores", scores).astype(float).tolist()
    highs = numbers("tops", tops).astype(float).tolist()
    sums = numbers("totals", totals).astype(float).tolist()
    tile = whole("tile", tile, 1)
    num_tiles, done = -(-len(values) // tile), len(highs)
    require(values, "scores must not be empty.")
    require(len(sums) == done, "tops and totals must have the same length.")
    require(done <= num_tiles, f"tops has {done} values for only {count(num_tiles, 'tile')}.")
    rose = [i for i in range(1, done) if highs[i] > highs[i - 1]]

    canvas = Canvas(f"Running softmax after {done} of {count(num_tiles, 'tile')}")
    tiles = window(canvas, "tiles", num_tiles, 16, done - 1)
    axis = Axis.covering([0, *filter(math.isfinite, values)])
    plot = Box(84, canvas.bottom + 34, WIDTH - 84, 170)
    canvas.text(plot.x - 8, plot.y - 18, "score", 10, align="right")
    draw_y_axis(canvas, plot, axis)
    width = plot.width / len(tiles)
    bar = (width - 10) / min(tile, len(values))

    def height(value: float) -> float:
        return plot.bottom - min(max(axis(value), 0), 1) * plot.height

    for i in tiles:
        left = plot.x + (i - tiles[0]) * width
        canvas.line([(left, plot.y), (left, plot.bottom)], RULE)
        for j, score in enumerate(values[i * tile : (i + 1) * tile]):
            if not math.isfinite(score):
                canvas.note("A score that is not finite has no bar.")
                continue
            style = GREY if i >= done else RISE if i in rose and score == highs[i] else SEEN
            top, bottom = sorted((height(score), height(0)))
            box = Box(left + 5 + (j + 0.1) * bar, top, 0.8 * bar, max(bottom - top, 1))
            canvas.fill(box, style._replace(edge=style.fill))
        if i < done and math.isfinite(highs[i]):
            y = height(highs[i])
            start = [(left, height(highs[i - 1]))] if i in rose else []
            canvas.line([*start, (left, y), (left + width, y)], INK, 1.8)
            if i in rose:
                canvas.line([(left, y - 6)], INK, marker="^", markersize=7)
    canvas.line([(plot.x, height(0)), (plot.right, height(0))], MUTED)

    def cell(row: int, i: int) -> Cell:
        if i >= done:
            return Cell(EMPTY)
        if row == 1:
            factor = math.exp(highs[i - 1] - highs[i]) if i in rose else 1
            return Cell(RISE if i in rose else PLAIN, number(factor, 2) if i else "–")
        return Cell(PLAIN, number(sums[i] if row else highs[i]))

    table = Grid(plot.x, plot.bottom + HEADER + 8, range(3), tiles, width, 22)
    table.draw(canvas, cell, ROWS.__getitem__, "tile")
    canvas.legend(
        [
            (Cell(SEEN), "read"),
            (Cell(GREY), "not read yet"),
            (Cell(EMPTY._replace(edge=EMPTY.fill, ink=INK), "━━"), "top, the maximum so far"),
            (Cell(RISE, "▲"), "top rose, so the old total is rescaled"),
        ]
    )
    state = f" the maximum is {number(highs[-1])} and the sum {number(sums[-1])}." if done else ""
    return canvas.picture(
        f"{count(len(values), 'score')} as bars, in {count(num_tiles, 'tile')} of {tile}. "
        + (f"After {count(done, 'tile')}{state}" if done else "No tile has been read yet.")
        + f" Tiles where the maximum rose and the old sum was rescaled: {listing(rose)}."
    )
