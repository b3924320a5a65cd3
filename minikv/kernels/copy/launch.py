"""The all-layer copy: a table of many tensors, and one call that moves rows in all of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ...parts import DEFAULT_PARTS, KernelParts
from ..batch import Integers
from ..runtime import INTERPRETED, BackendError, choose_backend
from ..tuning import Settings, copy_settings
from ..validate import check_device, index_tensor, require_tensor
from ..views import Buffers, buffers, ceil_div
from .kernel import stage_rows_kernel
from .reference import copy_rows_twin

MAX_GRID = 65_535  # CUDA's limit on a grid's second and third axes


MAX_SCRATCH = 2**28  # bytes; when a long list needs more, the buffers take turns


@dataclass(frozen=True, eq=False)
class RowTable:
    """Tensors whose rows move together. Build one with `make_row_table`."""

    tensors: tuple[Tensor, ...]  # holding them keeps their addresses valid
    buffers: Buffers  # the addresses and row sizes, on the tensors' device
    widest: int  # the longest row, in bytes


def make_row_table(tensors: Iterable[Tensor]) -> RowTable:
    """List the addresses of contiguous [rows, ...] tensors, once, for `copy_rows`.

    They share a device and a number of rows. Their dtypes and row sizes may differ.
    """
    tensors = tuple(tensors)
    if not tensors:
        raise ValueError("A row table needs at least one tensor.")
    first = tensors[0]
    for index, tensor in enumerate(tensors):
        name = f"Tensor {index}"
        require_tensor(name, tensor)
        check_device(name, tensor, "tensor 0", first)
        if not tensor.dim() or not tensor.numel():
            raise ValueError(f"{name} must be [rows, ...] and not empty, not {list(tensor.shape)}.")
        if len(tensor) != len(first):
            raise ValueError(f"{name} has {len(tensor)} rows, but tensor 0 has {len(first)}.")
        if not tensor.is_contiguous():
            raise ValueError(f"{name} must be contiguous.")
    by_address = sorted(tensors, key=Tensor.data_ptr)
    if any(a.data_ptr() + a.nbytes > b.data_ptr() for a, b in pairwise(by_address)):
        raise ValueError("Two of the tensors share memory, so their rows would move twice.")

    addresses = [tensor.data_ptr() for tensor in tensors]
    sizes = [tensor.nbytes // len(first) for tensor in tensors]
    pointers = torch.tensor(addresses, dtype=torch.uint64, device=first.device)
    pointers.pointees = tensors  # type: ignore[attr-defined]  # for tools that check accesses
    row_bytes = torch.tensor(sizes, device=first.device)
    return RowTable(tensors, buffers(pointers, row_bytes, len(first)), max(sizes))


def copy_rows(
    table: RowTable,
    targets: Integers,
    sources: Integers,
    *,
    parts: KernelParts = DEFAULT_PARTS,
    backend: str | None = None,
) -> None:
    """In every tensor, give row targets[i] what row sources[i] held before the call.

    Sources may repeat and may be targets too. Targets must be distinct.
    To check indices on a GPU the host would have to wait for it, so only lists and CPU tensors
    are checked. On a GPU, a pair with a row out of range is skipped.
    """
    if not isinstance(table, RowTable):
        raise TypeError(f"table must come from make_row_table, but is a {type(table).__name__}.")
    device = table.tensors[0].device
    targets, sources = checked_pairs(targets, sources, table.buffers.num_rows, device)
    on_triton = choose_backend(device, backend) == "triton"
    if not len(targets):
        return
    if on_triton:
        launch_copy(table.buffers, table.widest, targets, sources, parts.copy_rows_kernel)
    else:
        copy_rows_twin(table.tensors, targets, sources)


def checked_pairs(
    targets: Integers, sources: Integers, num_rows: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Check what the host can see of both lists, and return them on `device`, as int64."""
    targets = index_tensor("targets", targets, device)
    sources = index_tensor("sources", sources, device)
    if len(targets) != len(sources):
        raise ValueError(f"There are {len(targets)} targets, but {len(sources)} sources.")
    for name, rows in {"targets": targets, "sources": sources}.items():
        if rows.is_cpu and len(outside := rows[(rows < 0) | (rows >= num_rows)]):
            raise ValueError(f"{name} names row {int(outside[0])}, which the tensors do not have.")
    if targets.is_cpu and len(targets.unique()) < len(targets):
        raise ValueError(f"targets names row {int(targets.mode().values)} more than once.")
    return targets.to(device).long().contiguous(), sources.to(device).long().contiguous()


def launch_copy(
    buffers: Buffers, widest: int, targets: Tensor, sources: Tensor, copy_rows_kernel: Any
) -> None:
    """`widest` is the longest row, in bytes. The lists are int64, contiguous and not empty."""
    if INTERPRETED and not targets.is_cpu:
        raise BackendError(
            "Triton's interpreter cannot follow addresses on a GPU; unset TRITON_INTERPRET."
        )
    count = len(targets)
    settings = copy_settings(count, widest, buffers.align.value)
    tiles = ceil_div(widest, settings.tile)
    with torch.cuda.device_of(targets):
        if count > settings.rows or tiles > MAX_GRID:
            _launch_staged(buffers, targets, sources, tiles, settings)
        else:
            copy_rows_kernel[len(buffers.pointers), tiles](
                buffers,
                targets,
                sources,
                count,
                settings.rows,
                settings.tile,
                num_warps=settings.warps,
            )


def _launch_staged(
    buffers: Buffers, targets: Tensor, sources: Tensor, tiles: int, settings: Settings
) -> None:
    """Programs cannot wait for each other, so one launch reads every row and the next writes."""
    count, total = len(targets), len(buffers.pointers)
    buffer_bytes = count * tiles * settings.tile
    at_once = min(max(MAX_SCRATCH // buffer_bytes, 1), total, MAX_GRID)
    scratch = targets.new_empty(at_once * buffer_bytes, dtype=torch.uint8)
    for first in range(0, total, at_once):
        grid = tiles, ceil_div(count, settings.rows), min(at_once, total - first)
        for save in (True, False):
            stage_rows_kernel[grid](
                buffers,
                targets,
                sources,
                count,
                scratch,
                first,
                ROWS=settings.rows,
                TILE=settings.tile,
                SAVE=save,
                num_warps=settings.warps,
            )
