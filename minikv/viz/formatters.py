"""Let page tables, prefix trees, pools and timelines draw themselves in a notebook."""

import sys

from ..cache import CachingTable, PageTable, Pool
from ..streams import Timeline
from .cache.pool import draw_pool
from .cache.table import draw_table
from .cache.tree import draw_tree
from .drawing.picture import Picture
from .serving.timeline import draw_timeline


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
