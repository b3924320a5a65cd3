"""What a cache saves, and which heads share it."""

from functools import partial

from ..drawing.canvas import WIDTH, Box, Canvas, Cell
from ..drawing.grid import HEADER, Grid, sample, window
from ..drawing.inputs import require, whole
from ..drawing.picture import Picture
from ..drawing.style import MUTED, SKY, WHITE, Style, solid, tint
from ..drawing.words import count

COMPUTED, CACHED = solid(1), Style(tint(SKY, 0.2), SKY, hatched=True)


def draw_recompute(prompt_len: int, new_tokens: int) -> Picture:
    """Draw the work of generating `new_tokens` tokens, without and with a cache.

    The prompt pass gives the first token, so `new_tokens - 1` decode steps follow it.
    """
    prompt_len, passes = whole("prompt_len", prompt_len, 1), whole("new_tokens", new_tokens, 1)
    length = prompt_len + passes - 1
    without = passes * (prompt_len + length) // 2
    title = f"Generating {count(passes, 'token')} from a prompt of {prompt_len:,}"
    canvas = Canvas(title)
    rows, columns = sample(canvas, "pass", passes, 32), sample(canvas, "position", length, 64)
    width = min(24, 290 / len(columns))

    def cell(cache: bool, step: int, position: int) -> Cell:
        newest = prompt_len + step - 1
        if position > newest:
            return Cell(Style(WHITE))
        # A column that stands for several positions is computed if any of them is.
        cached = cache and step > 0 and position + columns.step <= newest
        return Cell(CACHED if cached else COMPUTED)

    top = canvas.bottom + 12
    for cache, name, total in ((False, "Without a cache", without), (True, "With a cache", length)):
        left = cache * (WIDTH / 2 + 6)
        y = canvas.heading(f"{name}: {total:,} computed", left, top)
        grid = Grid(left + 66, y + HEADER + 4, rows, columns, width, min(22, max(width, 9)))
        grid.draw(
            canvas, partial(cell, cache), lambda s: f"step {s}" if s else "prompt", "position"
        )
    canvas.legend([(Cell(COMPUTED), "computed"), (Cell(CACHED), "read from the cache")])
    return canvas.picture(
        f"{title}, with a row for each of {count(passes, 'forward pass', 'forward passes')}. "
        f"Without a cache, every pass computes every position so far: {without:,} in all. "
        f"With a cache, each decode step computes one and reads the rest: {length:,} in all."
    )


def draw_head_groups(query_heads: int, kv_heads: int) -> Picture:
    """Draw which query head reads which KV head."""
    query_heads, kv_heads = whole("query_heads", query_heads, 1), whole("kv_heads", kv_heads, 1)
    group, rest = divmod(query_heads, kv_heads)
    require(not rest, f"query_heads ({query_heads}) must be a multiple of kv_heads ({kv_heads}).")
    title = f"{count(query_heads, 'query head')}, {count(kv_heads, 'KV head')}"
    rule = f"Query head h reads KV head h // {group}."
    canvas = Canvas(title)
    canvas.paragraph(rule, 12, MUTED)
    heads = window(canvas, "query heads", query_heads, 32)
    groups = [heads[start : start + group] for start in range(0, len(heads), group)]
    gap = 12 if len(groups) <= 8 else 2
    width = min(48, (WIDTH - 72 - gap * (len(groups) - 1)) / len(heads))
    top, cells = canvas.bottom + 14, []
    canvas.text(64, top + 14, "query head", 10, align="right")
    canvas.text(64, top + 94, "KV head", 10, align="right")
    for kv, members in enumerate(groups):
        boxes = [Box(72 + h * width + kv * gap, top, width, 28) for h in members]
        middle = (boxes[0].x + boxes[-1].right) / 2
        cells += [(box, Cell(solid(kv), str(h))) for h, box in zip(members, boxes, strict=True)]
        cells.append((Box(middle - width / 2, top + 80, width, 28), Cell(solid(kv), str(kv))))
        for box in boxes:
            canvas.arrow((box.centre[0], box.bottom), (middle, top + 79), MUTED)
    canvas.cells(cells)
    return canvas.picture(f"{title}, in groups of {group}. {rule}")
