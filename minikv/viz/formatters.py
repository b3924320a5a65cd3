"""Let page tables, prefix trees, pools and timelines draw themselves in a notebook."""

import sys

from ..cache import CachingTable, PageTable, Pool
from ..streams import Timeline
from .picture import Picture
from .pool import draw_pool
from .table import draw_table
from .timeline import draw_timeline
from .tree import draw_tree


def _draw_caching(table: CachingTable) -> Picture:
    return draw_tree(table) if table.tree.root.children else draw_table(table)


def register() -> None:
    # If IPython has not been imported, we are not running inside it.
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    if shell is not None:
        html = shell.display_formatter.formatters["text/html"]
        html.for_type(PageTable, lambda table: draw_table(table).img())
        html.for_type(CachingTable, lambda table: _draw_caching(table).img())
        html.for_type(Pool, lambda pool: draw_pool(pool).img())
        html.for_type(Timeline, lambda timeline: draw_timeline(timeline).img())
