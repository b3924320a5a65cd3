"""Masks that compile must also work in the interpreter, in every allowed release of Triton."""

import pytest
import torch

from minikv.kernels.runtime import tl, triton


@triton.jit
def masked_copy(x, out, n, limit, FORM: tl.constexpr):
    index = tl.arange(0, 8)
    if FORM == 0:
        mask = (index < n) & (n > 0)
    elif FORM == 1:
        mask = (n > 0) & (index < n)
    elif FORM == 2:
        mask = ~((index >= n) | (tl.program_id(0) != 0))
    else:
        mask = (index < n) & (limit > 0.5) & ~(n < 0)
    tl.store(out + index, tl.load(x + index, mask=mask, other=-1.0), mask=(index < 6) & (n >= 0))


@pytest.mark.parametrize("form", range(4))
@pytest.mark.parametrize("n", [0, 3])
def test_a_tile_joined_to_a_scalar_comparison(needs_triton, device, form, n):
    out = torch.zeros(8, device=device)
    masked_copy[(1,)](torch.ones(8, device=device), out, n, 1.5, form)
    assert out.tolist() == [1] * n + [-1] * (6 - n) + [0, 0]
