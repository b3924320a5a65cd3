"""Streams on a CPU: the work is real, the times come from a model, and every race is reported."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from .base import Event, Stream, Streams, Tensors, Work, listed
from .clock import Clock, CostModel
from .races import RaceFinder, Vector

T = TypeVar("T")


class SimulatedStreams(Streams):
    """Work is carried out as soon as it is queued, so a race spoils no result: look in `races`.

    With a GPU as its `device` the work runs there, in one line, and the times are still simulated.
    """

    source = "simulated"

    def __init__(self, costs: CostModel | None = None, device: torch.device | str = "cpu") -> None:
        super().__init__()
        self.device = torch.empty(0, device=device).device
        self.costs = costs or CostModel()
        self._clock = Clock(self.costs.handoff_us)
        self._finder = RaceFinder()
        self.main.raw = {}  # a stream's `raw` is its vector clock
        self._vectors: list[Vector] = [self.main.raw]
        self._finished: Vector = {}  # the host's own
        self._in_graph = False

    @property
    def now_us(self) -> float:
        """The host's simulated time."""
        return self._clock.now

    def label(self, name: str, *tensors: Tensor) -> None:
        for tensor in tensors:
            self._finder.label(name, tensor)

    def on_host(self, name: str, reads: Tensors = (), writes: Tensors = ()) -> None:
        work = Work(next(self._numbers), name, "host", "touch", None, frozenset())
        self._note("host", self._finished, work, listed(reads), listed(writes))

    def synchronize(self) -> None:
        self._block(self._vectors, None)

    def _new_raw(self) -> Vector:
        self._vectors.append(dict(self.main.raw))
        return self._vectors[-1]

    def _run(
        self, stream: Stream, work: Work, action: Callable[[], T], reads: list[Tensor],
        writes: list[Tensor],
    ) -> T:  # fmt: skip
        result = action()
        if work.kind != "touch" and not self._in_graph:
            self._clock.now += self.costs.launch_us
        _merge(stream.raw, self._finished)
        self._note(stream, stream.raw, work, reads, writes + listed(result))
        return result

    def _note(
        self, who: object, vector: Vector, work: Work, reads: list[Tensor], writes: list[Tensor]
    ) -> None:
        vector[who] = work.number
        self.races += self._finder.note(who, work, vector, self._finished, reads, writes)
        sizes = ([tensor.nbytes for tensor in tensors] for tensors in (reads, writes))
        self._clock.add(work, self.costs._duration(work, *sizes))
        if self._traced is not None:
            self._traced.append(work)

    def _record(self, stream: Stream) -> Vector:
        return dict(stream.raw)

    def _wait(self, stream: Stream, mark: Vector) -> None:
        _merge(stream.raw, mark)

    def _synchronize(self, event: Event) -> None:
        self._block([event.mark], event.after)

    def _block(self, vectors: list[Vector], after: frozenset[int] | None) -> None:
        if self._in_graph:
            raise RuntimeError("The host cannot wait for work while a graph is being captured.")
        if self._traced is None:
            self._clock.forget_the_past()
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        start = self._clock.now
        self._clock.wait_for(after)
        for vector in vectors:
            _merge(self._finished, vector)
        if self._traced is not None and self._clock.now > start:
            work = Work(next(self._numbers), "wait", "host", "wait", None, after or frozenset())
            self._clock.times[work.number] = start, self._clock.now
            self._traced.append(work)

    def _capture(self, action: Callable[[], T]) -> Callable[[], T]:
        """A replay calls `action` again, with its launches free. So it must only queue work."""

        def launch() -> T:
            self._clock.now += self.costs.launch_us
            self._in_graph = True
            try:
                return action()
            finally:
                self._in_graph = False

        return launch

    def _times(self, works: list[Work]) -> list[tuple[float, float]]:
        self._clock.wait_for(None)
        times = [self._clock.times[work.number] for work in works]
        self.synchronize()
        return times


def _merge(vector: Vector, other: Vector) -> None:
    for stream, number in other.items():
        vector[stream] = max(number, vector.get(stream, -1))
