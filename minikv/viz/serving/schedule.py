"""What a scheduler did in each step, and what that did to the pool."""

from collections.abc import Sequence
from itertools import accumulate

from ...engine.ticks import Tick
from ..drawing.canvas import WIDTH, Box, Canvas, Cell
from ..drawing.grid import stride
from ..drawing.inputs import require
from ..drawing.picture import Picture
from ..drawing.render import text_width
from ..drawing.style import CACHED, INK, PLAIN, RULE, WHITE, Style, reserved, solid
from ..drawing.words import count, listing

MOST_REQUESTS, NARROWEST, WIDEST = 24, 5, 30
LANE, POOL_HEIGHT = 23, 144
PREEMPTED = Cell(Style(INK, INK, WHITE), "×")
KEYS = {
    "waiting": Cell(PLAIN),
    "prefill, with its tokens": Cell(solid(0), "8", marked=True),
    "decode": Cell(solid(0)),
    "running, no budget": Cell(reserved(0)),
    "preempted": PREEMPTED,
}
WAITING, PREFILL, DECODE, STALLED, THROWN_OUT = KEYS


def draw_schedule(ticks: Sequence[Tick]) -> Picture:
    """Draw each request's state in each step, over the pages that the pool has given out."""
    require(
        isinstance(ticks, Sequence) and all(isinstance(tick, Tick) for tick in ticks),
        "draw_schedule takes a list of Ticks, such as scheduler.ticks.",
    )
    require(ticks, "There are no ticks; a scheduler keeps them only with record=True.")
    everyone = _requests(ticks)
    title = f"{count(len(everyone), 'request')} in {count(len(ticks), 'step')}"
    thrown = [f"request {r} in step {i}" for i, tick in enumerate(ticks) for r in tick.preempted]
    tally = (
        f"{count(sum(sum(tick.prefill.values()) for tick in ticks), 'token')} prefilled, "
        f"{sum(len(tick.decode) for tick in ticks):,} decoded, {count(len(thrown), 'preemption')}. "
        f"Requests hold at most {max(sum(tick.pages.values()) for tick in ticks):,} of "
        f"{count(ticks[0].num_pages, 'page')}."
    )
    canvas = Canvas(title)
    canvas.paragraph(tally, 12, INK)

    left = text_width(f"request {max(everyone, default=0)}", 11) + 12
    widths = _step_widths(ticks, WIDTH - left - 6)
    if len(widths) < len(ticks):
        canvas.note(f"Only the first {len(widths)} steps are drawn.")
    shown, edges = ticks[: len(widths)], list(accumulate(widths, initial=left))
    requests = _requests(shown)[:MOST_REQUESTS]
    if len(requests) < len(_requests(shown)):
        canvas.note(f"Only the first {MOST_REQUESTS} requests have a row.")

    _number_steps(canvas, edges, canvas.bottom + 18)
    top, cells, met = canvas.bottom + 4, [], set()
    for lane, request in enumerate(requests):
        y = top + lane * LANE
        canvas.text(left - 8, y + 9, f"request {request}", colour=INK, align="right")
        for step, tick in enumerate(shown):
            if found := _state(tick, request):
                met.add(found[0])
                cells.append((Box(edges[step], y, widths[step], 18), found[1]))
    canvas.cells(cells)
    _pool(canvas, shown, edges)
    keys = [(cell, meaning) for meaning, cell in KEYS.items() if meaning in met]
    if any(tick.idle_pages for tick in shown):
        keys.append((Cell(CACHED), "idle cached pages"))
    canvas.legend(keys)
    stories = listing((_story(ticks, request) for request in everyone[:8]), "; ")
    return canvas.picture(
        f"A schedule of {title}. {tally} Steps: {stories}. Preempted: {listing(thrown)}."
    )


def _requests(ticks: Sequence[Tick]) -> list[int]:
    return sorted({r for t in ticks for r in (*t.waiting, *t.pages, *t.prefill, *t.decode)})


def _state(tick: Tick, request: int) -> tuple[str, Cell] | None:
    if request in tick.preempted:
        return THROWN_OUT, PREEMPTED
    if request in tick.prefill:
        return PREFILL, Cell(solid(request), str(tick.prefill[request]), marked=True)
    if request in tick.decode:
        return DECODE, Cell(solid(request))
    if request in tick.pages:
        return STALLED, Cell(reserved(request))
    return (WAITING, Cell(PLAIN)) if request in tick.waiting else None


def _story(ticks: Sequence[Tick], request: int) -> str:
    steps = [step for step, tick in enumerate(ticks) if request in tick.pages]
    waits = sum(request in tick.waiting for tick in ticks)
    runs = f"runs from {steps[0]} to {steps[-1]}" if steps else "never runs"
    return f"request {request} {runs} and waits for {waits}"


def _step_widths(ticks: Sequence[Tick], room: float) -> list[float]:
    """The widths of the steps that fit: all alike, but wider where a label needs it."""
    needs: list[float] = []
    for tick in ticks:
        labels = [*map(str, tick.prefill.values()), *"×" * bool(tick.preempted)]
        need = max((text_width(label, 10) + 6 for label in labels), default=NARROWEST)
        if sum(needs) + need > room:
            break
        needs.append(need)
    width: float = WIDEST
    while sum(max(width, need) for need in needs) > room:
        width -= 0.25
    return [max(width, need) for need in needs]


def _number_steps(canvas: Canvas, edges: list[float], y: float) -> None:
    steps = range(len(edges) - 1)
    narrowest = min(edges[step + 1] - edges[step] for step in steps)
    canvas.text(edges[0] - 8, y, "step", 10, align="right")
    for step in steps[:: stride(narrowest, text_width(str(steps[-1]), 10) + 5)]:
        canvas.text((edges[step] + edges[step + 1]) / 2, y, str(step), 10, align="center")


def _pool(canvas: Canvas, ticks: Sequence[Tick], edges: list[float]) -> None:
    size, left, right = ticks[0].num_pages, edges[0], edges[-1]
    most = max(size, *(sum(tick.pages.values()) + tick.idle_pages for tick in ticks))
    unit = min(16, POOL_HEIGHT / most)
    floor = canvas.heading("Pages in the pool") + 16 + most * unit
    for step, tick in enumerate(ticks):
        y, width = floor, edges[step + 1] - edges[step]
        stack = [(solid(request), pages) for request, pages in sorted(tick.pages.items())]
        for style, pages in [*stack, (CACHED, tick.idle_pages)]:
            # Where a page is tall enough to be seen, each is a cell that can be counted.
            for height in [unit] * pages if unit >= 6 else [unit * pages] * bool(pages):
                y -= height
                canvas.fill(Box(edges[step], y, width, height), style)
    limit = floor - size * unit
    for pages in range(0, size, stride(unit, 20)):
        if (size - pages) * unit >= 14:
            canvas.text(left - 8, floor - pages * unit, f"{pages:,}", 10, align="right")
    canvas.text(left - 8, limit, f"{size:,}", 10, INK, align="right", bold=True)
    canvas.text(left, floor - most * unit - 9, f"the pool's size: {count(size, 'page')}", 10, INK)
    canvas.line([(left - 3, limit), (right, limit)], INK, 1.5)
    canvas.line([(left - 3, floor), (right, floor)], RULE)
    _number_steps(canvas, edges, floor + 13)
