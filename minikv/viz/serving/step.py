"""One step of the engine: which tokens each request feeds, and into which pages."""

from ...engine.step import PLACEHOLDER, Step
from ...kernels.batch import check_positive
from ..drawing.canvas import WIDTH, Box, Canvas, Cell
from ..drawing.grid import window
from ..drawing.inputs import require
from ..drawing.picture import Picture
from ..drawing.style import EMPTY, INK, pale, solid
from ..drawing.words import count, listing

LEFT, HEIGHT, GAP = 76, 20, 7
MOST_CHUNKS, MOST_SLOTS = 12, 32


def draw_step(step: Step, page_size: int) -> Picture:
    """Draw a row of slots for each chunk of a step, under the numbers of their pages."""
    require(isinstance(step, Step), "draw_step needs a minikv.engine.Step.")
    check_positive(page_size=page_size)
    fed = sum(len(chunk.tokens) for chunk in step.chunks)
    canvas = Canvas(f"A step of {count(fed, 'token')} from {count(len(step.chunks), 'request')}")
    canvas.paragraph(str(step).partition("\n")[0], 12, INK)
    pitch = min(22, (WIDTH - LEFT - GAP * (MOST_SLOTS // page_size + 1)) / MOST_SLOTS)
    for index in window(canvas, "chunks", len(step.chunks), MOST_CHUNKS):
        chunk, y = step.chunks[index], canvas.bottom + 26
        pages, owner = chunk.block_table, chunk.request_id
        require(
            len(pages) * page_size >= chunk.end, f"The pages hold more than {page_size} tokens."
        )
        end = min(len(pages) * page_size, chunk.end + page_size, chunk.end + MOST_SLOTS // 4)
        first = max(end - MOST_SLOTS, 0)
        canvas.text(LEFT - 10, y + HEIGHT / 2, f"request {owner}", 11, INK, align="right")
        for position in range(first, end):
            x = (
                LEFT
                + (position - first) * pitch
                + (position // page_size - first // page_size) * GAP
            )
            style = pale(owner) if position < chunk.start else solid(owner)
            unknown = position == chunk.start and chunk.tokens == [PLACEHOLDER]
            picks = position == chunk.end - 1 and bool(chunk.picks)
            cell = Cell(style if position < chunk.end else EMPTY, "?" * unknown, picks)
            canvas.cells([(Box(x, y, pitch - 1, HEIGHT), cell)])
            if position % page_size == 0:
                wide = page_size * pitch >= 60 and end - position > 2
                canvas.text(x, y - 9, "page " * wide + str(pages[position // page_size]), 10)
        if first:
            canvas.note(f"Request {owner} is shown from position {first:,}.")
    canvas.legend(
        [
            (Cell(pale(0)), "in the cache"),
            (Cell(solid(0)), "fed in this step"),
            (Cell(solid(0), marked=True), "its logits give a token"),
            (Cell(solid(0), "?"), "placeholder"),
        ]
    )
    spans = (f"request {c.request_id}, positions {c.start} to {c.end - 1}" for c in step.chunks)
    return canvas.picture(f"A step that feeds {listing(spans, '; ') or 'nothing'}.")
