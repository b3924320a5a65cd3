"""The all-layer copy: a table of many tensors, and one call that moves rows in all of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from .batch import Integers
from .copy import launch_copy
from .parts import DEFAULT_PARTS, KernelParts
from .runtime import choose_backend
from .twins import copy_rows_twin
from .validate import check_device, index_tensor, require_tensor
from .views import Buffers, buffers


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
