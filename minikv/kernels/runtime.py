"""Which back end runs: compiled Triton, interpreted Triton, or the torch twins."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Literal, NoReturn

import numpy
import torch
from torch import Tensor

Backend = Literal["triton", "torch"]

NO_TRITON = (
    "Triton is not installed, so its kernels cannot run; "
    "on Linux run `pip install triton`, and elsewhere use a Linux container or Colab."
)
IMPORTED_TOO_EARLY = (
    "Triton was imported before minikv could switch its interpreter on; "
    "restart Python and import minikv.kernels first, or set TRITON_INTERPRET=1."
)
NO_INTERPRETER = (
    "Triton needs tensors on a CUDA device or its interpreter; "
    "set TRITON_INTERPRET=1 before Python starts, or use MINIKV_BACKEND=torch."
)
NO_E4M3 = "Triton's FP8 kernels need a GPU of compute capability 8.9 or later, and this is older."
NUMPY_TOO_NEW = (
    "The interpreter of Triton 3.6 cannot run loops under NumPy 2.4 or later; "
    "run `pip install 'numpy<2.4'`, or upgrade torch and Triton."
)


class BackendError(RuntimeError):
    """The back end that was asked for cannot run here."""


class MissingKernel:
    """What `@triton.jit` gives without Triton: a kernel that can be defined but not launched."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn

    def __getitem__(self, grid: object) -> NoReturn:
        raise BackendError(NO_TRITON)


# Triton reads this once, on its first import. Setting it later leaves Triton half interpreted.
_too_late = sys.modules.get("triton") is not None
if not _too_late and not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

try:
    import triton
    import triton.language as tl
except ImportError:
    HAVE_TRITON = INTERPRETED = False
    triton = SimpleNamespace(jit=MissingKernel)
    tl = SimpleNamespace(constexpr=lambda value: value, tensor=object)
else:
    HAVE_TRITON = True
    INTERPRETED = not isinstance(tl.sum, triton.JITFunction)


def _mend_comparisons() -> None:
    """Make the interpreter give a comparison the type int1, as the compiler does.

    It labels the result with its operands' type. So in `(index < n) & (n > 0)` the scalar becomes
    a tile of integers, which Triton 3.9 refuses as a mask.
    """
    from triton.runtime.interpreter import interpreter_builder as builder

    operate = builder.binary_op

    def binary_op(*operands: Any) -> Any:
        result = operate(*operands)
        if result.data.dtype == bool:
            result.dtype = tl.int1
        return result

    builder.binary_op = binary_op


if INTERPRETED:
    _mend_comparisons()


def triton_obstacle(device: torch.device, fp8: bool = False) -> str | None:
    """Say why Triton's kernels, or its `fp8` ones, cannot run on `device`, or return None."""
    if not HAVE_TRITON:
        return NO_TRITON
    if INTERPRETED:
        clash = _release(triton.__version__) < (3, 7) and _release(numpy.__version__) >= (2, 4)
        return NUMPY_TOO_NEW if clash else None
    if device.type == "cuda":
        return NO_E4M3 if fp8 and not has_e4m3(device) else None
    return IMPORTED_TOO_EARLY if _too_late and not torch.cuda.is_available() else NO_INTERPRETER


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


def choose_backend(device: torch.device, backend: str | None = None, fp8: bool = False) -> Backend:
    """Return `backend` if given, else MINIKV_BACKEND, else Triton on a GPU that can run it."""
    choice = backend or os.environ.get("MINIKV_BACKEND")
    if not choice:
        able = device.type == "cuda" and HAVE_TRITON and (not fp8 or has_e4m3(device))
        return "triton" if able else "torch"
    if choice == "torch":
        return "torch"
    if choice != "triton":
        source = "backend" if backend else "MINIKV_BACKEND"
        raise ValueError(f"{source} must be 'triton' or 'torch', not {choice!r}.")
    if obstacle := triton_obstacle(device, fp8):
        raise BackendError(obstacle)
    return "triton"


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Cards before compute capability 8.0, such as the T4, have no bfloat16 arithmetic."""
    return device.type != "cuda" or torch.cuda.get_device_capability(device) >= (8, 0)


def has_e4m3(device: torch.device) -> bool:
    return device.type != "cuda" or torch.cuda.get_device_capability(device) >= (8, 9)


def widen(tensor: Any) -> Any:
    """The interpreter's bfloat16 arithmetic is wrong without a warning, so it gets float32."""
    narrow = INTERPRETED and isinstance(tensor, Tensor) and tensor.dtype == torch.bfloat16
    return tensor.float() if narrow else tensor


@contextmanager
def launching(tensor: Tensor) -> Iterator[None]:
    """Triton launches on the current GPU, which need not be the one that holds the tensors."""
    try:
        with torch.cuda.device_of(tensor):
            yield
    except triton.OutOfResources as error:
        raise BackendError(
            f"Heads of width {tensor.shape[-1]} in {tensor.dtype} need more {error.name} than "
            "this GPU has; use a 16-bit type or MINIKV_BACKEND=torch."
        ) from None
