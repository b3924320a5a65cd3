"""Sampling for a whole batch."""

import numpy
import torch
from torch import Tensor

from ..batch import upload
from ..runtime import launching
from ..views import constant, padded
from .kernel import Logits, sample_kernel
from .reference import Sampling, sample_twin

TILE = 8192


def sample_tokens(
    logits: Tensor, rows: list[int], samplings: list[Sampling], backend: str
) -> Tensor:
    """Return a token for each of these rows of the logits, or -1 if it holds NaN or infinity."""
    if backend == "torch" or not rows:
        return sample_twin(logits, rows, samplings)
    jobs = numpy.array([(row, *each) for row, each in zip(rows, samplings, strict=True)], float)
    vocab_size, out = logits.shape[1], logits.new_empty(len(rows), dtype=torch.int64)
    tile = min(padded(vocab_size), TILE)
    view = Logits(logits.float().contiguous(), constant(vocab_size), constant(tile))
    with launching(logits):
        sample_kernel[(len(rows),)](
            view, upload(jobs, logits.device), out, num_warps=max(tile // 256, 1)
        )
    return out
