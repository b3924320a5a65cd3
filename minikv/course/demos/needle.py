"""An untrained indexer prefers nothing in particular, so a lesson gives it something to find."""

import torch
from torch import Tensor

from ...engine import SparseLayer
from ...kernels.sparse.reference import index_twin

STEPS = 20


def plant_needle(layer: SparseLayer, x: Tensor, position: int) -> Tensor:
    """Return x [tokens, hidden], with one token changed until the last one's indexer likes it."""
    if not 0 <= position < len(x) - 1:
        raise ValueError(f"The needle must lie from position 0 to {len(x) - 2}, not at {position}.")
    q, gates = layer.index_queries(x[-1:], torch.tensor([len(x) - 1]))
    needle, size = x[position], x[position].norm()
    for _ in range(STEPS):
        with torch.enable_grad():
            needle = needle.detach().requires_grad_()
            key = layer.index_keys(needle[None], torch.tensor([position]))
            (uphill,) = torch.autograd.grad(index_twin(q[0], gates[0], key).sum(), needle)
        needle = needle.detach() + torch.nn.functional.normalize(uphill, dim=0) * size / 4
        needle = needle * size / needle.norm()
    return x.index_copy(0, torch.tensor([position], device=x.device), needle[None])
