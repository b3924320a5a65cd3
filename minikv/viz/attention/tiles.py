"""Which tiles of the score matrix an extend kernel reads whole, masks or skips."""

from collections import Counter

from ..drawing.canvas import WIDTH, Box, Canvas, Cell
from ..drawing.grid import HEADER, Grid, gutter, named, sample
from ..drawing.inputs import Array, numbers, pairs, require, whole
from ..drawing.picture import Picture
from ..drawing.style import INK, UNUSED, Style, solid, tint
from ..drawing.words import count

STYLES = {"full": solid(0), "masked": solid(1), "skipped": UNUSED}


def draw_tiles(visible: Array, tokens_per_tile: int, keys_per_tile: int, ranges: Array) -> Picture:
    """Draw a mask [new tokens, positions] cut into tiles.

    ranges[i] is (full_end, end) for the i-th tile of new tokens. A tile of keys that starts
    before full_end is full, one that starts before end is masked, and the rest are skipped.
    """
    mask, ends = numbers("visible", visible, 2).astype(bool), pairs("ranges", ranges)
    tall = whole("tokens_per_tile", tokens_per_tile, 1)
    wide = whole("keys_per_tile", keys_per_tile, 1)
    new, length = mask.shape
    require(0 < new <= length, "visible needs at least one row, and no more rows than columns.")
    needed = -(-new // tall)
    require(len(ends) == needed, f"ranges must hold {count(needed, 'pair')}, not {len(ends)}.")

    def kind(token: int, position: int) -> str:
        (full_end, end), start = ends[token // tall], position - position % wide
        return "full" if start < full_end else "masked" if start < end else "skipped"

    def cell(token: int, position: int) -> Cell:
        tile, seen = kind(token, position), bool(mask[token, position])
        style = STYLES[tile]
        if not seen and tile != "skipped":
            style = Style(tint(style.fill, 0.2))
        if side < 8 and tile != "skipped":
            style = style._replace(edge=style.fill)
        mistaken = tile == ("skipped" if seen else "full")
        if mistaken:
            canvas.note("Outlined cells are hidden in a full tile, or visible in a skipped one.")
        return Cell(style, "•" if seen and side >= 11 else "", mistaken)

    history = length - new
    title = f"{count(new, 'new token')} after {history:,} of history, in tiles of {tall} × {wide}"
    canvas = Canvas(title)
    rows, columns = sample(canvas, "token", new, 64), sample(canvas, "position", length, 128)
    left = gutter(("new token", "position"), new)
    side = min(24, (WIDTH - left) / len(columns))
    grid = Grid(left, canvas.bottom + HEADER + 12, rows, columns, side, side)
    grid.draw(canvas, cell, named("new token"), "position")

    corners = [(t, p) for t in range(0, new, tall) for p in range(0, length, wide)]
    dx, dy = side / columns.step, side / rows.step
    if min(wide * dx, tall * dy) >= 5:
        for t, p in corners:
            box = Box(
                left + p * dx, grid.y + t * dy, min(wide, length - p) * dx, min(tall, new - t) * dy
            )
            canvas.outline(box, INK, 2.5 if kind(t, p) == "masked" else 1)
    else:
        canvas.note("The tiles are too small to outline.")
    x, y = left + history * dx, canvas.bottom + 14
    canvas.line([(x, grid.y - 3), (x, y + 6)], INK, 1.5, linestyle=(0, (3, 2)), zorder=5)
    if x < WIDTH / 2:
        canvas.text(x + 5, y, f"← the history ends at {history}", colour=INK)
    else:
        canvas.text(x - 5, y, f"the history ends at {history} →", colour=INK, align="right")

    counts = Counter(kind(*corner) for corner in corners)
    looks = {**STYLES, "masked": STYLES["masked"]._replace(edge=INK)}
    keys = [(Cell(style), f"{counts[name]:,} {name}") for name, style in looks.items()]
    dot = [(Cell(Style(UNUSED.fill), "•"), "visible")] if side >= 11 else []
    canvas.legend(keys + dot)
    return canvas.picture(
        f"{title}. Of {count(len(corners), 'tile')}: {', '.join(name for _, name in keys)}. "
        f"{int(mask.sum()):,} of {mask.size:,} cells are visible."
    )
