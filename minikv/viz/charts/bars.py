"""A few named amounts, side by side."""

from collections.abc import Mapping

from ..drawing.canvas import Box, Canvas
from ..drawing.inputs import entries, finite, require
from ..drawing.picture import Picture
from ..drawing.render import text_width
from ..drawing.style import INK, MUTED, solid
from ..drawing.words import listing, number, shorten
from .lines import Axis, draw_x_axis

MOST_BARS, PITCH, RIGHT = 24, 28, 700


def draw_bars(values: Mapping[str, float], *, xlabel: str, title: str) -> Picture:
    """Draw one horizontal bar for each value, from zero, with the value at its end."""
    bars = [
        (name, finite(f"The value of {name!r}", value))
        for name, value in entries("values", values, "numbers", MOST_BARS)
    ]
    for name, value in bars:
        require(value >= 0, f"The value of {name!r} must not be negative, but is {value:g}.")
    axis = Axis.covering([0, *(value for _, value in bars)])
    names = [shorten(name, 220, 11) for name, _ in bars]
    left = max(text_width(name, 11) for name in names) + 10
    room = max(text_width(_amount(value), 11) for _, value in bars) + 6

    canvas = Canvas(title)
    plot = Box(left, canvas.bottom + 12, RIGHT - left - room, PITCH * len(bars) + 4)
    for row, (name, (_, value)) in enumerate(zip(names, bars, strict=True)):
        y = plot.y + (row + 0.5) * PITCH
        # However small a share of the largest, more than nothing must show.
        width = max(axis(value) * plot.width, 1.5) if value else 0
        canvas.text(left - 10, y, name, colour=INK, align="right")
        canvas.fill(Box(left, y - 9, width, 18), solid(0))
        canvas.text(left + width + 6, y, _amount(value), colour=INK)
    canvas.line([(left, plot.y), (left, plot.bottom)], MUTED)
    draw_x_axis(canvas, plot, axis, xlabel)
    facts = listing((f"{name}: {_amount(value)}" for name, value in bars), "; ", MOST_BARS)
    return canvas.picture(f"{title}. A bar chart of {xlabel}. {facts}.")


def _amount(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e15 else number(value, 4)
