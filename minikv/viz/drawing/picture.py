"""A finished figure, and how it shows itself."""

import base64
import struct
from dataclasses import dataclass
from html import escape
from pathlib import Path

from .render import SCALE


@dataclass(frozen=True, repr=False)
class Picture:
    """A PNG, and a description of it for a reader who cannot see it."""

    png: bytes
    alt: str

    @property
    def width(self) -> int:
        """In CSS pixels, read from the PNG's header."""
        return struct.unpack_from(">I", self.png, 16)[0] // SCALE

    def save(self, path: str | Path) -> None:
        Path(path).write_bytes(self.png)

    def img(self, attributes: str = "", style: str = "") -> str:
        source = base64.b64encode(self.png).decode()
        return (
            f'<img alt="{escape(self.alt)}" width="{self.width}" {attributes} '
            f'style="max-width:100%;height:auto;{style}" src="data:image/png;base64,{source}">'
        )

    def _repr_html_(self) -> str:
        return self.img()

    def __repr__(self) -> str:
        return f"<Picture: {self.alt}>"
