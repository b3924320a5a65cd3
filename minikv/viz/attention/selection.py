"""One query's indexer scores, the tokens that they select, and the pages that hold those."""

import math
from collections.abc import Sequence

from torch import Tensor

from ..charts.lines import Axis, draw_x_axis, draw_y_axis, tick_label
from ..drawing.canvas import Box, Canvas, Cell
from ..drawing.grid import stride
from ..drawing.inputs import integers, numbers, require, whole
from ..drawing.picture import Picture
from ..drawing.render import Point, text_width
from ..drawing.style import BLUE, CACHED, EMPTY, INK, MUTED, RULE, VERMILION, Style, tint
from ..drawing.words import count, listing, number

MOST_SCORES, MOST_STEMS, RIGHT = 16384, 128, 660
CHOSEN, HOLDS = Style(BLUE), Style(tint(BLUE, 0.35))


def draw_selection(
    scores: Tensor, selected: Sequence[int] | Tensor, *, page_size: int, needle: int | None = None
) -> Picture:
    """Draw every position's score, and the pages beneath. A -1 in `selected` is padding.

    The cut-off is the lowest selected score. A score of -inf, as a mask leaves it, has no dot.
    """
    values = numbers("scores", scores).astype(float).tolist()
    length, page_size = len(values), whole("page_size", page_size, 1)
    require(length <= MOST_SCORES, f"At most {MOST_SCORES:,} scores can be drawn, not {length:,}.")
    require(all(value < math.inf for value in values), "scores must not hold NaN or +inf.")
    visible = {position for position, value in enumerate(values) if value > -math.inf}
    require(visible, "scores must hold at least one finite number.")
    chosen = sorted(position for position in integers("selected", selected) if position != -1)
    require(len(set(chosen)) == len(chosen), "selected must not list a position twice.")
    needle = None if needle is None else whole("needle", needle)
    for name, positions in (("selected", chosen), ("needle", [] if needle is None else [needle])):
        for at in positions:
            require(0 <= at < length, f"Position {at} of {name} is not among {length:,} scores.")
            require(at in visible, f"Position {at} of {name} is masked: its score is -inf.")
    pages, num_pages = sorted({at // page_size for at in chosen}), -(-length // page_size)
    title = (
        f"{len(chosen):,} of {count(length, 'token')} selected, "
        f"in {len(pages):,} of {count(num_pages, 'page')}"
    )

    canvas, facts = Canvas(title), [f"{title} of {page_size}.", f"Selected: {listing(chosen)}."]
    up = Axis.covering([0, *(values[at] for at in visible)])
    left = max(40, *(text_width(tick_label(tick), 10) + 8 for tick in up.ticks))
    plot = Box(left, canvas.bottom + 38, RIGHT - left, 200)
    canvas.text(0, plot.y - 22, "score", colour=INK)
    draw_y_axis(canvas, plot, up)
    pitch = plot.width / length

    def point(position: int, value: float) -> Point:
        return plot.x + (position + 0.5) * pitch, plot.bottom - up(value) * plot.height

    rest, dot = sorted(visible - set(chosen)), 7 if length <= 64 else 4 if length <= 512 else 2.4
    bold = dot + (2 if len(chosen) <= 256 else 0.4)
    for group, colour, size in ((rest, CACHED.fill, dot), (chosen, BLUE, bold)):
        if group:
            dots = [point(at, values[at]) for at in group]
            canvas.line(dots, colour, 0, marker="o", markersize=size, markeredgewidth=0, zorder=4)
        for at in group if length <= MOST_STEMS else ():
            canvas.line([point(at, 0), point(at, values[at])], colour, 1.4)
    if chosen:
        cutoff = min(values[at] for at in chosen)
        y = point(0, cutoff)[1]
        canvas.line([(plot.x, y), (plot.right + 4, y)], INK, dashes=(4, 3), zorder=5)
        canvas.text(plot.right + 8, y - 7, "cut-off", colour=INK)
        canvas.text(plot.right + 8, y + 7, number(cutoff), 10, INK)
        facts.append(f"The cut-off is {number(cutoff)}.")
        if passed := sum(values[at] > cutoff for at in rest):
            canvas.note(f"Above the cut-off, but not selected: {count(passed, 'token')}.")
    if needle is not None:
        verdict = f"needle at {needle:,}: {'selected' if needle in chosen else 'not selected'}"
        _needle(canvas, plot, point(needle, values[needle]), verdict)
        facts.append(f"The {verdict}, with a score of {number(values[needle])}.")

    below = plot._replace(height=plot.height + 10)
    step = stride(pitch, 34) if length > 1 else 1
    ticks = range(0, length, step)
    span = Box(below.x, below.y, (ticks[-1] + 1) * pitch, below.height)
    canvas.line([(below.x, below.bottom), (below.right, below.bottom)], MUTED)
    draw_x_axis(canvas, span, Axis(ticks), "position", pitch / 2)
    _pages(
        canvas, Box(plot.x, canvas.bottom + 10, plot.width, 22), page_size * pitch, pages, num_pages
    )
    holds = f"page of {page_size} with a selected token"
    keys = {CHOSEN: "selected", CACHED: "not selected", HOLDS: holds, EMPTY: "page with none"}
    canvas.legend((Cell(style), meaning) for style, meaning in keys.items())
    if len(visible) < length:
        canvas.note(f"Not drawn: {count(length - len(visible), 'score')} of −∞.")
    return canvas.picture(" ".join([*facts, f"Pages with a selected token: {listing(pages)}."]))


def _needle(canvas: Canvas, plot: Box, at: Point, label: str) -> None:
    (x, y), half = at, text_width(label, 11, True) / 2
    ring = {"marker": "o", "markersize": 15, "markerfacecolor": "none", "markeredgewidth": 1.8}
    canvas.line([at], VERMILION, 0, zorder=6, **ring)
    canvas.line([(x, y - 7.5), (x, plot.y - 14)], VERMILION, zorder=6)
    middle = min(max(x, plot.x + half), plot.right + 8 - half)
    canvas.text(middle, plot.y - 22, label, 11, INK, align="center", bold=True)


def _pages(canvas: Canvas, strip: Box, width: float, held: Sequence[int], num_pages: int) -> None:
    """Each page lies under its own positions, so a last page that is not full is narrower."""

    def box(page: int) -> Box:
        x = strip.x + page * width
        return Box(x, strip.y, max(min(width, strip.right - x), 0.5), strip.height)

    canvas.text(strip.x - 8, strip.centre[1], "page", 10, align="right")
    for page in held:
        canvas.fill(box(page), HOLDS)
    canvas.outline(strip, RULE, 1)
    for page in range(num_pages) if width >= 4 else ():
        canvas.outline(box(page), MUTED, 0.5)
    if width < 0.5:
        canvas.note("Pages are too thin to draw to scale, so the strip looks fuller than it is.")
    widest = text_width(str(num_pages - 1), 10) + 4
    inside = width >= widest
    for page in range(0, num_pages, stride(width, widest)):
        x, y = box(page).centre
        if not inside or box(page).width >= widest:
            canvas.text(
                x, y + 20 * (not inside), str(page), 10, INK if inside else MUTED, align="center"
            )
    canvas.bottom = max(canvas.bottom, strip.bottom)
