"""Read the code cells of a learner's notebook."""

import json
from pathlib import Path


class NotebookError(ValueError):
    """A notebook, or an answer in it, cannot be read."""


def read_cells(path: Path) -> list[str]:
    """Return the source of each code cell, in order.

    Nothing else is looked at, so lost ids, lost metadata and odd outputs do no harm.
    """
    try:
        notebook = json.loads(path.read_bytes())
    except OSError as error:
        raise NotebookError(f"{path.name} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise NotebookError(f"{path.name} is not UTF-8 text; save it again as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise NotebookError(
            f"{path.name} is not a notebook: its JSON is broken ({error})."
        ) from None
    try:
        cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
        sources = ["".join(cell["source"]) for cell in cells]
    except (KeyError, TypeError):
        raise NotebookError(f"{path.name} is not a notebook in Jupyter's format 4.") from None
    return [source.replace("\r\n", "\n").replace("\r", "\n") for source in sources]
