"""Every request's page table, and the pool that they share."""

from collections.abc import Mapping, Sequence

from ...cache import PageTable
from ..drawing.canvas import WIDTH, Box, Canvas, Cell
from ..drawing.grid import page_width, pool_grid
from ..drawing.inputs import require
from ..drawing.picture import Picture
from ..drawing.render import text_width
from ..drawing.style import CACHED, EMPTY, GREY, INK, SHARED, reserved, solid
from ..drawing.words import count, listing, token_label
from .holders import Holders

MOST_REQUESTS, MOST_GROUPS = 16, 6


def draw_table(table: PageTable, *, tokens: Mapping[int, Sequence[str]] | None = None) -> Picture:
    """Draw the pool, and under it each request's page table. `tokens` labels requests' slots.

    The pool comes first so that it stays in place while requests come and go.
    """
    require(isinstance(table, PageTable), "draw_table needs a minikv.cache.PageTable.")
    size, tokens = table.page_size, tokens or {}
    for request, length in table.seq_lens.items():
        require(
            request not in tokens or len(tokens[request]) >= length,
            f"tokens[{request}] must hold at least {count(length, 'string')}.",
        )
    holders = Holders(table)
    used = sum(
        max(min(max(table.seq_lens[request] - start, 0), size) for request, start in here)
        for here in holders.requests.values()
    )
    room = page_width(min(table.num_pages, 32)) - 9
    worded = bool(tokens) and room >= 24

    def slot(row: int, page: int) -> Cell:
        if page not in holders.requests:
            return Cell(holders.style(page))
        for request, start in holders.requests[page]:
            position = start + row
            if position < table.seq_lens[request]:
                style = holders.style(page)
                if worded and request in tokens:
                    return Cell(style, token_label(tokens[request][position], room))
                return Cell(style, str(position))
        return Cell(holders.empty_style(page))

    pool = f"a pool of {count(table.num_pages, 'page')} of {size}"
    title = f"{count(len(table.pages), 'request')} in {pool}"
    cached = f"{count(len(holders.cached), 'page')} cached, " if holders.cached else ""
    tally = (
        f"{count(used, 'slot')} in use, {len(holders.requests) * size - used:,} reserved but "
        f"empty, {cached}{count(len(holders.free), 'page')} free."
    )
    canvas = Canvas(title)
    canvas.paragraph(tally, 12, INK)
    pool_grid(canvas, table.num_pages, size, slot, holders.footers())
    keys = [
        (Cell(solid(0)), "in use" if worded else "in use, with its position"),
        (Cell(reserved(0)), "reserved, empty"),
        (Cell(EMPTY), "free"),
    ]
    if holders.shared:
        keys.append((Cell(SHARED), "shared"))
    if holders.cached:
        keys.append((Cell(CACHED), "cached: only the tree (T) holds it"))
    if holders.lost:
        keys.append((Cell(GREY), "held, but by no request"))
    canvas.legend(keys)
    if tokens and not worded:
        canvas.note("The tokens' text does not fit.")
    _page_tables(canvas, table, holders)
    sharing = holders.sentences()
    if sharing:
        canvas.heading("Shared pages")
        canvas.bottom += 2
    for sentence in sharing[:MOST_GROUPS]:
        canvas.bottom += 3
        canvas.paragraph(sentence, 11, INK)
    if len(sharing) > MOST_GROUPS:
        canvas.note(f"Only the first {MOST_GROUPS} groups of shared pages are listed.")
    facts = (
        f"request {request} has {count(table.seq_lens[request], 'token')} in pages "
        f"[{listing(pages)}]"
        for request, pages in table.pages.items()
    )
    alt = f"{title}. {tally} Page tables: {listing(facts, '; ')}."
    return canvas.picture(" ".join([alt, *sharing[:MOST_GROUPS]]))


def _page_tables(canvas: Canvas, table: PageTable, holders: Holders) -> None:
    requests = list(table.pages)[:MOST_REQUESTS]
    if not requests:
        return
    if len(table.pages) > MOST_REQUESTS:
        canvas.note(f"Only the first {MOST_REQUESTS} page tables are listed.")
    left = text_width(f"request {max(requests)}", 11) + 10
    width = max(28, text_width(str(table.num_pages), 11) + 8)
    fit = int((WIDTH - left - 200) // width)
    top = canvas.heading("Page tables") + 2
    for i, request in enumerate(requests):
        y, pages = top + 24 * i, table.pages[request]
        canvas.text(0, y + 10, f"request {request}", colour=INK)
        canvas.cells(
            (Box(left + entry * width, y, width, 20), Cell(holders.style(page), str(page)))
            for entry, page in enumerate(pages[:fit])
        )
        more = f"… {len(pages) - fit:,} more pages, " if len(pages) > fit else ""
        x = left + min(len(pages), fit) * width + 8
        canvas.text(x, y + 10, more + count(table.seq_lens[request], "token"))
