"""Find accesses to the same memory that nothing puts in order. Timing plays no part.

Each stream keeps a *vector clock*: for every stream, the number of the last item there that it
is known to follow. Waiting for an event takes the maximum with the event's clock.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .base import Work
from .timeline import Race

Vector = dict[object, int]
Range = tuple[int, int]  # bytes of a storage: the first, and one past the last

MOST_RANGES = 1024  # a tensor in more pieces than this counts as covering its gaps too


class Access(NamedTuple):
    stream: object
    work: Work
    verb: str


class Memory:
    """What has happened to one storage."""

    def __init__(self) -> None:
        self.accesses: dict[Range, dict[tuple[object, str], list[Access]]] = {}
        self.labels: dict[Range, str] = {}
        self._sorted: list[Range] = []
        self._longest = 0

    def overlapping(self, span: Range) -> list[Range]:
        if span not in self.accesses:
            self.accesses[span] = {}
            insort(self._sorted, span)
            self._longest = max(self._longest, span[1] - span[0])
        first = bisect_left(self._sorted, (span[0] - self._longest + 1, 0))
        near = self._sorted[first : bisect_left(self._sorted, (span[1], 0))]
        return [other for other in near if other[1] > span[0]]

    def label_of(self, span: Range) -> str:
        names = (name for (a, b), name in self.labels.items() if a < span[1] and span[0] < b)
        return next(names, "a tensor")


class RaceFinder:
    def __init__(self) -> None:
        self._memories = WeakIdKeyDictionary()  # a freed tensor's history goes with it

    def label(self, name: str, tensor: Tensor) -> None:
        self._memory(tensor).labels.update(dict.fromkeys(ranges(tensor), name))

    def note(
        self, stream: object, work: Work, follows: Vector, finished: Vector,
        reads: list[Tensor], writes: list[Tensor],
    ) -> list[Race]:  # fmt: skip
        """Return a race for each earlier item that conflicts with `work` and is not in `follows`.

        What the host has seen `finished` can never race again, and is dropped.
        """
        races: dict[int, Race] = {}
        for tensor, verb in [*product(writes, ["writes"]), *product(reads, ["reads"])]:
            memory, new = self._memory(tensor), Access(stream, work, verb)
            for span in ranges(tensor):
                for other in memory.overlapping(span):
                    for old in _unordered(memory.accesses[other], verb, follows):
                        shared = max(span[0], other[0]), min(span[1], other[1])
                        races.setdefault(old.work.number, _race(old, new, memory.label_of(shared)))
                history = memory.accesses[span].setdefault((stream, verb), [])
                if history and history[-1].work.number <= finished.get(stream, -1):
                    history.clear()
                history.append(new)
        return sorted(races.values(), reverse=True)  # waiting for the latest may mend them all

    def _memory(self, tensor: Tensor) -> Memory:
        storage = tensor.untyped_storage()
        if storage not in self._memories:
            self._memories[storage] = Memory()
        return self._memories[storage]


def ranges(tensor: Tensor) -> list[Range]:
    """Return the unbroken runs of bytes that a tensor's elements take up."""
    if not tensor.numel():
        return []
    starts, length = [int(tensor.storage_offset())], 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if stride <= length or len(starts) * size > MOST_RANGES:
            length += (size - 1) * stride
        else:
            starts = [start + index * stride for start in starts for index in range(size)]
    return [(start * tensor.itemsize, (start + length) * tensor.itemsize) for start in starts]


def _unordered(
    histories: dict[tuple[object, str], list[Access]], verb: str, follows: Vector
) -> Iterator[Access]:
    for (stream, old_verb), history in histories.items():
        if "writes" in (verb, old_verb):
            for old in reversed(history):
                if old.work.number <= follows.get(stream, -1):
                    break
                yield old


def _race(old: Access, new: Access, what: str) -> Race:
    text = (
        f'"{new.work.name}" ({new.work.lane}) {new.verb} {what}, but nothing makes it wait for '
        f'"{old.work.name}" ({old.work.lane}), which {old.verb} it.'
    )
    return Race(old.work.number, new.work.number, text)
