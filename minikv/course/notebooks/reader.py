"""Read a learner's notebook: its code, and its answer in words."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

MAX_CODE = 2**20  # characters, in all the code cells
MAX_WRITTEN = 20_000
PLACEHOLDER = "*Double-click here and write your answer.*"


class NotebookError(ValueError):
    """A notebook, or an answer in it, cannot be read."""


class Notebook(NamedTuple):
    name: str
    cells: list[str]  # the source of each code cell, in order
    written: str


def read_cells(path: Path) -> list[str]:
    try:
        return parse_notebook(path.name, path.read_bytes()).cells
    except OSError as error:
        raise NotebookError(f"{path.name} cannot be read: {error.strerror}.") from None


def parse_notebook(name: str, contents: bytes) -> Notebook:
    """Only the cells' text is needed, so lost ids, lost metadata and odd outputs do no harm."""
    try:
        notebook = json.loads(contents)
    except UnicodeDecodeError:
        raise NotebookError(f"{name} is not UTF-8 text; save it again as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise NotebookError(f"{name} is not a notebook: its JSON is broken ({error}).") from None
    try:
        cells = [_text(cell) for cell in notebook["cells"] if cell["cell_type"] == "code"]
        written = _written(notebook["cells"])
    except (KeyError, TypeError):
        raise NotebookError(f"{name} is not a notebook in Jupyter's format 4.") from None
    if sum(map(len, cells)) > MAX_CODE:
        raise NotebookError(f"{name} has over {MAX_CODE:,} characters of code.")
    return Notebook(name, cells, written)


def _text(cell: dict[str, Any]) -> str:
    return "".join(cell.get("source", "")).replace("\r\n", "\n").replace("\r", "\n")


def _written(cells: list[dict[str, Any]]) -> str:
    """Take all between the question and the lesson's last section, or else the marked cell."""
    texts = [_text(cell).strip() for cell in cells]
    headings = [re.match(r"## (Explain|In production)\b", text) for text in texts]
    places = {heading[1]: index for index, heading in enumerate(headings) if heading}
    found = texts[places.get("Explain", len(texts)) + 1 : places.get("In production")]
    found += [text for cell, text in zip(cells, texts, strict=True) if cell.get("id") == "written"]
    words = "\n\n".join(dict.fromkeys(found)).replace(PLACEHOLDER, "").strip()
    return words[:MAX_WRITTEN] + "…" * (len(words) > MAX_WRITTEN)
