"""A sheet that grows downwards as things are drawn on it, in CSS pixels."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .picture import Picture
from .render import Paint, Point, font, render, text_width
from .style import INK, MUTED, WHITE, Style
from .words import printable, shorten, wrap

WIDTH, MARGIN = 732, 14
UNLABELLED = "Some cells are too small to label."


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.x + self.width

    @property
    def bottom(self) -> float:
        return self.y + self.height

    @property
    def centre(self) -> Point:
        return self.x + self.width / 2, self.y + self.height / 2

    def corners(self, inset: float = 0) -> list[Point]:
        left, right = self.x + inset, self.right - inset
        top, bottom = self.y + inset, self.bottom - inset
        return [(left, top), (right, top), (right, bottom), (left, bottom)]


class Cell(NamedTuple):
    style: Style
    label: str = ""
    marked: bool = False
    aside: str = ""  # a second label, at the right, shown only where there is room for both


class Canvas:
    def __init__(self, title: str) -> None:
        self.right = self.bottom = 0.0
        self._polygons: dict[Paint, list[list[Point]]] = defaultdict(list)
        self._lines: list[dict[str, Any]] = []
        self._texts: list[dict[str, Any]] = []
        self._notes: list[str] = []
        self.paragraph(title, 14, INK, bold=True)

    def _reach(self, x: float, y: float) -> None:
        self.right, self.bottom = max(self.right, x), max(self.bottom, y)

    def text(
        self, x: float, y: float, text: str, size: float = 11, colour: str = MUTED,
        *, align: str = "left", bold: bool = False,
    ) -> float:  # fmt: skip
        """Write one line with its middle at height y, and return where it ends."""
        text = printable(text)
        end = x + text_width(text, size, bold) * {"left": 1, "center": 0.5, "right": 0}[align]
        place = {"x": x, "y": y + 0.36 * size, "ha": align, "va": "baseline"}
        self._texts.append({**place, "text": text, "color": colour, "font": font(size, bold)})
        self._reach(end, y + 0.7 * size)
        return end

    def paragraph(self, text: str, size: float, colour: str, bold: bool = False) -> None:
        for line in wrap(text, WIDTH, size, bold):
            self.text(0, self.bottom + 0.7 * size, line, size, colour, bold=bold)

    def heading(self, text: str, x: float = 0, y: float | None = None) -> float:
        """Name a part of the figure, and return the height at which that part may start."""
        y = self.bottom + 14 if y is None else y
        self.text(x, y + 8, shorten(text, WIDTH - x, 12, True), 12, INK, bold=True)
        return y + 20

    def line(self, points: Sequence[Point], colour: str, weight: float = 1, **more: Any) -> None:
        xs, ys = zip(*points, strict=True)
        line = {"xdata": xs, "ydata": ys, "color": colour, "linewidth": weight, "zorder": 3}
        self._lines.append({**line, "solid_capstyle": "butt", **more})
        for point in points:
            self._reach(*point)

    def arrow(self, start: Point, end: Point, colour: str, weight: float = 1) -> None:
        """A curve that leaves and arrives heading down."""
        (x0, y0), (x1, y1) = start, end
        steps = [i / 24 for i in range(25)]
        curve = [
            (x0 + (x1 - x0) * t * t * (3 - 2 * t), y0 + (y1 - 8 - y0) * (t**3 + 1.5 * t * (1 - t)))
            for t in steps
        ]
        self.line([*curve, (x1, y1 - 4)], colour, weight)
        head = [(x1 - 3.5, y1 - 6), (x1 + 3.5, y1 - 6), end]
        self._polygons[Paint(colour, colour, 0, layer=4)].append(head)

    def route(self, points: Sequence[Point], colour: str, weight: float = 1.2, **more: Any) -> None:
        """An arrow of straight pieces."""
        (x0, y0), (x, y) = points[-2:]
        length = math.hypot(x - x0, y - y0)
        dx, dy = (x - x0) / length, (y - y0) / length
        self.line([*points[:-1], (x - 4 * dx, y - 4 * dy)], colour, weight, **more)
        head = [(x - 6 * dx + side * dy, y - 6 * dy - side * dx) for side in (-3.5, 3.5)]
        self._polygons[Paint(colour, colour, 0, layer=4)].append([*head, (x, y)])

    def outline(self, box: Box, colour: str, weight: float, inset: float = 0) -> None:
        self._polygons[Paint("none", colour, weight, layer=4)].append(box.corners(inset))

    def fill(self, box: Box, style: Style, marked: bool = False) -> None:
        side = min(box.width, box.height)
        # The border of a tiny cell would hide its colour.
        weight = 1 if side >= 8 else 0.4 if side >= 4 else 0
        layer = 1 if style.edge == WHITE else 2  # a white border must not erase a visible one
        paint = Paint(style.fill, style.edge, weight, style.hatched, layer)
        self._polygons[paint].append(box.corners())
        if marked:
            self.outline(box, INK, 2, inset=0.5)
        self._reach(box.right, box.bottom)

    def cells(self, cells: Iterable[tuple[Box, Cell]]) -> None:
        """Draw cells, with all of their labels at one size or, if that cannot be, with none."""
        labelled = []
        for box, cell in cells:
            self.fill(box, cell.style, cell.marked)
            if cell.label:
                labelled.append((box, cell))
        asides = any(cell.aside for _, cell in labelled)
        for both, size in [(asides, 11), (False, 11), (False, 10), (False, 9), (False, 8)]:
            if all(_fits(box, cell, size, both) for box, cell in labelled):
                break
        else:
            return self.note(UNLABELLED)
        for box, cell in labelled:
            (x, y), ink = box.centre, cell.style.ink
            if both:
                self.text(box.x + 5, y, cell.label, size, ink)
                self.text(box.right - 5, y, cell.aside, 10, ink, align="right")
            else:
                self.text(x, y, cell.label, size, ink, align="center")

    def legend(self, keys: Iterable[tuple[Cell, str]]) -> None:
        x, y = 0.0, self.bottom + 14
        for cell, meaning in keys:
            name = shorten(meaning, WIDTH - 60, 11)
            width = max(20, text_width(cell.label, 11) + 8)
            if x + width + 6 + text_width(name, 11) > WIDTH:
                x, y = 0, y + 22
            self.cells([(Box(x, y, width, 16), cell)])
            x = self.text(x + width + 6, y + 8, name, colour=INK) + 18

    def note(self, text: str) -> None:
        """Say, at the foot of the figure and in its alt text, what it leaves out."""
        if text not in self._notes:
            self._notes.append(text)

    def picture(self, alt: str) -> Picture:
        if self._notes:
            self.bottom += 10
            self.paragraph(" ".join(self._notes), 11, MUTED)
        png = render((self.right, self.bottom), MARGIN, self._polygons, self._lines, self._texts)
        return Picture(png, " ".join([alt, *self._notes]))


def _fits(box: Box, cell: Cell, size: float, both: bool) -> bool:
    if box.height < size + 3:
        return False
    spare = text_width(cell.aside, 10) + 14 if both else 3
    return text_width(cell.label, size) + spare <= box.width
