"""How a decode kernel shares one request among its splits."""

from ..drawing.canvas import WIDTH, Box, Canvas, Cell
from ..drawing.grid import GUTTER, pool_grid, sample, window
from ..drawing.inputs import Array, paged_request, pairs, require
from ..drawing.picture import Picture
from ..drawing.render import text_width
from ..drawing.style import EMPTY, GREY, INK, PLAIN, SHARED, UNUSED, WHITE, Style, solid
from ..drawing.words import count, listing


def draw_splits(page_table: Array, seq_len: int, page_size: int, ranges: Array) -> Picture:
    """Draw the [start, end) of each split over a request's pages, and over the pool."""
    pages, seq_len, page_size = paged_request(page_table, seq_len, page_size)
    spans = pairs("ranges", ranges)
    require(seq_len > 0, "seq_len must be at least 1, not 0.")
    require(all(start >= 0 for start, _ in spans), "A split must not start below 0.")
    title = f"{count(seq_len, 'token')} in pages of {page_size}, in {count(len(spans), 'split')}"
    canvas = Canvas(title)
    pages = pages[: -(-seq_len // page_size)]
    length = len(pages) * page_size
    scale = min(40, (WIDTH - GUTTER) / length)
    met: set[Style] = set()

    def cell(position: int) -> Cell:
        readers = [i for i, (start, end) in enumerate(spans) if start <= position < end]
        if position >= seq_len:
            found = Cell(UNUSED)
        elif len(readers) == 1:
            found = Cell(solid(readers[0]), str(position), aside=f"split {readers[0]}")
        else:
            found = Cell(SHARED if readers else GREY, str(position))
        met.add(found.style)
        return found

    def span(start: int, end: int, y: float, height: float) -> Box:
        start, end = min(start, length), min(end, length)
        return Box(GUTTER + start * scale, y, (end - start) * scale, height)

    top = canvas.bottom + 14
    canvas.text(GUTTER - 8, top + 10, "page", 10, align="right")
    canvas.text(GUTTER - 8, top + 33, "position", 10, align="right")
    starts = range(0, length, page_size)
    canvas.cells(
        (span(start, start + page_size, top, 20), Cell(PLAIN, str(page)))
        for start, page in zip(starts, pages, strict=True)
    )
    positions = sample(canvas, "position", length, 512)
    canvas.cells(
        (span(p, p + positions.step, top + 22, 22), cell(p)._replace(aside="")) for p in positions
    )
    if page_size * scale >= 12:
        for start in starts[1:]:
            x = GUTTER + start * scale
            canvas.line([(x, top), (x, top + 45)], WHITE, 3)

    names = [f"[{start}, {end})" if start < end else "empty" for start, end in spans]
    for i in window(canvas, "splits", len(spans), 16):
        y, (start, end) = top + 54 + 19 * i, spans[i]
        canvas.text(GUTTER - 8, y + 8, f"split {i}", 10, align="right")
        box, needed = span(start, end, y, 16), text_width(names[i], 11) + 8
        if start >= end:
            canvas.text(GUTTER, y + 8, names[i])
        elif box.width >= needed:
            canvas.cells([(box, Cell(solid(i), names[i]))])
        else:
            canvas.fill(box, solid(i))
            x = box.right + 4 if box.right + needed <= WIDTH else box.x - needed + 4
            canvas.text(x, y + 8, names[i], colour=INK)

    first = dict(zip(pages, starts, strict=True))
    canvas.heading("The pool, by the split that reads each position")
    pool_grid(
        canvas,
        max(pages) + 1,
        page_size,
        lambda row, page: cell(first[page] + row) if page in first else Cell(EMPTY),
    )
    keys = {UNUSED: "reserved, empty", GREY: "read by no split", SHARED: "read by several"}
    canvas.legend(
        [(Cell(style), name) for style, name in keys.items() if style in met]
        + [(Cell(EMPTY), "not this request's")]
    )
    facts = (f"split {i} {'is' if n == 'empty' else 'reads'} {n}" for i, n in enumerate(names))
    return canvas.picture(f"{title}: {listing(facts, '; ')}. The pages are {listing(pages)}.")
