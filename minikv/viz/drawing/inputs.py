"""Turn arguments into plain values, and refuse bad ones in one sentence."""

import math
import operator
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch

Array = Sequence[Any] | np.ndarray | torch.Tensor


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def whole(name: str, value: Any, least: int = 0) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be a whole number, not {value!r}.") from None
    require(number >= least, f"{name} must be at least {least}, not {number}.")
    return number


def entries(name: str, values: Any, holds: str, most: int, least: int = 1) -> list[tuple[str, Any]]:
    require(isinstance(values, Mapping), f"{name} must be a dict from names to {holds}.")
    require(
        least <= len(values) <= most,
        f"{name} must have {least} to {most} entries to be drawn, not {len(values):,}.",
    )
    return [(str(key), value) for key, value in values.items()]


def _without_tensors(values: Any) -> Any:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        # NumPy has no bfloat16 or float8.
        return (values.double() if values.is_floating_point() else values).numpy()
    if isinstance(values, list | tuple):
        return [_without_tensors(value) for value in values]
    return values


def numbers(name: str, values: Array, dims: int = 1) -> np.ndarray:
    message = f"{name} must be a {dims}-D array of numbers."
    try:
        array = np.asarray(_without_tensors(values))
    except ValueError:
        raise ValueError(message) from None
    require(array.ndim == dims and array.dtype.kind in "biuf", message)
    return array


def finite(name: str, value: Any) -> float:
    plain = _without_tensors(value)
    single = isinstance(plain, Real) or (isinstance(plain, np.ndarray) and plain.ndim == 0)
    require(single and math.isfinite(plain), f"{name} must be a finite number, not {value!r}.")
    return float(plain)


def integers(name: str, values: Array) -> list[int]:
    array = numbers(name, values)
    require(array.size == 0 or array.dtype.kind in "iu", f"{name} must hold whole numbers.")
    return array.tolist()


def pairs(name: str, values: Array) -> list[tuple[int, int]]:
    rows = [integers(f"Each entry of {name}", row) for row in values]
    require(all(len(row) == 2 for row in rows), f"Each entry of {name} must be a pair.")
    return [(first, second) for first, second in rows]


def slots_in(name: str, values: Array | None, pages: list[int], page_size: int) -> list[int]:
    slots = [] if values is None else integers(name, values)
    for slot in slots:
        require(slot // page_size in pages, f"Slot {slot} of {name} is in none of the pages.")
    return slots


def moves(
    sources: Array | None, targets: Array | None, pages: list[int], page_size: int
) -> dict[int, int]:
    """Check a copy between slots of these pages, and return the source of each target."""
    starts = slots_in("sources", sources, pages, page_size)
    ends = slots_in("targets", targets, pages, page_size)
    require(len(starts) == len(ends), "sources and targets must be equally long.")
    require(len(set(ends)) == len(ends), "targets must not list a slot twice.")
    return dict(zip(ends, starts, strict=True))


def paged_request(page_table: Array, seq_len: int, page_size: int) -> tuple[list[int], int, int]:
    """Check that a page table can hold its request. Padding of -1 at its end is dropped."""
    pages = integers("page_table", page_table)
    seq_len, page_size = whole("seq_len", seq_len), whole("page_size", page_size, 1)
    while pages and pages[-1] == -1:
        pages.pop()
    require(all(page >= 0 for page in pages), "page_table must not hold a negative page.")
    needed = -(-seq_len // page_size)
    require(
        needed <= len(pages),
        f"seq_len {seq_len} needs {needed} pages of {page_size}, but page_table has {len(pages)}.",
    )
    require(len(set(pages)) == len(pages), "page_table must not list a page twice.")
    return pages, seq_len, page_size
