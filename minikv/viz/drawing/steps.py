"""Frames behind a slider that needs no kernel, no script tag and no network."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from .inputs import require
from .picture import Picture

# Only a trusted page runs this. Any other keeps the first frame as a plain image.
UNFOLD = "this.parentNode.innerHTML = this.dataset.player"
SHOW = """
const frames = this.closest('.minikv-steps').querySelectorAll('.minikv-frame');
frames.forEach((frame, i) => frame.style.visibility = i == this.value ? 'visible' : 'hidden');
this.nextSibling.textContent = `${+this.value + 1} / ${frames.length}`;
this.setAttribute('aria-valuetext', frames[this.value].textContent);
"""


@dataclass(frozen=True, repr=False)
class Steps:
    frames: tuple[tuple[str, Picture], ...]

    def _repr_html_(self) -> str:
        caption, first = self.frames[0]
        width = max(320, *(picture.width for _, picture in self.frames))
        hook = f'data-player="{escape(self._player(width))}" onload="{UNFOLD}"'
        # The other two classes keep MathJax from reading a caption's dollar signs.
        return (
            '<div class="minikv-steps mathjax_ignore tex2jax_ignore" '
            f'style="width:{width}px;max-width:100%;background:#fff;color:#1a1a1a">'
            f"{_caption(caption)}{first.img(hook)}</div>"
        )

    def _player(self, width: int) -> str:
        # Every frame lies in the same grid cell, so the largest sets the size once and for all.
        # Captions and images are stacked apart, so a long caption does not move its image.
        frames = "".join(
            '<div class="minikv-frame" style="display:contents;'
            f'visibility:{"hidden" if i else "visible"}">{_caption(caption)}'
            f"{picture.img(style=f'grid-area:2/1;width:{picture.width / width:.3%}')}</div>"
            for i, (caption, picture) in enumerate(self.frames)
        )
        total = len(self.frames)
        return (
            '<div style="display:flex;gap:12px;align-items:center;padding:10px 14px 0">'
            f'<input type="range" min="0" max="{total - 1}" value="0" aria-label="Step" '
            f'aria-valuetext="{escape(self.frames[0][0])}" data-lm-suppress-shortcuts="true" '
            f'style="flex:1;min-width:0;accent-color:#0072b2" oninput="{escape(SHOW)}">'
            f'<span style="width:5em;text-align:right">1 / {total}</span></div>'
            f'<div style="display:grid;grid-template-columns:minmax(0,1fr)">{frames}</div>'
        )

    def __repr__(self) -> str:
        return f"<Steps: {' | '.join(caption for caption, _ in self.frames)}>"


def _caption(text: str) -> str:
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    style = "grid-area:1/1;padding:8px 14px 0;overflow-wrap:anywhere"
    return f'<div style="{style}">{escape(shown)}</div>'


def step_through(frames: Sequence[tuple[str, Picture]]) -> Steps:
    """Put (caption, picture) pairs behind a slider, in a notebook or in the static book."""
    frames = list(frames)
    require(frames, "step_through needs at least one frame.")
    require(
        all(isinstance(f, tuple | list) and len(f) == 2 for f in frames)
        and all(isinstance(picture, Picture) for _, picture in frames),
        "Each frame must be a (caption, Picture) pair.",
    )
    return Steps(tuple((str(caption), picture) for caption, picture in frames))
