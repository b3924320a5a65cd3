"""The merge of two attention results over separate sets of keys."""

from torch import Tensor

from .runtime import INTERPRETED, tl, triton
from .steps import packed_pointers
from .views import Packed, ceil_div, packed, padded


@triton.jit
def merge_kernel(
    out_a: Packed,
    lse_a: tl.tensor,
    out_b: Packed,
    lse_b: tl.tensor,
    out: Packed,
    lse: tl.tensor,
    count: tl.tensor,
    HEADS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """One program merges ROWS of the `count` (token, head) pairs."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    tokens, heads, live = rows // HEADS, rows % HEADS, rows < count
    a = tl.load(lse_a + rows, mask=live, other=0.0)
    b = tl.load(lse_b + rows, mask=live, other=0.0)
    top = tl.maximum(a, b)
    shift = tl.where(top == float("-inf"), 0.0, top)
    weight_a, weight_b = tl.exp(a - shift), tl.exp(b - shift)
    total = tl.where(top == float("-inf"), 1.0, weight_a + weight_b)
    tl.store(lse + rows, top + tl.log(total), mask=live)

    pointers, mask = packed_pointers(out_a, tokens, heads, live)
    result = tl.load(pointers, mask=mask, other=0.0) * (weight_a / total)[:, None]
    pointers, mask = packed_pointers(out_b, tokens, heads, live)
    result += tl.load(pointers, mask=mask, other=0.0) * (weight_b / total)[:, None]
    pointers, mask = packed_pointers(out, tokens, heads, live)
    tl.store(pointers, result, mask=mask)


def launch_merge(
    out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor, out: Tensor, lse: Tensor
) -> None:
    """Outputs are [..., heads, width] and LSEs [..., heads]; `out` and `lse` are contiguous."""
    heads, width = out.shape[-2:]
    rows = 256 if INTERPRETED else max(2048 // padded(width), 1)
    merge_kernel[(ceil_div(lse.numel(), rows),)](
        packed(out_a.reshape(-1, heads, width)),
        lse_a.contiguous(),
        packed(out_b.reshape(-1, heads, width)),
        lse_b.contiguous(),
        packed(out.view(-1, heads, width)),
        lse,
        lse.numel(),
        HEADS=heads,
        ROWS=rows,
    )
