"""What a token keeps under each kind of attention, as the buffers of a pool."""

import torch

from ..kernels.latent.launch import fp8_row_bytes
from .pool import Buffer


def kv_buffers(layers: int, kv_heads: int, width: int, dtype: torch.dtype) -> dict[str, Buffer]:
    """Return "k" and "v". With float8_e4m3fn, "k_scale" and "v_scale" come too."""
    buffers = dict.fromkeys(("k", "v"), Buffer(layers, (kv_heads, width), dtype))
    if dtype == torch.float8_e4m3fn:
        buffers |= dict.fromkeys(("k_scale", "v_scale"), Buffer(layers, (kv_heads,), torch.float32))
    return buffers


def latent_buffers(
    layers: int, rank: int, rotary: int, dtype: torch.dtype, index_width: int | None = None
) -> dict[str, Buffer]:
    """Return "latent", of FP8 rows if dtype is float8_e4m3fn, and with a width also "index"."""
    row = Buffer(layers, (1, rank + rotary), dtype)
    if dtype == torch.float8_e4m3fn:
        row = Buffer(layers, (1, fp8_row_bytes(rank, rotary)), torch.uint8)
    if index_width is None:
        return {"latent": row}
    return {"latent": row, "index": index_buffer(layers, index_width)}


def index_buffer(layers: int, width: int) -> Buffer:
    return Buffer(layers, (width + 4,), torch.uint8, sections=(width, 4))
