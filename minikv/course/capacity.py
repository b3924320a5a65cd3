"""Whether a model runs here, and how many tokens fit beside it, from its config alone."""

from typing import NamedTuple

import torch

from ..cache.memory import free_bytes
from ..cache.pool import kv_bytes_per_token
from ..engine import Llama, ModelConfig
from ..kernels.runtime import default_device
from ..models.checkpoint import find_config
from ..models.loading import choose_dtype
from ..models.tiny import TINY, TINY_CONFIG


class Line(NamedTuple):
    topic: str
    text: str


def assess(name: str) -> list[Line]:
    """Describe a model on the device and in the dtype that `LLM` picks, or raise a ModelError."""
    config = TINY_CONFIG if name == TINY else find_config(name)
    device = default_device()
    dtype = choose_dtype(None, device)
    weights, free = weight_bytes(config, dtype), free_bytes(device)
    per_token = kv_bytes_per_token(config.layers, config.kv_heads, config.width, dtype)
    factors = (
        f"2 x {config.layers} layers x {config.kv_heads} KV heads x width {config.width} "
        f"x {dtype.itemsize} bytes"
    )
    memory = "GPU memory is free" if device.type == "cuda" else "RAM is available"
    return [
        Line("Model", f"{name} is supported."),
        Line("Weights", f"{_amount(weights)} in {str(dtype).removeprefix('torch.')}."),
        Line("KV cache", f"{per_token:,} bytes a token ({factors})."),
        Line("Memory", f"{_amount(free)} of {memory}."),
        Line("Room", _room(free - weights, per_token)),
        Line("Context", f"{config.context:,} tokens, or {_amount(config.context * per_token)}."),
    ]


def weight_bytes(config: ModelConfig, dtype: torch.dtype) -> int:
    """Build the model from meta tensors, which have shapes but no memory, and weigh it."""
    return Llama(config, lambda name, *shape: torch.empty(shape, dtype=dtype, device="meta")).nbytes


def _room(spare: int, per_token: int) -> str:
    if spare < 0:
        return f"No tokens fit: the weights alone need {_amount(-spare)} more."
    # An upper bound, because a step also needs memory for its activations.
    return f"At most {spare // per_token:,} tokens fit beside the weights."


def _amount(nbytes: int) -> str:
    return f"{nbytes / 2**30:,.2f} GiB" if nbytes >= 2**30 else f"{nbytes / 2**20:,.1f} MiB"
