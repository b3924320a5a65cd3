"""The recorded GPU times that lessons 04 to 07 bring down, one idea at a time."""

from ...bench.report import recorded_results
from ...bench.roofline import Limits
from ...viz.drawing.canvas import Box, Canvas
from ...viz.drawing.picture import Picture
from ...viz.drawing.style import GREY, INK, MUTED, pale, solid

RUNGS = {
    "gather": "gather: copy, then attend",
    "plain": "plain: read through the table",
    "grouped": "grouped: read once a group",
    "split": "split: fill the GPU",
}
LEFT, SPAN, PITCH = 185, 330, 22


def draw_ladder(rung: str = "split") -> Picture:
    """Draw the recorded time of one decode step's attention, for each rung up to `rung`."""
    if rung not in RUNGS:
        raise ValueError(f"There is no rung {rung!r}; choose from {', '.join(RUNGS)}.")
    shown = list(RUNGS)[: list(RUNGS).index(rung) + 1]
    record = recorded_results()
    rows = [row for row in record["rows"] if row["suite"] == "ladder"]
    gpu = rows[0]["machine"]["device"]
    title = f"One layer's decode attention, measured on an {gpu}"
    canvas, facts = Canvas(title), []
    for case, row in {row["case"]: row for row in rows}.items():
        times = {other["peer"]: other["peer_us"] for other in rows if other["case"] == case}
        times["split"] = row["ours_us"]
        least = Limits(**record["limits"]).fastest_us(row["bytes"], 0)
        bars = [
            (RUNGS[name], times[name], solid(0) if name == rung else pale(0)) for name in shown
        ] + [("the bytes alone", least, GREY)]
        heading = f"{_in_words(case)}: {row['bytes'] / 1e6:,.0f} MB to read"
        top = canvas.heading(heading)
        for index, (name, us, style) in enumerate(bars):
            y, width = top + (index + 0.5) * PITCH, SPAN * us / max(times.values())
            canvas.text(LEFT - 8, y, name, colour=INK, align="right")
            canvas.fill(Box(LEFT, y - 8, width, 16), style)
            end = canvas.text(LEFT + width + 6, y, f"{us:,.0f} µs", colour=INK)
            if style != GREY:
                canvas.text(end + 8, y, f"{us / least:.1f}× the bytes' time")
        canvas.line([(LEFT, top), (LEFT, top + len(bars) * PITCH)], MUTED)
        said = ", ".join(f"{name.split(':')[0]} {us:,.0f} µs" for name, us, _ in bars)
        facts.append(f"{heading}; {said}.")
    canvas.note(
        f"In {rows[0]['dtype']}. The bytes alone: reading them once at the GPU's measured "
        "bandwidth. Each part has its own scale."
    )
    return canvas.picture(" ".join([f"{title}.", *facts]))


def _in_words(case: str) -> str:
    """Spell out a case such as "64 x 4096, heads 32/8"."""
    sizes, heads = case.split(", heads ")
    requests, tokens = map(int, sizes.split(" x "))
    query_heads, kv_heads = heads.split("/")
    return (
        f"{requests} request{'s' * (requests > 1)} of {tokens:,} tokens, "
        f"{query_heads} query heads, {kv_heads} KV heads"
    )
