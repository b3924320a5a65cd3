"""The interface, and the bookkeeping that does not depend on what carries the work out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

import torch
from torch import Tensor

from .timeline import Kind, Race, Span, Timeline

T = TypeVar("T")
Tensors = Tensor | Sequence[Tensor]


@dataclass(frozen=True)
class Work:
    """One item in a stream's queue. Other items are known by their numbers."""

    number: int
    name: str
    lane: str
    kind: Kind
    previous: int | None  # on the same stream
    waits: frozenset[int]
    flops: float = 0
    us: float | None = None
    nbytes: int | None = None  # what it moves, if that is less than it declares


@dataclass(frozen=True)
class Event:
    """A marker behind all that a stream had been given. `Event()` has happened already."""

    streams: "Streams | None" = None
    mark: Any = None
    after: frozenset[int] = frozenset()
    epoch: int = 0
    in_graph: bool = False

    def synchronize(self) -> None:
        """Stop the host until this event has happened."""
        if self.streams is not None:
            # A barrier would do too, but the host would then wait for every later graph as well.
            self.streams._synchronize(self.streams._current(self) if self.in_graph else self)


class Stream:
    """A queue of work, done in order. No method but `synchronize` makes the host wait."""

    def __init__(self, streams: "Streams", name: str, raw: Any) -> None:
        self.name, self.raw, self._streams = name, raw, streams
        self._last: int | None = None
        self._waits: frozenset[int] = frozenset()
        self._epoch = -1

    def run(
        self,
        name: str,
        action: Callable[[], T],
        reads: Tensors = (),
        writes: Tensors = (),
        *,
        flops: float = 0,
        us: float | None = None,
        nbytes: int | None = None,
    ) -> T:
        """Queue the kernels that `action` launches, and return its result, which counts as written.

        The simulator takes the time from the bytes and `flops`, unless `us` states it.
        The bytes are those of the tensors, unless `nbytes` states them.
        """
        return self._queue(
            name, "compute", action, reads, writes, flops=flops, us=us, nbytes=nbytes
        )

    def move(
        self, name: str, kind: Kind, action: Callable[[], object], reads: Tensors, writes: Tensors,
        nbytes: int,
    ) -> None:  # fmt: skip
        """Queue a "load" or a "save" that `action` launches, of `nbytes` within those tensors."""
        if kind not in ("load", "save"):
            raise ValueError(f"A move is a 'load' or a 'save', not {kind!r}.")
        self._queue(name, kind, action, reads, writes, nbytes=nbytes)

    def load(self, name: str, targets: Tensors, sources: Tensors) -> None:
        """Queue copies from the host to the device."""
        self._copy(name, "load", listed(targets), listed(sources))

    def save(self, name: str, targets: Tensors, sources: Tensors) -> None:
        """Queue copies from the device to the host."""
        self._copy(name, "save", listed(targets), listed(sources))

    def touch(self, name: str, reads: Tensors = (), writes: Tensors = ()) -> None:
        """Declare what plain torch code on this stream uses, so that its races are found too."""
        self._queue(name, "touch", lambda: None, reads, writes)

    def record(self) -> Event:
        """Return an event that happens when all that was queued here so far has finished."""
        self._enter()
        after = self._waits if self._last is None else self._waits | {self._last}
        streams = self._streams
        return Event(streams, streams._record(self), after, streams._epoch, streams._forked)

    def wait(self, event: Event) -> None:
        """Hold back all that is queued here from now on, until the event has happened."""
        if not isinstance(event, Event):
            raise TypeError(f"wait takes an event, from record(), not {type(event).__name__}.")
        if event.streams is not None:
            self._enter()
            event = self._streams._current(event)
            self._streams._wait(self, event.mark)
            self._waits |= event.after

    def synchronize(self) -> None:
        """Stop the host until all that was queued here has finished."""
        self.record().synchronize()

    def _enter(self) -> None:
        """A stream falls in behind the latest barrier only when it is next used."""
        streams = self._streams
        if self is not streams.main and self._epoch != streams._epoch:
            self._epoch = streams._epoch
            streams._active.append(self)
            self.wait(streams._barrier)

    def _copy(self, name: str, kind: Kind, targets: list[Tensor], sources: list[Tensor]) -> None:
        if [(t.shape, t.dtype) for t in targets] != [(s.shape, s.dtype) for s in sources]:
            raise ValueError(f"The targets and sources of {name!r} differ in shape or dtype.")

        def copy() -> None:
            for target, source in zip(targets, sources, strict=True):
                target.copy_(source, non_blocking=True)

        self._queue(name, kind, copy, sources, targets)

    def _queue(
        self, name: str, kind: Kind, action: Callable[[], T], reads: Tensors, writes: Tensors,
        **costs: Any,
    ) -> T:  # fmt: skip
        self._enter()
        streams = self._streams
        work = Work(next(streams._numbers), name, self.name, kind, self._last, self._waits, **costs)
        result = streams._run(self, work, action, listed(reads), listed(writes))
        self._last, self._waits = work.number, frozenset()
        return result

    def __repr__(self) -> str:
        return f"<Stream {self.name}>"


class Streams(ABC):
    """A device's streams. `main` is the caller's own: the one that plain torch code runs on."""

    device: torch.device
    source: str  # where a timeline's times come from

    def __init__(self) -> None:
        self.main = Stream(self, "main", None)
        self.races: list[Race] = []  # only the simulator finds any
        self._lanes = ["host", "main"]
        self._numbers = count()
        self._traced: list[Work] | None = None
        # CUDA lets no event cross into or out of a graph. So a graph has a barrier on each side,
        # which stands in for every event of an earlier epoch.
        self._epoch, self._barrier = 0, Event()
        self._active: list[Stream] = []
        self._forked = False  # inside a graph

    def stream(self, name: str) -> Stream:
        """Return a new stream. Its name labels its lane in a timeline."""
        self._lanes.append(name)
        return Stream(self, name, self._new_raw())

    def capture(self, action: Callable[[], T]) -> Callable[[], T]:
        """Record what `action` queues as a graph, and return a function that replays it.

        A replay costs the host one launch. It starts after all earlier work on every stream, and
        all later work follows it. It uses the very tensors that `action` used, and may overwrite
        the last replay's result. Run `action` once beforehand, to compile its kernels.
        """

        def forked() -> T:
            try:
                self._forked = True
                self._fork()
                return action()
            finally:
                self._join()
                self._forked = False

        def between_barriers(step: Callable[[], Any]) -> Any:
            self._join()
            try:
                return step()
            finally:
                self._fork()

        launch = between_barriers(lambda: self._capture(forked))
        return lambda: between_barriers(launch)

    @contextmanager
    def trace(self) -> Iterator[Timeline]:
        """Yield a timeline of the block's work, which is filled in when the block ends.

        To trace a graph on a GPU, capture it and replay it once inside the block.
        """
        if self._traced is not None:
            raise RuntimeError("These streams are being traced already.")
        self.synchronize()
        timeline, known = Timeline(self.source), len(self.races)
        works: list[Work] = []
        self._traced = works
        try:
            yield timeline
        finally:
            self._traced = None
        times = self._times(works)
        origin = min((start for start, _ in times), default=0.0)
        timeline.lanes = [x for x in dict.fromkeys(self._lanes) if any(w.lane == x for w in works)]
        timeline.spans = {
            work.number: Span(work.name, work.lane, work.kind, start - origin, end - origin)
            for work, (start, end) in zip(works, times, strict=True)
        }
        timeline.waits = [(n, w.number) for w in works for n in w.waits if n in timeline.spans]
        timeline.races = self.races[known:]

    def label(self, name: str, *tensors: Tensor) -> None:  # noqa: B027
        """Name some memory, for the report of a race."""

    def on_host(self, name: str, reads: Tensors = (), writes: Tensors = ()) -> None:  # noqa: B027
        """Declare what the host is using right now, so that its races are found too."""

    @abstractmethod
    def synchronize(self) -> None:
        """Stop the host until every stream has finished."""

    def _current(self, event: Event) -> Event:
        if event.streams is not self:
            raise ValueError("That event was recorded on another set of streams.")
        return event if event.epoch == self._epoch else self._barrier

    def _join(self) -> None:
        for stream in self._active:
            self.main.wait(stream.record())
        self._active, self._epoch = [], self._epoch + 1
        self._barrier = Event()

    def _fork(self) -> None:
        self._epoch += 1
        self._barrier = self.main.record()

    @abstractmethod
    def _new_raw(self) -> Any: ...

    @abstractmethod
    def _run(
        self, stream: Stream, work: Work, action: Callable[[], T], reads: list[Tensor],
        writes: list[Tensor],
    ) -> T: ...  # fmt: skip

    @abstractmethod
    def _record(self, stream: Stream) -> Any: ...

    @abstractmethod
    def _wait(self, stream: Stream, mark: Any) -> None: ...

    @abstractmethod
    def _synchronize(self, event: Event) -> None: ...

    @abstractmethod
    def _capture(self, action: Callable[[], T]) -> Callable[[], T]: ...

    @abstractmethod
    def _times(self, works: list[Work]) -> list[tuple[float, float]]:
        """Wait for all work, and return the start and end of each traced item in microseconds."""


def listed(tensors: Any) -> list[Tensor]:
    """Return the tensors in a tensor, a tuple or a list."""
    items = tensors if isinstance(tensors, tuple | list) else [tensors]
    return [item for item in items if isinstance(item, Tensor)]
