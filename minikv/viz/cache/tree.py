"""A prefix tree, over the pool that holds its pages."""

from collections.abc import Callable
from typing import NamedTuple

from ...cache import CachingTable, Node
from ..drawing.canvas import WIDTH, Box, Canvas, Cell
from ..drawing.grid import page_width, pool_grid
from ..drawing.inputs import require
from ..drawing.picture import Picture
from ..drawing.render import text_width
from ..drawing.spread import depths, spread
from ..drawing.style import CACHED, EMPTY, GREY, INK, MUTED, PLAIN, RULE, SHARED
from ..drawing.words import count, listing, ordinal, token_label
from .holders import Holders

MOST_NODES, MOST_LEVELS, MOST_LINES = 20, 7, 4
PAD, GAP, LINE, DROP = 5, 8, 17, 26
LETTER, ELISION = 14, 36
FRAME = PLAIN._replace(fill="#f6f7f8", edge=RULE)
Spell = Callable[[int], str]


class Plan(NamedTuple):
    """The part of a tree that fits across the sheet. Node 0 is the root."""

    nodes: list[Node]
    parents: list[int]
    widths: list[float]
    most_pages: int  # of one node
    page_width: float


def draw_tree(table: CachingTable, *, decode: Spell | None = None) -> Picture:
    """Draw the prefix tree, and under it the pool. `decode` turns one token into text."""
    require(isinstance(table, CachingTable), "draw_tree needs a minikv.cache.CachingTable.")
    require(decode is None or callable(decode), "decode must be a function, such as chr.")
    spell: Spell = decode or str
    nodes, holders = list(table.tree.nodes()), Holders(table)
    places = {node: place for place, node in enumerate(table.tree.idle, 1)}
    captions = {
        node: f"evict {ordinal(places[node])}" if node in places else count(node.locks, "lock")
        for node in nodes
    }
    title = f"A prefix tree of {count(len(nodes), 'node')}, in pages of {table.page_size}"
    tally = (
        f"{count(len(holders.tree), 'page')} in the tree, {len(holders.cached):,} of them idle; "
        f"{len(holders.requests.keys() - holders.tree):,} held only by requests; "
        f"{len(holders.free):,} free."
    )
    canvas = Canvas(title)
    canvas.paragraph(tally, 12, INK)
    _tree(canvas, table, holders, captions, spell)

    keys = {page: key for node in nodes for page, key in zip(node.pages, node.labels, strict=True)}
    room = page_width(min(table.num_pages, 32)) - 9

    def slot(row: int, page: int) -> Cell:
        if page in keys:
            label = token_label(spell(keys[page][row]), room) if room >= 11 else ""
            return Cell(holders.style(page), label)
        here = holders.requests.get(page, ())
        if here and all(start + row >= table.seq_lens[request] for request, start in here):
            return Cell(holders.empty_style(page))
        return Cell(holders.style(page))

    canvas.heading("The pool")
    pool_grid(canvas, table.num_pages, table.page_size, slot, holders.footers())
    private = sorted(holders.requests.keys() - holders.shared)
    canvas.legend(
        [
            (Cell(SHARED), "shared; locked, if in the tree (T)"),
            (Cell(CACHED), "idle: only the tree holds it"),
            *[(Cell(holders.style(page)), "private to a request") for page in private[:1]],
            (Cell(EMPTY), "free"),
            *[(Cell(GREY), "held, but by no request")] * holders.lost,
        ]
    )

    def fact(node: Node) -> str:
        tokens = [spell(token) for key in node.labels[:4] for token in key]
        text = repr("".join(map(str, tokens))) if decode else listing(tokens, " ")
        above = f"page {node.parent.pages[-1]}" if node.parent.pages else "the root"
        more = "…" * (len(node.labels) > 4)
        return f"pages [{listing(node.pages)}] after {above} hold {text}{more}, {captions[node]}"

    return canvas.picture(f"{title}. {tally} Nodes: {listing(map(fact, nodes), '; ')}.")


def _top(root: Node) -> tuple[list[Node], list[int]]:
    """The nodes nearest to the root, level by level, and the index of each one's parent."""
    nodes, parents, levels = [root], [-1], [0]
    for index, node in enumerate(nodes):
        if levels[index] < MOST_LEVELS:
            children = list(node.children.values())[: MOST_NODES + 1 - len(nodes)]
            nodes += children
            parents += [index] * len(children)
            levels += [levels[index] + 1] * len(children)
    return nodes, parents


def _plan(nodes: list[Node], parents: list[int], captions: dict[Node, str], wanted: float) -> Plan:
    """Give up width first, then the ends of long nodes, and nodes only last."""
    for kept in range(len(nodes), 0, -1):
        for most in (12, 8, 6, 4, 3, 2, 1):
            for page in (wanted, min(wanted, 60), min(wanted, 48)):
                widths = [44.0]
                for node in nodes[1:kept]:
                    run = min(len(node.pages), most) * page + ELISION * (len(node.pages) > most)
                    widths.append(max(run, text_width(captions[node], 11, True) + 4) + 2 * PAD)
                if spread(parents[:kept], [width + GAP for width in widths])[1] <= WIDTH + GAP:
                    return Plan(nodes[:kept], parents[:kept], widths, most, page)
    raise AssertionError("The root alone always fits.")


def _tree(
    canvas: Canvas, table: CachingTable, holders: Holders, captions: dict[Node, str], spell: Spell
) -> None:
    nodes, parents = _top(table.tree.root)
    tokens = {token for node in nodes for key in node.labels[:12] for token in key}
    widest = max((text_width(token_label(spell(t), 76), 10) for t in tokens), default=0)
    # Single letters are written across a page, so that they can be read as text.
    across = min(table.page_size, 4) if widest < LETTER - 2 else 1
    shown = min(table.page_size, across * MOST_LINES)
    lines = -(-shown // across)
    header = text_width(f"page {table.num_pages}", 9) + 6
    plan = _plan(nodes, parents, captions, max(across * LETTER + 4, widest + 9, header))
    if shown < table.page_size:
        canvas.note(f"The tree shows the first {shown} tokens of each page.")
    if len(plan.nodes) <= len(captions):
        canvas.note(f"Only {len(plan.nodes) - 1} of the {len(captions):,} nodes are drawn.")
    if any(len(node.pages) > plan.most_pages for node in plan.nodes):
        canvas.note(f"A node shows at most {count(plan.most_pages, 'page')}.")

    centres, length = spread(plan.parents, [width + GAP for width in plan.widths])
    left = max(0, (min(WIDTH, 64 + 84 * table.num_pages) - length) / 2 + GAP / 2) - GAP / 2
    top, height = canvas.bottom + 12, 35 + lines * LINE + PAD
    boxes = [Box(left + centres[0] - 22, top, 44, 20)]
    canvas.cells([(boxes[0], Cell(FRAME, "root"))])
    levels, cells = depths(plan.parents), []
    for index, node in enumerate(plan.nodes[1:], 1):
        width, above = plan.widths[index], boxes[plan.parents[index]]
        y = top + 20 + DROP + (levels[index] - 1) * (height + DROP)
        boxes.append(box := Box(left + centres[index] - width / 2, y, width, height))
        canvas.outline(box, INK if node.locks else RULE, 1.2)
        middle, fork = box.centre[0], above.bottom + 10
        stem = [(above.centre[0], above.bottom), (above.centre[0], fork)]
        canvas.route([*stem, (middle, fork), (middle, y)], MUTED, 1)
        canvas.text(middle, y + 12, captions[node], 11, INK, align="center", bold=bool(node.locks))
        pages, hidden = node.pages[: plan.most_pages], len(node.pages) - plan.most_pages
        x = middle - (len(pages) * plan.page_width + ELISION * (hidden > 0)) / 2
        cell = (plan.page_width - 4) / across
        for page, key in zip(pages, node.labels, strict=False):
            name = f"page {page}" if header <= plan.page_width else str(page)
            canvas.text(x + plan.page_width / 2, y + 27, name, 9, align="center")
            for row, token in enumerate(key[:shown]):
                place = Box(x + 2 + row % across * cell, y + 35 + row // across * LINE, cell, LINE)
                label = token_label(spell(token), max(cell - 3, LETTER))
                cells.append((place, Cell(holders.style(page), label)))
            x += plan.page_width
        if hidden > 0:
            canvas.text(x + ELISION / 2, y + 43, f"+{hidden}", 10, align="center")
        canvas.bottom = max(canvas.bottom, box.bottom)
    canvas.cells(cells)
    canvas.right = max(canvas.right, *(box.right for box in boxes))
