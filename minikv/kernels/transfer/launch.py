"""The grid of the transfer kernel."""

from typing import Any

import torch
from torch import Tensor

from ..runtime import INTERPRETED, BackendError
from ..tuning import transfer_settings
from ..views import constant
from .kernel import Strided, transfer_shell


def launch_transfer(
    target: Tensor, source: Tensor, target_pages: Tensor, source_pages: Tensor, transfer_kernel: Any
) -> None:
    """The lists are int64, on the device, and not empty. The host's end must be pinned."""
    if INTERPRETED and not target_pages.is_cpu:
        raise BackendError("Triton's interpreter cannot reach a GPU; unset TRITON_INTERPRET.")
    layers, _, page_size, row_bytes = target.shape
    if target.stride(2) == source.stride(2) == row_bytes:  # one long row is moved in wider loads
        page_size, row_bytes = 1, page_size * row_bytes
    settings = transfer_settings(len(target_pages) * layers, page_size * row_bytes)
    with torch.cuda.device_of(target_pages):
        transfer_shell[(settings.splits,)](
            strided(target, page_size),
            strided(source, page_size),
            target_pages,
            source_pages,
            len(target_pages),
            layers,
            page_size,
            row_bytes,
            settings.tile,
            transfer_kernel,
            num_warps=settings.warps,
        )


def strided(memory: Tensor, page_size: int) -> Strided:
    layer_stride, page_stride, row_stride, _ = memory.stride()
    strides = layer_stride, page_stride, row_stride if page_size > 1 else 0
    return Strided(memory, *map(constant, strides))
