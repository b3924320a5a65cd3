"""One page as bytes: to scale, and then part by part with room for names."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

from torch import Tensor

from ..drawing.canvas import WIDTH, Box, Canvas, Cell
from ..drawing.grid import window
from ..drawing.inputs import entries, require, whole
from ..drawing.picture import Picture
from ..drawing.render import text_width
from ..drawing.style import INK, MUTED, PALETTE, UNUSED, Style, pale, solid
from ..drawing.words import count, listing, shorten
from .stretches import NOBODY, Stretch, sections, stretches

MOST_VIEWS, MOST_ROWS, LEFT = 8, 16, 62
ROOM = WIDTH - LEFT


def draw_page_bytes(
    page: Tensor, views: Mapping[str, Tensor], *, token: int | None = None
) -> Picture:
    """Draw where each token of each view lies in the page's memory, and pick out one `token`."""
    named = entries("views", views, "tensors", MOST_VIEWS)
    runs, tokens = stretches(page, named), len(named[0][1])
    if token is not None:
        token = whole("token", token)
        require(token < tokens, f"token must be below {tokens}, the views' length, not {token}.")
    names = [shorten(name, 80, 11) for name, _ in named]

    def cell(run: Stretch) -> Cell:
        span = _span(run.start, run.stop)
        if run.view == NOBODY:
            return Cell(UNUSED, "no view", aside=span)
        strong = run.token == token or (token is None and tokens <= len(PALETTE))
        style = (solid if strong else pale)(run.token % len(PALETTE))
        return Cell(style, f"{names[run.view]} {run.token}", run.token == token, span)

    title = f"A page of {count(page.numel(), 'byte')} that holds {count(tokens, 'token')}"
    canvas = Canvas(title)
    shares = (f"{name} in {_share(view)}" for name, view in named)
    facts = [f"Each token has {listing(shares, '; ')}."]
    if token is not None:
        own = [run for run in runs if run.token == token]
        spans = (f"{named[r.view][0]} in bytes {_span(r.start, r.stop)}" for r in own)
        facts.append(f"Token {token} has {listing(spans, '; ')}.")
    if unused := sum(run.stop - run.start for run in runs if run.view == NOBODY):
        facts.append(f"In no view: {count(unused, 'byte')}.")
    for fact in facts:
        canvas.paragraph(fact, 12, INK)

    parts = sections(runs)
    members = [dict.fromkeys(run.view for run in part if run.view != NOBODY) for part in parts]
    titles = [", ".join(names[view] for view in member) for member in members]
    _strip(canvas, parts, titles, cell)
    for part, name in zip(parts, titles, strict=True):
        heading = f"{name}: bytes {_span(part[0].start, part[-1].stop)}"
        _rows(canvas, part, canvas.heading(heading), cell)
        facts.append(f"{heading}.")
    canvas.note("A cell gives its view and its token. Only the strip at the top is to scale.")
    return canvas.picture(" ".join([f"{title}.", *facts]))


def _span(start: int, stop: int) -> str:
    return f"{start:,}–{stop - 1:,}" if stop - start > 1 else f"{start:,}"


def _share(view: Tensor) -> str:
    dtype = str(view.dtype).removeprefix("torch.")
    return f"{count(view.nbytes // len(view), 'byte')} of {dtype}"


def _strip(
    canvas: Canvas, parts: Sequence[Sequence[Stretch]], titles: Sequence[str],
    cell: Callable[[Stretch], Cell],
) -> None:  # fmt: skip
    size, y = parts[-1][-1].stop, canvas.bottom + 28
    scale, taken = ROOM / size, 0.0
    canvas.text(LEFT - 8, y + 11, "page", 10, align="right")
    canvas.text(LEFT, y - 9, "byte 0", 10)
    canvas.text(WIDTH, y - 9, f"byte {size - 1:,}", 10, align="right")
    for part, title in zip(parts, titles, strict=True):
        for run in part:
            box, look = (
                Box(LEFT + run.start * scale, y, (run.stop - run.start) * scale, 22),
                cell(run),
            )
            canvas.fill(box, look.style if run.view == NOBODY else Style(look.style.fill))
            if look.marked:
                canvas.outline(box, INK, 1.5)
        left, right = LEFT + part[0].start * scale + 1, LEFT + part[-1].stop * scale - 1
        canvas.line([(left, y + 26), (left, y + 30), (right, y + 30), (right, y + 26)], MUTED)
        name = shorten(title, ROOM, 11)
        width = text_width(name, 11)
        x = min((left + right - width) / 2, WIDTH - width)
        if x >= taken:
            taken = canvas.text(x, y + 40, name, colour=INK) + 8


def _rows(
    canvas: Canvas, part: Sequence[Stretch], top: float, cell: Callable[[Stretch], Cell]
) -> None:
    """Lay stretches out like text, with a whole number of tokens in a line where that can be."""
    cells = {run: cell(run) for run in part}
    label = max(text_width(look.label, 10) for look in cells.values()) + 8
    fit = min(4 if len(part) <= 16 else 8, int(ROOM // label))
    owned = [run for run in part if run.view != NOBODY]
    again = next((run for run in owned[1:] if run.view == owned[0].view), None)
    period = part.index(again) - part.index(owned[0]) if again else len(part)
    across = min(len(part), fit // period * period or min(period, int(ROOM // label)))
    rows = [part[start : start + across] for start in range(0, len(part), across)]

    # Every cell gets room for its words, and what is left is shared out by size.
    aside = max(text_width(look.aside, 10) for look in cells.values())
    least = min(1.1 * label + aside + 14, ROOM / across)
    share = (ROOM - least * across) / (rows[0][-1].stop - rows[0][0].start)
    widths = [least + share * (run.stop - run.start) for run in rows[0]]
    lefts = list(accumulate(widths, initial=float(LEFT)))
    steps = [[run.start - row[0].start for run in row] for row in rows]
    if len(rows) > 1 and all(step == steps[0][: len(step)] for step in steps):
        for x, step in zip(lefts, steps[0], strict=False):
            canvas.text(x + 1, top + 5, f"+{step:,}", 10)
        top += 14

    marked = next((i for i, row in enumerate(rows) if any(cells[r].marked for r in row)), 0)
    shown, height = window(canvas, "lines", len(rows), MOST_ROWS, marked), 24 - 5 * (len(rows) > 4)
    boxes = []
    for line, index in enumerate(shown):
        y = top + line * height
        canvas.text(LEFT - 8, y + height / 2, f"{rows[index][0].start:,}", 10, align="right")
        for x, width, run in zip(lefts, widths, rows[index], strict=False):
            boxes.append((Box(x, y, width, height), cells[run]))
    canvas.cells(boxes)
