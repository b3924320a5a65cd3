"""Plain data as one line of JSON. Unlike a pickle, it cannot carry code."""

import base64
import json
from functools import partial
from typing import Any

import torch
from torch import Tensor


def dumps(value: Any) -> str:
    return json.dumps(value, default=_encode)


def loads(line: str, strided: bool = True) -> Any:
    """Unless `strided`, tensors come back contiguous, so none takes more room than its text."""
    return json.loads(line, object_hook=partial(_decode, strided))


def _encode(tensor: Any) -> dict[str, Any]:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"A {type(tensor).__name__} is not plain data.")
    flat = tensor.new_empty(tensor.numel(), device="cpu").copy_(tensor.reshape(-1))
    return {
        "tensor": base64.b64encode(flat.view(torch.uint8).numpy().tobytes()).decode(),
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": tensor.shape,
        "strides": tensor.stride(),
    }


def _decode(strided: bool, fields: dict[str, Any]) -> Any:
    if "tensor" not in fields:
        return fields
    dtype, data = getattr(torch, fields["dtype"]), bytearray(base64.b64decode(fields["tensor"]))
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    tensor = flat.view(fields["shape"])
    return (
        flat.new_empty_strided(tensor.shape, fields["strides"]).copy_(tensor) if strided else tensor
    )
