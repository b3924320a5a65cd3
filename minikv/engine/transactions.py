"""Changes that happen whole or not at all, one at a time."""

import gc
from collections.abc import Callable
from threading import RLock
from typing import TypeVar

import torch

T = TypeVar("T")


class Transactions:
    """All that changes an engine goes through `run`, whichever thread or server it comes from.

    The stop button can raise between any two lines, and no undo could be written for each of those
    places. So a change brings a `repair`, which rebuilds the books from what is certain.
    """

    def __init__(self) -> None:
        self.lock = RLock()
        self.open = False  # to whoever holds the lock: is this call inside a change?
        self._repair: Callable[[], None] | None = None

    def run(self, change: Callable[[], T], repair: Callable[[], None]) -> T:
        # A tensor that is made in inference mode could not be written outside it.
        with self.lock, torch.inference_mode(False):
            if self.open:
                return change()
            collecting = gc.isenabled()
            try:
                # A step makes and drops thousands of objects. Counting those, Python would search
                # its whole heap now and then, for as long as dozens of steps take.
                gc.disable()
                self.open = True
                self._mend()  # in case that the last repair was interrupted too
                self._repair = repair
                result = change()
                self._repair = None
                self._close(collecting)
                return result
            except BaseException:
                try:
                    self._mend()
                finally:
                    self._close(collecting)
                raise

    def _close(self, collecting: bool) -> None:
        self.open = False
        if collecting:
            gc.enable()

    def _mend(self) -> None:
        if self._repair is not None:
            self._repair()
            self._repair = None
