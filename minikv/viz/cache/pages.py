"""One request: from its positions, through its page table, to the pool."""

from collections.abc import Sequence

from ..drawing.canvas import WIDTH, Box, Canvas, Cell
from ..drawing.grid import GUTTER, HEADER, Grid, named, page_gap, page_width, row_height, window
from ..drawing.inputs import Array, paged_request, require, whole
from ..drawing.picture import Picture
from ..drawing.render import text_width
from ..drawing.style import EMPTY, INK, MUTED, PLAIN, reserved, solid
from ..drawing.words import count, listing, token_label


def draw_pages(
    page_table: Array,
    seq_len: int,
    page_size: int,
    *,
    num_pages: int | None = None,
    tokens: Sequence[str] | None = None,
    highlight: int | None = None,
) -> Picture:
    """Draw a request's positions, its page table and the pool, tracing position `highlight`."""
    pages, seq_len, page_size = paged_request(page_table, seq_len, page_size)
    last = max(pages, default=0)
    num_pages = last + 1 if num_pages is None else whole("num_pages", num_pages, 1)
    require(last < num_pages, f"Page {last} is outside a pool of {count(num_pages, 'page')}.")
    require(tokens is None or len(tokens) == seq_len, f"tokens must hold {seq_len} strings.")
    title = f"{count(seq_len, 'token')} in {count(len(pages), 'page')} of {page_size}"
    canvas, trace, entry, row = Canvas(title), "", 0, 0
    if highlight is not None:
        highlight = whole("highlight", highlight)
        require(highlight < seq_len, f"highlight must be a position below {seq_len}.")
        entry, row = divmod(highlight, page_size)
        page = pages[entry]
        trace = (
            f"Position {highlight} is row {row} of table entry {entry}. That is page {page}, "
            f"so its slot is {page} × {page_size} + {row} = {page * page_size + row}."
        )
        canvas.paragraph(trace, 12, INK)

    # The pool shows as many pages as leave its largest slot number readable.
    most = int((WIDTH - GUTTER) // (text_width(str(num_pages * page_size), 8) + 6))
    shown = min(most, max(4, 64 // page_size), 12 if tokens else most)
    entries = window(canvas, "table entries", len(pages), shown, entry)
    rows = window(canvas, "rows", page_size, 16, row)
    columns: Sequence[int] = range(num_pages)
    if num_pages > most:
        columns = sorted(pages[e] for e in entries) or [0]
        canvas.note(f"Only {len(columns)} of the pool's {num_pages:,} pages are drawn.")

    def cell(position: int, label: int, aside: str = "") -> Cell:
        if position >= seq_len:
            return Cell(reserved(0), str(label))
        return Cell(solid(0), str(label), position == highlight, aside)

    blocks = _position_blocks(canvas.bottom + 14, entries, rows, page_size, 52 if tokens else 26)
    canvas.text(GUTTER - 8, canvas.bottom + 25, "position", 10, align="right")
    canvas.cells(
        (box, cell(position, position) if position < seq_len else Cell(reserved(0)))
        for position, (box, _) in blocks.items()
    )
    for position, (box, under) in blocks.items():
        if tokens and position < seq_len:
            label = token_label(tokens[position], box.width - 3)
            canvas.text(box.centre[0], under, label, 10, INK, align="center")

    top = max([canvas.bottom, *(under + 8 for _, under in blocks.values() if tokens)]) + 4
    table = {}
    for e in entries:
        boxes = [blocks[e * page_size + r][0] for r in rows]
        left, right = boxes[0].x, max(box.right for box in boxes)
        canvas.line([(left, top), (left, top + 4), (right, top + 4), (right, top)], MUTED)
        width = min(56, right - left)
        table[e] = Box((left + right - width) / 2, top + 14, width, 24)
        canvas.line([(table[e].centre[0], top + 4), (table[e].centre[0], top + 14)], MUTED)
    traced = None if highlight is None else entry
    canvas.text(GUTTER - 8, top + 26, "page table", 10, align="right")
    canvas.cells((box, Cell(PLAIN, str(pages[e]), e == traced)) for e, box in table.items())

    width = page_width(len(columns))
    top = canvas.bottom + (56 if len(entries) <= 6 else 90) + HEADER
    pool = Grid(GUTTER, top, rows, columns, width, row_height(len(rows)), page_gap(width))
    entry_of = {page: e for e, page in enumerate(pages)}

    def slot(row: int, page: int) -> Cell:
        if page not in entry_of:
            return Cell(EMPTY, str(page * page_size + row))
        position = entry_of[page] * page_size + row
        aside = f"pos {position}"
        if tokens and position < seq_len and width >= 60:
            room = width - pool.gap - text_width(str(page * page_size + row), 11) - 14
            aside = token_label(tokens[position], room)
        return cell(position, page * page_size + row, aside)

    pool.draw(canvas, slot, named("row"), "page")
    for e, box in table.items():
        end = pool.box(rows[0], pages[e]).centre[0], top - HEADER - 2
        canvas.arrow((box.centre[0], box.bottom), end, *((INK, 2) if e == traced else (MUTED, 1)))
    canvas.legend(
        [
            (Cell(solid(0)), "holds a token"),
            (Cell(reserved(0)), "reserved, empty"),
            (Cell(EMPTY), "not this request's"),
        ]
    )
    canvas.note("In the pool, a cell's number is its slot.")
    return canvas.picture(
        f"A request of {title}. Its page table lists pages {listing(pages)} of a pool of "
        f"{num_pages:,}, with {count(len(pages) * page_size - seq_len, 'slot')} reserved but empty."
        + (f" Its tokens are {listing(map(repr, tokens))}." if tokens else "")
        + (f" {trace}" if trace else "")
    )


def _position_blocks(
    top: float, entries: range, rows: range, page_size: int, least: float
) -> dict[int, tuple[Box, float]]:
    """Each position's box, and the height of its token's text, grouped by table entry.

    An entry's positions lie in one line if they fit, and otherwise wrap like text.
    """
    room = (WIDTH - GUTTER) / max(len(entries), 1)
    gap, across = 8 if room >= 40 else 2, len(rows)
    while across > 1 and across * least > room - gap:
        across = -(-across // 2)
    width = min(least + 18, (room - gap) / across)
    height = 22 if across * 4 >= len(rows) else 16
    pitch = height + (18 if least > 26 else 0)
    blocks = {}
    for i, entry in enumerate(entries):
        for j, row in enumerate(rows):
            x = GUTTER + i * (across * width + gap) + j % across * width
            box = Box(x, top + j // across * pitch, width, height)
            blocks[entry * page_size + row] = box, box.bottom + 9
    return blocks
