"""A pool's buffers, and the one page number that runs through all of them."""

from ...cache import Pool
from ..drawing.canvas import Box, Canvas, Cell
from ..drawing.grid import GUTTER, HEADER, Grid, named, page_width, window
from ..drawing.inputs import require
from ..drawing.picture import Picture
from ..drawing.style import GREY, INK, solid
from ..drawing.words import byte_size, count

MOST_LAYERS = 32


def draw_pool(pool: Pool) -> Picture:
    """Draw each buffer as layers × pages, with one page picked out in all of them."""
    require(isinstance(pool, Pool), "draw_pool needs a minikv.cache.Pool.")
    title = (
        f"A pool of {count(pool.num_pages, 'page')} of {pool.page_size}: {byte_size(pool.nbytes)}"
    )
    canvas, facts = Canvas(title), []
    pages = window(canvas, "pages", pool.num_pages, 64)
    chosen, width = min(2, len(pages) - 1), min(56, page_width(len(pages)))

    def cell(layer: int, page: int) -> Cell:
        return Cell(solid(0) if page == chosen else GREY)

    for name, buffer in pool.buffers.items():
        dtype = str(buffer.dtype).removeprefix("torch.")
        facts.append(f"{name}: {list(buffer.shape)}, {dtype}, {byte_size(buffer.nbytes)}")
        layers = window(canvas, "layers", len(buffer), MOST_LAYERS)
        height = 18 if len(layers) <= 6 else max(4, 108 // len(layers))
        grid = Grid(GUTTER, canvas.heading(facts[-1]) + HEADER + 2, layers, pages, width, height, 1)
        grid.draw(canvas, cell, named("layer"), "page")
        first = grid.box(0, chosen)
        canvas.outline(Box(first.x, first.y, first.width, height * len(layers)), INK, 2)
    lesson = (
        f"page {chosen} is the same column in every layer and buffer: "
        f"{count(pool.page_size, 'slot')}, {byte_size(pool.nbytes // pool.num_pages)} in all"
    )
    canvas.legend([(Cell(solid(0), marked=True), lesson)])
    canvas.note("A buffer's shape is [layers, pages, rows, …].")
    return canvas.picture(f"{title}. Its buffers are {'; '.join(facts)}. For example, {lesson}.")
