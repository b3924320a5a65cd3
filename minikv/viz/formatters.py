"""Let page tables, pools and timelines draw themselves in a notebook."""

import sys

from ..cache import PageTable, Pool
from ..streams import Timeline
from .pool import draw_pool
from .table import draw_table
from .timeline import draw_timeline


def register() -> None:
    # If IPython has not been imported, we are not running inside it.
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    if shell is not None:
        html = shell.display_formatter.formatters["text/html"]
        html.for_type(PageTable, lambda table: draw_table(table).img())
        html.for_type(Pool, lambda pool: draw_pool(pool).img())
        html.for_type(Timeline, lambda timeline: draw_timeline(timeline).img())
