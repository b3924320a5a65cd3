"""What the lessons on streams experiment with."""

import math
from contextlib import AbstractContextManager
from pathlib import Path

import torch

from ...bench.passes import sample_trace
from ...cache import Buffer
from ...kernels.batch import check_positive
from ...offload import Ring, StagingBuffer
from ...streams import CostModel, SimulatedStreams, Stream, Timeline


class Rig:
    """A toy ring of one layer, on simulated streams. Host block i is filled with the number i.

    A load or a save takes `copy_us`, attending to a buffer `attend_us`, and queueing either
    `launch_us`.
    """

    def __init__(
        self,
        buffers: int = 2,
        blocks: int = 6,
        *,
        copy_us: float = 40,
        attend_us: float = 30,
        launch_us: float = 0,
    ) -> None:
        check_positive(buffers=buffers, blocks=blocks)
        if not (0 < copy_us < math.inf and 0 < attend_us < math.inf):
            raise ValueError(f"Times must be above 0, not {copy_us} and {attend_us}.")
        costs = CostModel(
            launch_us=launch_us, copy_us=copy_us / 2, load_rate=math.inf, save_rate=math.inf
        )
        self.streams = SimulatedStreams(costs)
        ring = Ring(self.streams, max(buffers, 2), blocks, 4, Buffer(1, (1, 4), torch.float32))
        for pool in (ring.host, ring.staging):
            for tensor in pool.buffers.values():
                tensor[0] = torch.arange(blocks).view(-1, 1, 1, 1) if pool is ring.host else -1
        self.main, self.compute, self.offload = self.streams.main, ring.compute, ring.offload
        self.buffers, self.blocks = ring.buffers[0][:buffers], ring.blocks[0]
        self.attended: list[int] = []  # the number that each call of `attend` found in its buffer
        self._attend_us = attend_us

    def trace(self) -> AbstractContextManager[Timeline]:
        return self.streams.trace()

    def attend(self, buffer: StagingBuffer) -> None:
        """Queue a kernel on compute that reads the buffer. It waits for nothing."""
        if not isinstance(buffer, StagingBuffer):
            raise TypeError("attend takes a buffer. A block is in host memory, out of its reach.")
        number = int(buffer.tensors[0].max())
        self.attended.append(number)
        self.compute.run(f"attend to {number}", lambda: None, buffer.tensors, us=self._attend_us)

    def write(self, buffer: StagingBuffer, number: int, us: float = 30) -> None:
        """Queue a kernel on compute that fills the buffer with a number. It waits for nothing."""
        self.compute.run(
            f"write {number}", lambda: [tensor.fill_(number) for tensor in buffer.tensors], us=us
        )

    def busy(self, stream: Stream, us: float) -> None:
        """Queue other work that touches nothing of ours."""
        stream.run("other work", lambda: None, us=us)


def sample_timelines(costs: CostModel | None = None) -> tuple[Timeline, Timeline]:
    """Return one pass of a ring as a GPU ran it, and the same code run now on the simulator."""
    measured = Timeline.load(Path(__file__).with_name("measured_trace.json"))
    return measured, sample_trace(SimulatedStreams(costs))
