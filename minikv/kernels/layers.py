"""Two steps of a Llama's layer, each in one pass over memory. Neither touches the cache.

torch takes up to eight passes for them, over strided views: a quarter of a prefill on a GPU.
"""

import torch
from torch import Tensor

from .runtime import tl, triton
from .views import ceil_div, next_power_of_2

TILE = 2048


@triton.jit
def gate_kernel(gate_up: tl.tensor, out: tl.tensor, SIZE: tl.constexpr, TILE: tl.constexpr) -> None:
    token, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * TILE + tl.arange(0, TILE)
    pointers, live = gate_up + token * 2 * SIZE + columns, columns < SIZE
    gate = tl.load(pointers, mask=live, other=0.0).to(tl.float32)
    up = tl.load(pointers + SIZE, mask=live, other=0.0)
    tl.store(out + token * SIZE + columns, gate * tl.sigmoid(gate) * up, mask=live)


@triton.jit
def rotate_kernel(
    x: tl.tensor, cos: tl.tensor, sin: tl.tensor, norm: tl.tensor, eps: tl.tensor,
    TOKEN_STRIDE: tl.constexpr, HEADS: tl.constexpr, HALF: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    heads, columns = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)
    angles = (2 * token + 1) * HALF + columns  # the second half, in which sin has its own sign
    c = tl.load(cos + angles, mask=columns < HALF, other=0.0).to(tl.float32)
    s = tl.load(sin + angles, mask=columns < HALF, other=0.0).to(tl.float32)
    firsts = x + token * TOKEN_STRIDE + heads * 2 * HALF + columns
    live = (heads < HEADS) & (columns < HALF)
    a, b = tl.load(firsts, mask=live, other=0.0), tl.load(firsts + HALF, mask=live, other=0.0)
    if norm is not None:
        a, b, weights = a.to(tl.float32), b.to(tl.float32), norm + heads * 2 * HALF + columns
        scale = tl.rsqrt(tl.sum(a * a + b * b, axis=1) / (2 * HALF) + eps)[:, None]
        a *= scale * tl.load(weights, mask=live, other=0.0)
        b *= scale * tl.load(weights + HALF, mask=live, other=0.0)
    tl.store(firsts, a * c - b * s, mask=live)
    tl.store(firsts + HALF, b * c + a * s, mask=live)


def fused_gate(gate_up: Tensor) -> Tensor:
    """Return silu(gate) * up, from a contiguous [tokens, 2 * size]."""
    tokens, size = len(gate_up), gate_up.shape[1] // 2
    out = gate_up.new_empty(tokens, size)
    with torch.cuda.device_of(out):
        gate_kernel[tokens, ceil_div(size, TILE)](gate_up, out, size, TILE)
    return out


def fused_rotate(
    x: Tensor, cos: Tensor, sin: Tensor, norm: Tensor | None = None, eps: float = 0.0
) -> Tensor:
    """As `rotate` in llama.py, but in place. A token's heads are adjacent in memory."""
    tokens, heads, width = x.shape
    columns = next_power_of_2(width // 2)
    rows = max(TILE // 4 // columns, 1)
    grid = (tokens, ceil_div(heads, rows))
    with torch.cuda.device_of(x):
        rotate_kernel[grid](x, cos, sin, norm, eps, x.stride(0), heads, width // 2, rows, columns)
    return x
