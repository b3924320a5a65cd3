"""A draft tree, what verification keeps of it, and its mask."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..drawing.canvas import WIDTH, Box, Canvas, Cell
from ..drawing.grid import Grid
from ..drawing.inputs import Array, integers, numbers, require
from ..drawing.picture import Picture
from ..drawing.render import text_width
from ..drawing.spread import depths, spread
from ..drawing.style import EMPTY, INK, MUTED, RULE, SHARED, Style, pale, solid
from ..drawing.words import count, listing, token_label

MOST_NODES, MOST_LEVELS = 32, 13
HEIGHT, PITCH, MASK_CELL = 32, 39, 17
ACCEPTED, DRAFTED, REJECTED, LAST = solid(0), pale(0), EMPTY, solid(1)


def draw_draft_tree(
    parents: Array,
    labels: Sequence[str],
    *,
    path: Array = (),
    last: str | None = None,
    mask: Array | None = None,
) -> Picture:
    """Draw a tree from its root at the left. `last`, the target's own token, follows `path`."""
    above, kept = integers("parents", parents), integers("path", path)
    size = len(above)
    require(
        above[:1] == [-1] and all(0 <= above[node] < node for node in range(1, size)),
        "parents must start with -1, and every other node's parent must come before it.",
    )
    require(len(labels) == size, f"labels must hold {count(size, 'string')}, one for each node.")
    require(
        all(0 <= node < size and above[node] == parent for parent, node in pairwise([-1, *kept])),
        "path must start at node 0, and go from each node to one of its children.",
    )
    require(last is None or kept, "last needs a path to follow; the shortest is [0].")
    seen = None if mask is None else numbers("mask", mask, 2)
    require(seen is None or seen.shape == (size, size), f"mask must have shape [{size}, {size}].")

    title = f"A draft tree of {count(size, 'node')}"
    if kept:
        title += f": {count(len(kept) - 1, 'draft')} accepted, {size - len(kept):,} rejected"
    canvas, levels = Canvas(title), depths(above)
    shown = [node for node in range(size) if levels[node] < MOST_LEVELS][:MOST_NODES]
    if len(shown) < size:
        canvas.note(f"Only {len(shown)} of the {size:,} nodes are drawn.")
    styles = [ACCEPTED if node in kept else REJECTED if kept else DRAFTED for node in shown]
    items = [(str(node), labels[node], style) for node, style in zip(shown, styles, strict=True)]
    links = [-1, *(shown.index(above[node]) for node in shown[1:])]
    keys = [(Cell(ACCEPTED), "kept: the root and the accepted drafts")] * bool(kept)
    keys += [(Cell(REJECTED), "rejected")] * (REJECTED in styles)
    if last is not None and kept[-1] in shown:
        items.append(("last", last, LAST))
        links.append(shown.index(kept[-1]))
        keys.append((Cell(LAST), "the target's own token"))

    cell = min(MASK_CELL, 420 / len(shown))
    mask_width = 0 if seen is None else max(len(shown) * cell + 78, 190)
    beside = (max(depths(links)) + 1) * 64 + mask_width <= WIDTH
    top = canvas.bottom + 14
    right = _nodes(canvas, items, links, top, WIDTH - mask_width * beside)
    alt = listing(
        f"{node} is {str(labels[node])!r}" + (f" after {above[node]}" if node else "")
        for node in range(size)
    )
    alt = f"{title}. Node {alt}."
    if kept:
        alt += f" The accepted path is {listing(kept)}."
    if last is not None:
        alt += f" The target adds {str(last)!r}."
    if seen is not None:
        x, y = (right + 24, top - 4) if beside else (0, None)
        _mask(canvas, seen, shown, x, y, cell)
        keys.append((Cell(SHARED), "may see"))
        rows = (f"{n} sees {listing(np.flatnonzero(seen[n]))}" for n in shown)
        alt += f" In the mask, {listing(rows, '; ')}."
    canvas.legend(keys)
    return canvas.picture(alt)


def _nodes(
    canvas: Canvas, items: list[tuple[str, str, Style]], links: list[int], top: float, room: float
) -> float:
    """Draw the tree, and return where it ends at the right."""
    levels, (centres, _) = depths(links), spread(links, [PITCH] * len(links))
    pitch = room / (max(levels) + 1)
    widest = max(text_width(token_label(text, 110), 11) for _, text, _ in items)
    width = min(max(widest + 14, 40), pitch * 0.75)
    pitch = min(pitch, width + 36)
    boxes = [
        Box(level * pitch, top + centre - PITCH / 2, width, HEIGHT)
        for level, centre in zip(levels, centres, strict=True)
    ]
    for box, link, (name, text, style) in zip(boxes, links, items, strict=True):
        chosen, (x, y) = style in (ACCEPTED, LAST), box.centre
        canvas.fill(box, style, marked=style == ACCEPTED)
        canvas.text(x, y - 7, name, 9, INK if chosen else MUTED, align="center")
        label = token_label(text, (width - 5) * 10 / 11)
        canvas.text(x, y + 6, label, 11, style.ink, align="center")
        if link >= 0:
            x0, y0 = boxes[link].right, boxes[link].centre[1]
            steps = [i / 16 for i in range(17)]
            curve = [(x0 + (box.x - x0) * t, y0 + (y - y0) * t * t * (3 - 2 * t)) for t in steps]
            colour = INK if chosen else RULE if style == REJECTED else MUTED
            dashes = (0, (2, 1.2)) if style == LAST else "-"
            canvas.line(curve, colour, 2 if chosen else 1, linestyle=dashes, zorder=3 + chosen)
    return max(box.right for box in boxes)


def _mask(
    canvas: Canvas, seen: np.ndarray, shown: list[int], x: float, y: float | None, cell: float
) -> None:
    grid = Grid(x + 50, canvas.heading("The mask", x, y) + 18, shown, shown, cell, cell)
    grid.draw(
        canvas,
        lambda row, column: Cell(SHARED if seen[row, column] else EMPTY),
        lambda row: f"node {row}",
        "sees",
    )
