"""Moving rows within many tensors, in plain torch."""

from collections.abc import Sequence

import torch
from torch import Tensor

# By size in bytes. torch cannot index every dtype, but it can index these.
INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def copy_rows_twin(tensors: Sequence[Tensor], targets: Tensor, sources: Tensor) -> None:
    """Give row targets[i] of each tensor what row sources[i] held, if both are in range."""
    targets, sources = live_pairs(targets, sources, len(tensors[0]))
    for tensor in tensors:
        rows = tensor.view(INTEGERS.get(tensor.itemsize, tensor.dtype))
        rows[targets] = rows[sources]  # the right side is a copy, so overlap does no harm


def live_pairs(targets: Tensor, sources: Tensor, num_rows: int) -> tuple[Tensor, Tensor]:
    """Make harmless every pair that has a row out of range."""
    live = (torch.minimum(targets, sources) >= 0) & (torch.maximum(targets, sources) < num_rows)
    # To drop a pair the host would have to wait for the device. So a bad pair repeats the first
    # good one instead, or copies row 0 to itself if there is none.
    pairs = torch.where(live, torch.arange(len(live), device=live.device), live.int().argmax())
    return (targets * live)[pairs], (sources * live)[pairs]
