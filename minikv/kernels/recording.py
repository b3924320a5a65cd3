"""Launch once with every check, and then again with none.

Checking arguments, choosing settings and finding the compiled kernel take the host several times
as long as a launch does. They come out the same in every layer of a pass.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from torch import Tensor

Launches = list[tuple[Callable[..., Any], list[Any]]]

_launches: ContextVar[Launches | None] = ContextVar("launches", default=None)


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **named: Any) -> None:
    """Do `kernel[grid](*args, **named)`, in such a way that a `Recording` can repeat it."""
    compiled = kernel[grid](*args, **named)
    if (launches := _launches.get()) is not None:
        again = kernel if compiled is None else compiled  # the interpreter compiles nothing
        rest = [named[name] for name in kernel.arg_names[len(args) :]]
        launches.append((again[(*grid, 1, 1)[:3]], [*args, *rest]))


class Recording:
    """Calls `function`, which must only launch kernels, and later repeats its launches.

    A repeat writes the same scratch memory and the same result. The function is called again if
    the tensors are laid out otherwise, or if it gave the kernels something else in their place.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._layout: object = None
        self._launches: list[tuple[Callable[..., Any], list[Any], dict[int, int]]] = []

    def __call__(self, *tensors: Tensor) -> Tensor:
        # Kernels are compiled for these, and for whether an address is a multiple of 16.
        layout = [(t.shape, t.stride(), t.dtype, t.data_ptr() % 16) for t in tensors]
        if layout != self._layout:
            return self._record(tensors, layout)
        for again, args, places in self._launches:
            for place, index in places.items():
                args[place] = args[place]._make((tensors[index], *args[place][1:]))
            again(*args)
        return self._result

    def _record(self, tensors: tuple[Tensor, ...], layout: object) -> Tensor:
        launches: Launches = []
        before = _launches.set(launches)
        try:
            self._result = self._function(*tensors)
        finally:
            _launches.reset(before)
        known = {id(tensor): index for index, tensor in enumerate(tensors)}
        self._launches = []
        for again, args in launches:  # a kernel gets a tensor as the first field of a view
            firsts = {place: id(arg[0]) for place, arg in enumerate(args) if isinstance(arg, tuple)}
            places = {place: known[first] for place, first in firsts.items() if first in known}
            self._launches.append((again, args, places))
        found = {index for _, _, places in self._launches for index in places.values()}
        self._layout = layout if len(found) == len(tensors) else None
        return self._result
