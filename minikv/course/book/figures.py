"""The figures of the book's front page and of the README."""

from pathlib import Path

from ...cache import PageTable
from ...offload.ordering import load_block
from ...viz import Picture, Steps, draw_pages, draw_table, draw_timeline, step_through
from ..demos.streams import Rig


def page_table() -> Picture:
    words = "Any free page will do for the next token".split()  # noqa: SIM905
    return draw_pages([5, 2, 7], len(words), 4, tokens=words)


def requests_in_a_pool() -> Steps:
    table = PageTable(num_pages=10, page_size=4)
    a, b, c = table.add(), table.add(), table.add()
    table.extend({a: 7, b: 4, c: 5})
    table.extend({a: 1, b: 1, c: 1})
    frames = [("Three requests share a pool. Move the slider to go on.", draw_table(table))]
    table.extend({a: 1, b: 1, c: 1})
    frames.append(("Each decodes a token. Only request 0 needs a new page.", draw_table(table)))
    table.release(b)
    frames.append(("Request 1 ends, and its pages are free at once.", draw_table(table)))
    table.extend({table.add(): 14})
    frames.append(("A long prompt arrives. Any free pages will do.", draw_table(table)))
    return step_through(frames)


def timeline() -> Picture:
    rig = Rig(buffers=2, blocks=6)
    with rig.trace() as trace:
        for index, block in enumerate(rig.blocks):
            buffer = rig.buffers[index % 2]
            load_block(buffer, block)
            rig.compute.wait(buffer.ready)
            rig.attend(buffer)
            buffer.used = rig.compute.record()
    return draw_timeline(trace)


def save_figures(folder: Path) -> None:
    """Draw the README's figures. Their white ground keeps them legible on a dark page."""
    page_table().save(folder / "page_table.png")
    timeline().save(folder / "timeline.png")
