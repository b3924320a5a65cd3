"""Measured kernels, under the roof that a GPU's bandwidth and arithmetic set."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any, NamedTuple

from ..drawing.canvas import WIDTH, Box, Canvas
from ..drawing.inputs import entries, finite, numbers, require
from ..drawing.picture import Picture
from ..drawing.render import Point, text_width
from ..drawing.style import INK, WHITE, Style
from ..drawing.words import count, listing, number, shorten
from .lines import COLOURS, Axis, axis_name, draw_x_axis, draw_y_axis, tick_label

TERA, INSET = 1e12, 20
SLACK = 1.1  # a point this little beyond a tick lies in the inset, and does not add a decade
# Open shapes and crosses, so that no marker hides another at the same place.
MARKERS = (("o", 10), ("x", 6), ("s", 12), ("+", 10))


class Kernel(NamedTuple):
    intensity: float  # flops per byte
    speed: float  # TFLOP/s


def draw_roofline(
    bandwidth: float, rate: float, series: Mapping[str, Sequence[tuple[float, float, float]]],
    *, title: str,
) -> Picture:  # fmt: skip
    """Draw each (bytes, flops, microseconds) under limits in bytes and in flops a second."""
    slope, top = _positive("bandwidth", bandwidth) / TERA, _positive("rate", rate) / TERA
    named = entries("series", series, "lists of (bytes, flops, microseconds)", len(MARKERS))
    groups = [(name, _kernels(name, points)) for name, points in named]
    xs, ys = zip(*(kernel for _, kernels in groups for kernel in kernels), strict=True)
    ridge = top / slope
    # Wherever the points lie, enough of each roof shows to carry its label.
    across = Axis.covering([min(xs) * SLACK, max(xs) / SLACK, ridge / 20, ridge * 5], log=True)
    first, last = min(across.ticks[0], *xs), max(across.ticks[-1], *xs)
    up = Axis.covering([*ys, slope * first, top], log=True)

    canvas = Canvas(title)
    canvas.text(0, canvas.bottom + 16, axis_name("TFLOP/s", True), colour=INK)
    left = max(40, *(text_width(tick_label(tick), 10) + 8 for tick in up.ticks))
    plot = Box(left, canvas.bottom + 26, 680 - left, 300)
    draw_y_axis(canvas, plot, up)
    # The axis is set lower, so that a point at the least value does not sit on it.
    draw_x_axis(canvas, plot._replace(height=plot.height + 12), across, "flops per byte", INSET)

    def spot(x: float, y: float) -> Point:
        along = INSET + across(x) * (plot.width - 2 * INSET)
        return plot.x + along, plot.bottom - up(y) * plot.height

    start, corner, end = spot(first, slope * first), spot(ridge, top), spot(last, top)
    canvas.line([start, corner, end], INK, 1.5)
    limits = f"memory: {_amount(slope)} TB/s", f"arithmetic: {_amount(top)} TFLOP/s"
    _label_roofs(canvas, plot, [start, corner, end], limits, [*map(spot, xs, ys)])

    key_x, key_y, facts = 0.0, canvas.bottom + 18, []
    for (name, kernels), colour, (marker, size) in zip(groups, COLOURS, MARKERS, strict=False):
        look: dict[str, Any] = {"marker": marker, "markersize": size, "markeredgewidth": 1.5}
        look |= {"markerfacecolor": "none", "zorder": 5}
        canvas.line([spot(*kernel) for kernel in kernels], colour, 0, **look)
        key = shorten(name, WIDTH - 40, 11)
        if key_x + 20 + text_width(key, 11) > WIDTH:
            key_x, key_y = 0, key_y + 20
        canvas.line([(key_x + 7, key_y)], colour, 0, **look)
        key_x = canvas.text(key_x + 20, key_y, key, colour=INK) + 20
        shares = [100 * y / min(slope * x, top) for x, y in kernels]
        facts.append(
            f"{name} has {count(len(kernels), 'point')}, at "
            f"{_span([kernel.intensity for kernel in kernels])} flops per byte and "
            f"{_span(shares)}% of the roof"
        )
    return canvas.picture(
        f"{title}. A roofline of TFLOP/s against flops per byte. The roof slopes up at "
        f"{_amount(slope)} TB/s until {_amount(ridge)} flops per byte, and is then flat at "
        f"{_amount(top)} TFLOP/s: {listing(facts, '; ')}."
    )


def _label_roofs(
    canvas: Canvas, plot: Box, roof: list[Point], labels: tuple[str, str], points: list[Point]
) -> None:
    """Write each limit beside its roof, as near to the middle as the points allow."""
    (x0, y0), (x1, y1), (x2, _) = roof
    sloping, flat = (text_width(label, 11) + 6 for label in labels)
    shares = sorted((i / 20 for i in range(21)), key=lambda share: abs(share - 0.5))
    on_slope = [(x0 + share * (x1 - x0), y0 + share * (y1 - y0)) for share in shares]
    beside = [Box(x - 6 - sloping, y - 22, sloping, 16) for x, y in on_slope]
    # Where the slope is too short for a label to its left, the label goes under it instead.
    beside = [box for box in beside if box.x >= plot.x]
    beside += [Box(x + 6, y + 6, sloping, 16) for x, y in on_slope]
    lefts = [min(x1 + share * max(x2 - x1 - flat, 0), WIDTH - flat) for share in shares]
    along = [Box(x, y, flat, 16) for y in (y1 - 24, y1 + 8) for x in lefts]
    for label, boxes in zip(labels, (beside, along), strict=True):
        box = min(boxes, key=lambda box: sum(_near(box, point) for point in points))
        canvas.fill(box, Style(WHITE))  # no grid line runs through a label
        canvas.text(*box.centre, label, colour=INK, align="center")


def _near(box: Box, point: Point) -> bool:
    return box.x - 6 < point[0] < box.right + 6 and box.y - 6 < point[1] < box.bottom + 6


def _positive(name: str, value: Any) -> float:
    amount = finite(name, value)
    require(amount > 0, f"{name} must be above zero, not {amount:g}.")
    return amount


def _kernels(name: str, points: Any) -> list[Kernel]:
    require(
        isinstance(points, Sized) and len(points),
        f"Series {name!r} must be a list of at least one (bytes, flops, microseconds).",
    )
    kernels = []
    for index, point in enumerate(points):
        where = f"{index} of {name!r}"
        triple = numbers(f"Point {where}", point).tolist()
        require(len(triple) == 3, f"Point {where} must be (bytes, flops, microseconds).")
        nbytes, flops, us = (
            _positive(f"The {field} of point {where}", value)
            for field, value in zip(("bytes", "flops", "microseconds"), triple, strict=True)
        )
        kernels.append(Kernel(flops / nbytes, flops / us * 1e6 / TERA))
    return kernels


def _amount(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e9 else number(value)


def _span(values: list[float]) -> str:
    return " to ".join(dict.fromkeys(map(_amount, (min(values), max(values)))))
