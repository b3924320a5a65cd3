"""Make text safe to draw, short enough to fit, and pleasant to read."""

import math
from collections.abc import Iterable

from .render import glyphs, text_width


def printable(text: object) -> str:
    """Spell control characters, and those that the font lacks, as Python would."""
    return "".join(
        c if c.isprintable() and ord(c) in glyphs() else c.encode("unicode_escape").decode()
        for c in str(text)
    )


def shorten(text: object, room: float, size: float, bold: bool = False) -> str:
    kept = printable(text)[:300]
    if text_width(kept, size, bold) <= room:
        return kept
    while kept and text_width(kept + "…", size, bold) > room:
        kept = kept[: -1 - len(kept) // 20]
    return kept + "…"


def token_label(token: str, room: float) -> str:
    """A token's spaces are part of it, so they are shown."""
    return shorten(str(token).replace(" ", "␣"), room, 10)


def wrap(text: str, room: float, size: float, bold: bool) -> list[str]:
    lines: list[str] = []
    for word in printable(text).split(" "):
        if lines and text_width(f"{lines[-1]} {word}", size, bold) <= room:
            lines[-1] += f" {word}"
        else:
            lines.append(shorten(word, room, size, bold))
    return lines


def count(amount: int, noun: str, plural: str = "") -> str:
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"


def listing(items: Iterable[object], separator: str = ", ", most: int = 12) -> str:
    words = [str(item) for item in items]
    if len(words) > most:
        words[most:] = [f"and {len(words) - most:,} more"]
    return separator.join(words) or "none"


def ordinal(place: int) -> str:
    endings = {} if place % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}
    return f"{place}{endings.get(place % 10, 'th')}"


def number(value: float, digits: int = 3) -> str:
    if math.isnan(value):
        return "NaN"
    text = f"{value:d}" if isinstance(value, int) else f"{value:.{digits}g}"
    return text.replace("inf", "∞").replace("e+0", "e").replace("e-0", "e-").replace("-", "−")


def byte_size(nbytes: int) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if nbytes >= size:
            return f"{nbytes / size:.4g} {unit}"
    return count(nbytes, "byte")
