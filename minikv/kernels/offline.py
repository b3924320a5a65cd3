"""Compile kernels for a GPU that is not here, to learn whether they would run on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from . import tuning
from .runtime import INTERPRETED, BackendError, triton
from .tuning import Card

CARDS = {
    "T4": Card(75, 40, 64 * 1024),
    "A100": Card(80, 108, 163 * 1024),
    "L4": Card(89, 58, 99 * 1024),
    "H100": Card(90, 132, 227 * 1024),
}


@contextmanager
def compile_only(card: Card) -> Iterator[list[Any]]:
    """Make every launch compile its kernel for `card` and run nothing; yield the compiled kernels.

    Arguments may be CPU tensors. Triton specialises on them exactly as in a real launch.
    """
    if INTERPRETED:
        raise BackendError("Compiling needs a process that was started with TRITON_INTERPRET=0.")
    from triton.backends.compiler import GPUTarget

    driver = mock.Mock()
    driver.get_current_device.return_value = f"sm{card.capability}"  # keys Triton's kernel cache
    driver.get_current_target.return_value = GPUTarget("cuda", card.capability, 32)
    compiled: list[Any] = []
    run = triton.JITFunction.run

    def compile_kernel(kernel: Any, *args: Any, **options: Any) -> None:
        compiled.append(run(kernel, *args, **{**options, "warmup": True}))

    with (
        mock.patch.object(triton.runtime.driver, "_active", driver),
        mock.patch.object(triton.JITFunction, "run", compile_kernel),
        mock.patch.object(tuning, "card_of", return_value=card),
        mock.patch("minikv.kernels.runtime.triton_obstacle", return_value=None),
    ):
        yield compiled
