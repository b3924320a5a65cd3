"""The pool: the memory that pages are cut from. It does not know who owns which page."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..kernels import RowTable, copy_rows, make_row_table
from ..kernels.batch import check_positive


class Buffer(NamedTuple):
    """What each token keeps in one of a pool's buffers, in each of `layers` layers."""

    layers: int
    shape: tuple[int, ...]  # (kv_heads, width) for keys or values
    dtype: torch.dtype


class Pool:
    """Named buffers, each [layers, num_pages, page_size, *shape], that start as zeros.

    A page number means the same place in every layer of every buffer, so one table serves all.
    A `pinned` pool is host memory that stays in place, so that a GPU can copy it unattended.
    """

    def __init__(
        self,
        num_pages: int,
        page_size: int,
        buffers: Mapping[str, Buffer],
        device: torch.device | str = "cpu",
        *,
        pinned: bool = False,
    ) -> None:
        check_positive(num_pages=num_pages, page_size=page_size)
        if pinned and torch.device(device).type != "cpu":
            raise ValueError(f"Only host memory can be pinned, not that of {device}.")
        if not buffers:
            raise ValueError("A pool needs at least one buffer.")
        shapes = {name: (b.layers, num_pages, page_size, *b.shape) for name, b in buffers.items()}
        for name, shape in shapes.items():
            if min(shape) < 1:
                raise ValueError(f"Buffer {name!r} would have the empty shape {list(shape)}.")
        self._row_tables: dict[tuple[str, ...], RowTable] = {}
        self.num_pages = num_pages
        self.page_size = page_size
        self.nbytes = sum(math.prod(shapes[name]) * b.dtype.itemsize for name, b in buffers.items())
        try:
            self.buffers = {
                name: torch.zeros(
                    shapes[name], dtype=buffer.dtype, device=device, pin_memory=pinned
                )
                for name, buffer in buffers.items()
            }
        except RuntimeError as error:
            if pinned:
                cause = str(error).strip().partition("\n")[0].partition(". ")[0]
                raise MemoryError(
                    f"A host pool of {self.nbytes / 2**30:,.2f} GiB could not be pinned ({cause})."
                ) from None
            if "memory" not in str(error):
                raise
            raise MemoryError(
                f"A pool of {self.nbytes / 2**30:,.1f} GiB does not fit on {device}."
            ) from None

    def copy(
        self,
        targets: Tensor | Sequence[int],
        sources: Tensor | Sequence[int],
        names: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        """Copy slots in every layer of the named buffers, or of all, as if from a snapshot."""
        names = tuple(names or self.buffers)
        if len(targets) or len(sources):
            if names not in self._row_tables:
                layers = [layer.flatten(0, 1) for name in names for layer in self[name]]
                self._row_tables[names] = make_row_table(layers)
            copy_rows(self._row_tables[names], targets, sources, **options)

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.buffers:
            raise KeyError(f"The pool has no buffer {name!r}, only {', '.join(self.buffers)}.")
        return self.buffers[name]

    def __repr__(self) -> str:
        names = ", ".join(self.buffers)
        return f"<Pool: {self.num_pages} pages of {self.page_size} tokens; {names}>"


def kv_bytes_per_token(layers: int, kv_heads: int, width: int, dtype: torch.dtype) -> int:
    """Return the bytes that one token's keys and values take, over all layers.

    2 layers, 1 KV head, width 8, torch.float16 -> 64.
    """
    return 2 * layers * kv_heads * width * dtype.itemsize
