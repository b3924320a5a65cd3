"""A request's last pages, before and after the accepted path's rows close ranks."""

from collections.abc import Callable
from itertools import pairwise

from ..drawing.canvas import WIDTH, Canvas, Cell
from ..drawing.grid import GUTTER, HEADER, Grid, named, row_height, window
from ..drawing.inputs import Array, integers, moves, paged_request, require, whole
from ..drawing.picture import Picture
from ..drawing.render import text_width
from ..drawing.style import EMPTY, GREY, INK, SHARED, WRONG, reserved, solid
from ..drawing.words import count, listing

MOST_PAGES, MOST_ARROWS = 14, 8


def draw_compaction(
    page_table: Array, history: int, page_size: int, nodes: int, path: Array,
    targets: Array, sources: Array,
) -> Picture:  # fmt: skip
    """Draw the pages of `nodes` tree nodes that follow `history` tokens, and what the moves leave.

    The moves are carried out as given, so a row that ends up with the wrong node is marked.
    """
    history, nodes = whole("history", history), whole("nodes", nodes, 1)
    pages, _, page_size = paged_request(page_table, 0, page_size)
    used = -(-(history + nodes) // page_size)
    require(
        used <= len(pages),
        f"The history and the nodes need {count(used, 'page')}, but page_table has {len(pages)}.",
    )
    kept = integers("path", path)
    require(
        kept[:1] == [0] and all(a < b for a, b in pairwise([*kept, nodes])),
        f"path must start at node 0 and rise, staying below {nodes}.",
    )
    pages = pages[:used]
    copies = moves(sources, targets, pages, page_size)
    entry_of = {page: entry for entry, page in enumerate(pages)}
    freed = pages[-(-(history + len(kept)) // page_size) :]
    title = f"Keeping {len(kept)} of {count(nodes, 'node')} after {count(history, 'token')}"
    told = listing(f"{source}→{target}" for target, source in copies.items())
    gone = f"{'page' if len(freed) == 1 else 'pages'} {listing(freed)}" if freed else "no page"
    tally = f"The path is {listing(kept)}. Slots moved: {told}. Freed: {gone}."
    canvas = Canvas(title)
    canvas.paragraph(tally, 12, INK)

    first = max(history - 1, 0) // page_size
    columns = pages[first : first + MOST_PAGES]
    if len(columns) < len(pages):
        last = first + len(columns) - 1
        canvas.note(f"Cropped to table entries {first} to {last} of {len(pages):,}.")
    rows = window(canvas, "rows", page_size, 16, (history + len(kept) // 2) % page_size)
    width = min(150, (WIDTH - GUTTER) / len(columns))
    gap = min(44, 0.36 * width)
    needed = text_width(str((max(columns) + 1) * page_size), 11) + text_width(f"node {nodes}", 10)
    roomy = needed + 14 <= width - gap

    def node_at(slot: int) -> int:
        """The node that lay in a slot at first: negative for the history."""
        return entry_of[slot // page_size] * page_size + slot % page_size - history

    def cell(slot: int, node: int, sound: bool = True) -> Cell:
        label = str(slot) if roomy else ""
        if not 0 <= node < nodes:
            return Cell(WRONG if not sound else SHARED if node < 0 else reserved(0), label)
        style = WRONG if not sound else solid(0) if node in kept else GREY
        return Cell(style, label, aside=f"node {node}") if roomy else Cell(style, str(node))

    def before(row: int, page: int) -> Cell:
        return cell(slot := page * page_size + row, node_at(slot))

    def after(row: int, page: int) -> Cell:
        slot = page * page_size + row
        place, node = node_at(slot), node_at(copies.get(slot, slot))
        if place >= len(kept):
            return Cell(EMPTY if page in freed else reserved(0), str(slot) if roomy else "")
        return cell(slot, node, node == (kept[place] if place >= 0 else place))

    def panel(name: str, y: float, paint: Callable[[int, int], Cell]) -> Grid:
        top = canvas.heading(name, y=y) + HEADER
        grid = Grid(GUTTER, top, rows, columns, width, row_height(len(rows)), gap)
        grid.draw(canvas, paint, named("row"), "page")
        return grid

    upper = panel("Before", canvas.bottom + 10, before)
    lower = panel("After", canvas.bottom + 14, after)
    y = canvas.bottom + 10
    for page in set(freed) & set(columns):
        canvas.text(lower.box(rows[0], page).centre[0], y, "freed", 10, INK, align="center")
    _arrows(canvas, upper, lower, copies, page_size)
    keys = {
        SHARED: "history", solid(0): "on the path", GREY: "rejected",
        reserved(0): "reserved, empty", EMPTY: "freed", WRONG: "holds the wrong row",
    }  # fmt: skip
    met = {paint(r, page).style for paint in (before, after) for r in rows for page in columns}
    canvas.legend((Cell(style), meaning) for style, meaning in keys.items() if style in met)
    canvas.note(f"A cell's number is its {'slot' if roomy else 'node'}.")
    verdict = " The moves leave a wrong row behind." * (WRONG in met)
    return canvas.picture(f"{title}, in pages of {page_size}. {tally}{verdict}")


def _arrows(
    canvas: Canvas, upper: Grid, lower: Grid, copies: dict[int, int], page_size: int
) -> None:
    """Arrows keep to the gaps between pages, each in a lane of its own, and so cross no label."""
    places = [
        (divmod(source, page_size), divmod(target, page_size)) for target, source in copies.items()
    ]
    ends = [
        (upper.box(*source[::-1]), lower.box(*target[::-1]))
        for source, target in places
        if all(page in upper.columns and row in upper.rows for page, row in (source, target))
    ][:MOST_ARROWS]
    if len(ends) < len(copies):
        canvas.note(f"Only {len(ends)} of the {len(copies):,} moves have an arrow.")
    floor = upper.box(upper.rows[-1], upper.columns[0]).bottom
    for lane, (start, end) in enumerate(ends):
        share = (lane + 1) / (len(ends) + 1)
        offset = 7 + share * (upper.gap - 9)
        # An arrow leaves on the side that faces its target, and arrives from the right.
        side = start.x if start.x > end.x else start.right
        down = side - upper.gap + offset if start.x > end.x else side + offset
        y0, y1, across = start.centre[1], end.centre[1], floor + 4 + share * 28
        points = [(side, y0), (down, y0), (down, across), (end.right + offset, across)]
        canvas.route([*points, (end.right + offset, y1), (end.right, y1)], INK)
