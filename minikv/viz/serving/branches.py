"""One request's pages while several draft branches grow from it."""

from itertools import groupby

from ..drawing.canvas import WIDTH, Canvas, Cell
from ..drawing.grid import GUTTER, HEADER, Grid, named, page_gap, page_width, row_height, window
from ..drawing.inputs import Array, moves, numbers, paged_request, require, slots_in
from ..drawing.picture import Picture
from ..drawing.render import text_width
from ..drawing.style import EMPTY, INK, MUTED, SHARED, pale, reserved, solid
from ..drawing.words import count, listing


def draw_branches(
    page_table: Array, seq_len: int, page_size: int, slots: Array,
    sources: Array | None, targets: Array | None,
) -> Picture:  # fmt: skip
    """Draw the prefix's full pages and then each branch's, in the order of the page table.

    slots[k][s] is the slot of branch k's step s. `targets` hold copies of `sources`.
    """
    pages, seq_len, page_size = paged_request(page_table, seq_len, page_size)
    table = numbers("slots", slots, 2)
    require(table.size, "slots must hold at least one branch and one step.")
    branches, steps = table.shape
    flat = slots_in("slots", table.ravel(), pages, page_size)
    require(len(set(flat)) == len(flat), "slots must not list a slot twice.")
    drafts = {slot: divmod(index, steps) for index, slot in enumerate(flat)}
    copies = moves(sources, targets, pages, page_size)
    full, partial = divmod(seq_len, page_size)
    each = -(-(partial + steps) // page_size)
    require(
        len(pages) >= full + branches * each,
        f"The prefix and its branches need {full + branches * each} pages, "
        f"but page_table has {len(pages)}.",
    )
    entry_of = {page: entry for entry, page in enumerate(pages)}
    padding = branches * (each * page_size - partial - steps)
    title = (
        f"{count(branches, 'branch', 'branches')} of {count(steps, 'step')} "
        f"after {count(seq_len, 'token')}, in pages of {page_size}"
    )
    tally = (
        f"{count(full, 'full page')} shared, {count(each, 'page')} for each branch; "
        f"{count(len(copies), 'row')} copied, {count(padding, 'slot')} of padding."
    )
    canvas = Canvas(title)
    canvas.paragraph(tally, 12, INK)

    def group(page: int) -> int:
        """A page's branch: -1 for the prefix, and `branches` for pages beyond the last one's."""
        return min(max((entry_of[page] - full) // each, -1), branches)

    def slot(row: int, page: int) -> Cell:
        number, position = page * page_size + row, entry_of[page] * page_size + row
        if number in drafts:
            branch, step = drafts[number]
            return Cell(solid(branch), str(number), aside=f"step {step}")
        if number in copies:
            return Cell(pale(group(page)), str(number), aside=f"from {copies[number]}")
        if position < seq_len:
            return Cell(SHARED, str(number), aside=f"pos {position}")
        return Cell(reserved(group(page)) if group(page) < branches else EMPTY, str(number))

    most = int((WIDTH - GUTTER) // (text_width(str((max(pages) + 1) * page_size), 10) + 14))
    # The branches matter most, so a long prefix is cropped before they are.
    first = max(0, min(full - 1, len(pages) - min(most, max(8, len(pages) - full + 6))))
    columns = pages[first : first + most]
    if len(columns) < len(pages):
        last = first + len(columns) - 1
        canvas.note(f"Cropped to table entries {first} to {last} of {len(pages):,}.")
    rows = window(canvas, "rows", page_size, 16, partial)
    width, top = page_width(len(columns)), canvas.bottom + 44 + HEADER
    grid = Grid(GUTTER, top, rows, columns, width, row_height(len(rows)), page_gap(width))
    grid.draw(canvas, slot, named("row"), "page")
    for branch, run in groupby(columns, group):
        boxes = [grid.box(rows[0], page) for page in run]
        names = {-1: ("shared", "all"), branches: ("unused", "–")}
        name, short = names.get(branch, (f"branch {branch}", str(branch)))
        left, right, y = boxes[0].x + 1, boxes[-1].right - 1, top - HEADER - 8
        canvas.line([(left, y + 4), (left, y), (right, y), (right, y + 4)], MUTED)
        name = name if text_width(name, 11) <= right - left else short
        canvas.text((left + right) / 2, y - 10, name, 11, INK, align="center")
    _copies(canvas, grid, copies, page_size)

    keys = [(Cell(SHARED), "the prefix")] * bool(seq_len)
    keys += [(Cell(pale(1)), "a copy of its last page's rows")] * bool(copies)
    keys += [(Cell(solid(1)), "drafted")] + [(Cell(reserved(1)), "padding")] * bool(padding)
    canvas.legend(keys)
    canvas.note("A cell's number is its slot.")
    facts = (f"branch {k} drafts into slots {listing(row)}" for k, row in enumerate(table))
    copied = listing(f"{source} to {target}" for target, source in copies.items())
    return canvas.picture(f"{title}. {tally} Here {listing(facts, '; ')}. Slots copied: {copied}.")


def _copies(canvas: Canvas, grid: Grid, copies: dict[int, int], page_size: int) -> None:
    """An arrow under the pages for each page that is copied, since its rows all go one way."""
    routes = {(source // page_size, target // page_size) for target, source in copies.items()}
    floor = canvas.bottom
    for route in sorted(routes):
        if route[0] != route[1] and set(route) <= set(grid.columns):
            start, end = (grid.box(grid.rows[0], page).centre[0] for page in route)
            y = floor + 18
            canvas.route([(start, floor + 2), (start, y), (end, y), (end, floor + 2)], INK)
    if canvas.bottom > floor:
        canvas.text(GUTTER - 8, floor + 16, "copied", 10, align="right")
