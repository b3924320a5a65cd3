"""A layer that is split over two ranks, and pages that are handed over."""

from ..drawing.canvas import Box, Canvas
from ..drawing.picture import Picture
from ..drawing.style import CACHED, EMPTY, GREY, INK, pale, solid
from .sketch import link, node

__all__ = ["draw_handover", "draw_split_layer"]


def draw_split_layer() -> Picture:
    """Draw one transformer layer on two ranks, with its two all-reduces."""
    canvas = Canvas("One layer on two ranks")
    top = canvas.bottom + 14
    ends = [
        node(canvas, Box(x, top, 84, 148), *words, style=GREY)
        for x, words in [
            (0, ("x", "whole, on", "both ranks")),
            (322, ("all-reduce", "then add", "it to x")),
            (644, ("all-reduce", "then add", "it to x")),
        ]
    ]
    for rank in range(2):
        y, half = top + 80 * rank, ("first", "second")[rank]
        work = [("attention", "heads, and their pages"), ("MLP", "units")]
        for index, (name, what) in enumerate(work):
            box, title = Box(114 + 322 * index, y, 178, 68), f"rank {rank}'s {name}"
            node(canvas, box, title, f"the {half} half of the", what, style=pale(rank))
            link(canvas, ends[index]._replace(y=y, height=68), box)
            link(canvas, box, ends[index + 1]._replace(y=y, height=68))
    return canvas.picture(
        "Both ranks start with the whole of x. Each attends with half the heads, and an all-reduce "
        "adds their results. Each runs half the MLP's units, and a second all-reduce adds those."
    )


def draw_handover() -> Picture:
    """Draw the pages of a prompt of 14 tokens that go from a prefiller to a decoder."""
    canvas = Canvas("Handing over a prompt of 14 tokens, in pages of 4")
    top = canvas.bottom + 32
    theirs, ours = [25, 21, 28, 22], [0, 3, 4, None]
    fates = ["cached already", "sent", "sent", "the decoder's own work"]
    canvas.text(100, top + 14, "the prefiller", colour=INK, align="right")
    canvas.text(100, top + 94, "the decoder", colour=INK, align="right")
    for entry, (source, target, fate) in enumerate(zip(theirs, ours, fates, strict=True)):
        x, last = 110 + 150 * entry, min(4 * entry + 3, 13)
        canvas.text(x + 70, top - 12, f"tokens {4 * entry} to {last}", align="center")
        above = node(canvas, Box(x, top, 140, 28), f"page {source}", style=solid(1))
        style = solid(0) if fate == "sent" else EMPTY if target is None else CACHED
        title = "no page yet" if target is None else f"page {target}"
        below = node(canvas, Box(x, top + 80, 140, 28), title, style=style)
        canvas.text(x + 70, top + 122, fate, align="center")
        if fate == "sent":
            link(canvas, above, below, f"({source}, {target})")
    return canvas.picture(
        "The decoder has the first page in its prefix cache. The prefiller's pages 25, 21, 28 and "
        "22 hold the prompt, and only 21 and 28 are sent, into pages 3 and 4. The last is not full."
    )
