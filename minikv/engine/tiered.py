"""The engine with a second tier: prefixes that the device evicts are kept on the host."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from ..cache import HostPool, TieredTable
from ..cache.host import LAYOUTS, check_layout, check_size
from ..kernels import Batch
from ..models.llama import Attend, Llama
from ..offload import HostTier
from ..streams import Streams, streams_for
from .engine import PAGE_SIZE, Engine


@dataclass(frozen=True, kw_only=True)
class HostCache:
    """The host pool's size, as a `ratio` to the device's (by default 4) or in `gigabytes`.

    `io` is "kernel" or "direct"; by default, the first of those that the `layout` allows.
    """

    ratio: float | None = None
    gigabytes: float | None = None
    layout: str = "layer_first"
    io: str | None = None

    def __post_init__(self) -> None:
        check_size(**self.size)
        check_layout(self.layout, *([] if self.io is None else [self.io]))

    @property
    def size(self) -> dict[str, Any]:
        unsized = self.ratio is None and self.gigabytes is None
        return {"ratio": 4 if unsized else self.ratio, "gigabytes": self.gigabytes}


class TieredEngine(Engine):
    """A `Server` on it restores a prefix from the host instead of computing it again.

    The other options are those of `Engine`.
    """

    table: TieredTable

    def __init__(
        self,
        model: Llama,
        num_pages: int,
        page_size: int = PAGE_SIZE,
        host_cache: HostCache | None = None,
        *,
        streams: Streams | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, num_pages, page_size, **options)
        settings, parts = host_cache or HostCache(), self.parts
        self.streams = streams_for(model.device, streams)
        self.host = HostPool(self.pool, **settings.size, layout=settings.layout, parts=parts)
        self.table = TieredTable(num_pages, page_size, self.host.allocator, **self._table_parts())
        io = settings.io or LAYOUTS[settings.layout][0]
        self.tier = HostTier(
            self.table, self.pool, self.host, self.streams, io, parts, self.backend
        )

    def grow(self, counts: Mapping[int, int]) -> None:
        copies = self.table.extend(counts)
        self.tier.move()
        if copies:  # they touch every layer at once
            self.tier.wait()
            self.streams.main.touch("copy on write", writes=list(self.pool.buffers.values()))
        self._copy_pages(copies)

    def _can_replay(self, counts: Mapping[int, int]) -> bool:
        """A graph cannot wait layer by layer, so a step that restores pages is launched eagerly."""
        self.tier.move()
        if self.tier.loading or not super()._can_replay(counts):
            return False
        self.streams.main.touch("replay a step", writes=list(self.pool.buffers.values()))
        return True

    def attend_with(self, attention: Callable[..., Any], batch: Batch, prefix: str = "") -> Attend:
        self.tier.move()
        attend = super().attend_with(attention, batch, prefix)
        nbytes = len(batch) * batch.max_seq_len * self.bytes_per_token // self.pool.layers

        def when_loaded(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return self.tier.run(layer, partial(attend, layer, q, k, v), nbytes)

        return when_loaded
