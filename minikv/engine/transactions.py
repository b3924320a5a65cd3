"""Changes that happen whole or not at all, one at a time."""

import gc
from collections.abc import Callable
from threading import RLock
from typing import Any, TypeVar

import torch

T = TypeVar("T")


class Transactions:
    """All that changes an engine goes through `run`, whichever thread or server it comes from.

    The stop button can raise between any two lines, and no undo could be written for each of those
    places. So a change brings a `repair`, which rebuilds the bookkeeping from what is certain.
    """

    def __init__(self) -> None:
        self.lock = RLock()
        self.inside: tuple[object, ...] = ()  # to whoever holds the lock: the open changes' owners
        self._repairs: list[Callable[[], None]] = []  # one for each change that has not ended well

    def run(self, owner: object, change: Callable[[], T], repair: Callable[[], None]) -> T:
        # A tensor that is made in inference mode could not be written outside it.
        with self.lock, torch.inference_mode(False):
            outer, collecting = self.inside, gc.isenabled()
            try:
                # A step makes and drops thousands of objects. Counting those, Python would search
                # its whole heap now and then, for as long as dozens of steps take.
                gc.disable()
                self.inside = (*outer, owner)
                self._mend(len(outer))  # in case the last repair was interrupted too
                self._repairs.append(repair)
                result = change()
                self._repairs.pop()
                self._leave(outer, collecting)
                return result
            except BaseException:
                try:
                    self._mend(len(outer))
                finally:
                    self._leave(outer, collecting)
                raise

    def _mend(self, depth: int) -> None:
        while len(self._repairs) > depth:
            self._repairs[-1]()
            self._repairs.pop()

    def _leave(self, outer: tuple[object, ...], collecting: bool) -> None:
        self.inside = outer
        if collecting:
            gc.enable()

    def __reduce__(self) -> tuple[Any, ...]:
        return Transactions, ()  # a copy of an engine gets a lock of its own
