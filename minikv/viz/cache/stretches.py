"""Which bytes of a page belong to which view and token, worked out from addresses and strides."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..drawing.inputs import require

MOST_BYTES, MOST_STRETCHES = 2**20, 4096
NOBODY = -1


class Stretch(NamedTuple):
    start: int
    stop: int
    view: int  # NOBODY for bytes that are in no view, and then the token is too
    token: int


def stretches(page: Tensor, views: Sequence[tuple[str, Tensor]]) -> list[Stretch]:
    """Cut the whole page into runs of bytes that have one owner. No byte is read."""
    require(
        isinstance(page, Tensor) and page.dtype == torch.uint8, "page must be a tensor of uint8."
    )
    require(page.is_contiguous(), "page must be contiguous.")
    require(not page.is_meta, "page is on the meta device, where bytes have no addresses.")
    require(
        0 < page.numel() <= MOST_BYTES,
        f"page must have 1 to {MOST_BYTES:,} bytes to be drawn, not {page.numel():,}.",
    )
    owners = np.full((2, page.numel()), NOBODY)
    for index, (name, view) in enumerate(views):
        offsets = _offsets(page, name, view)
        require(
            len(view) == len(views[0][1]),
            f"The first axis is the token, but it is {len(view)} long in view {name!r} "
            f"and {len(views[0][1])} in view {views[0][0]!r}.",
        )
        require(np.bincount(offsets.ravel()).max() == 1, f"View {name!r} overlaps itself.")
        if (clashes := offsets[owners[0, offsets] != NOBODY]).size:
            other = views[owners[0, clashes[0]]][0]
            raise ValueError(f"Views {other!r} and {name!r} overlap at byte {clashes[0]:,}.")
        owners[0, offsets], owners[1, offsets] = index, np.arange(len(view))[:, None]
    cuts = [0, *(np.flatnonzero(np.diff(owners).any(0)) + 1).tolist(), page.numel()]
    require(
        len(cuts) - 1 <= MOST_STRETCHES,
        f"The views make {len(cuts) - 1:,} stretches, but only {MOST_STRETCHES:,} can be drawn.",
    )
    return [Stretch(start, stop, *owners[:, start].tolist()) for start, stop in pairwise(cuts)]


def sections(runs: Sequence[Stretch]) -> list[Sequence[Stretch]]:
    """Cut the page wherever a view begins and all the views before it have ended."""
    last = {run.view: index for index, run in enumerate(runs)}
    cuts, reach = [0], None
    for index, run in enumerate(runs):
        if run.view != NOBODY:
            if reach is not None and index > reach:
                cuts.append(index)
            reach = max(reach or 0, last[run.view])
    return [runs[start:stop] for start, stop in pairwise([*cuts, len(runs)])]


def _offsets(page: Tensor, name: str, view: Tensor) -> np.ndarray:
    """Where in the page each byte of a view lies, as [tokens, bytes of a token]."""
    require(
        isinstance(view, Tensor) and view.dim() and view.numel(),
        f"View {name!r} must be a tensor that is not empty, with the token as its first axis.",
    )
    require(
        view.device == page.device
        and view.untyped_storage().data_ptr() == page.untyped_storage().data_ptr(),
        f"View {name!r} does not share the page's memory: it is a copy, or of another tensor.",
    )
    first, item = view.data_ptr() - page.data_ptr(), view.element_size()
    axes = [(n, stride * item) for n, stride in zip(view.shape, view.stride(), strict=True)]
    last = first + sum((length - 1) * step for length, step in axes) + item - 1
    require(
        first >= 0 and last < page.numel(),
        f"View {name!r} reaches outside the page: it spans bytes {first:,} to {last:,}, "
        f"and the page 0 to {page.numel() - 1:,}.",
    )
    require(view.numel() * item <= page.numel(), f"View {name!r} overlaps itself.")
    offsets = np.array(first)
    for length, step in [*axes, (item, 1)]:
        offsets = offsets[..., None] + np.arange(length) * step
    return offsets.reshape(len(view), -1)
