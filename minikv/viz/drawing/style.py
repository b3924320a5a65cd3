"""The visual language: one palette, and what each kind of cell looks like."""

from typing import NamedTuple

INK, MUTED, RULE, WHITE = "#1a1a1a", "#5f6368", "#c4c7cc", "#ffffff"

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
SKY, ORANGE, GREEN, PURPLE = "#56b4e9", "#e69f00", "#009e73", "#cc79a7"
YELLOW, BLUE, VERMILION = "#f0e442", "#0072b2", "#d55e00"
PALETTE = (SKY, ORANGE, GREEN, PURPLE, YELLOW, BLUE, VERMILION)


class Style(NamedTuple):
    fill: str
    edge: str = WHITE
    ink: str = INK
    hatched: bool = False


def tint(colour: str, strength: float) -> str:
    """Mix with white: strength 1 is the colour itself, and 0 is white."""
    channels = bytes.fromhex(colour[1:])
    return "#" + bytes(round(255 - (255 - c) * strength) for c in channels).hex()


EMPTY = Style(WHITE, RULE, MUTED)
PLAIN = Style("#eceef0")
GREY = Style("#d5d8dc")
UNUSED = Style("#f6f7f8", RULE, MUTED, hatched=True)
SHARED = Style("#4a4d52", ink=WHITE)
CACHED = Style("#b8bdc4")
WRONG = Style(tint(VERMILION, 0.35))


def solid(owner: int) -> Style:
    """The look of a request, program or split. After seven, the colours return paler."""
    lap, index = divmod(owner, len(PALETTE))
    colour = PALETTE[index]
    if lap % 2:
        return Style(tint(colour, 0.35))
    return Style(colour, ink=WHITE) if colour == BLUE else Style(tint(colour, 0.8))


def pale(owner: int) -> Style:
    """The look of something that belongs to its owner, but matters less than what is solid."""
    colour = PALETTE[owner % len(PALETTE)]
    return Style(tint(colour, 0.2), tint(colour, 0.55))


def reserved(owner: int) -> Style:
    """The look of a slot that its owner holds but has not filled."""
    return Style(WHITE, tint(PALETTE[owner % len(PALETTE)], 0.55), MUTED, hatched=True)
