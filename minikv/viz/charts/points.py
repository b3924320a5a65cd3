"""A scatter of a few points, each with its name beside it."""

from collections.abc import Mapping
from itertools import cycle

from ..drawing.callouts import place
from ..drawing.canvas import WIDTH, Box, Canvas
from ..drawing.inputs import entries, finite, numbers, require
from ..drawing.picture import Picture
from ..drawing.render import text_width
from ..drawing.style import INK, WHITE, Style
from ..drawing.words import listing, number, shorten
from .lines import COLOURS, MARKERS, Axis, axis_name, draw_x_axis, draw_y_axis, tick_label

MOST_POINTS, INSET = 16, 80


def draw_points(
    points: Mapping[str, tuple[float, float]], *, xlabel: str, ylabel: str, title: str,
    log_y: bool = False,
) -> Picture:  # fmt: skip
    """Draw each (x, y) with its name. Where points crowd, a line joins each to its name."""
    names, xs, ys = [], [], []
    for name, point in entries("points", points, "(x, y) pairs", MOST_POINTS):
        pair = numbers(f"Point {name!r}", point).tolist()
        require(len(pair) == 2, f"Point {name!r} must be an (x, y) pair.")
        names.append(name)
        xs.append(finite(f"The x of {name!r}", pair[0]))
        ys.append(finite(f"The y of {name!r}", pair[1]))
        require(not log_y or ys[-1] > 0, f"With log_y, the y of {name!r} must be above zero.")
    across, up = Axis.covering(xs), Axis.covering(ys if log_y else [0, *ys], log_y)

    canvas = Canvas(title)
    canvas.text(0, canvas.bottom + 16, axis_name(ylabel, log_y), colour=INK)
    left = max(40, *(text_width(tick_label(tick), 10) + 8 for tick in up.ticks))
    plot = Box(left, canvas.bottom + 18, 660 - left, 280)
    draw_y_axis(canvas, plot, up)
    # The axis is set lower, so that a point at the least value does not sit on it.
    draw_x_axis(canvas, plot._replace(height=plot.height + 12), across, xlabel, INSET)

    spots = [
        (plot.x + INSET + across(x) * (plot.width - 2 * INSET), plot.bottom - up(y) * plot.height)
        for x, y in zip(xs, ys, strict=True)
    ]
    labels = [shorten(name, 170, 11) for name in names]
    bounds = Box(plot.x, plot.y - 12, WIDTH - plot.x, plot.height + 22)
    callouts = place(spots, [text_width(label, 11) + 6 for label in labels], bounds)
    for spot, label, (box, leader), colour, marker in zip(
        spots, labels, callouts, cycle(COLOURS), cycle(MARKERS)
    ):
        if leader:
            canvas.line(leader, colour)
        look = {"marker": marker, "markersize": 9, "markeredgecolor": WHITE}
        canvas.line([spot], colour, 0, markeredgewidth=0.7, zorder=5, **look)
        canvas.fill(box, Style(WHITE))  # no grid line runs through a name
        canvas.text(*box.centre, label, colour=INK, align="center")
    facts = (
        f"{name} at ({tick_label(x)}, {number(y, 4)})"
        for name, x, y in zip(names, xs, ys, strict=True)
    )
    return canvas.picture(
        f"{title}. A scatter of {ylabel} against {xlabel}: {listing(facts, '; ', MOST_POINTS)}."
    )
