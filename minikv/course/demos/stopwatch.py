"""What lesson 18 times: a toy device anywhere, and a learner's kernels on a real one."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle

import torch

from ...bench.results import require_close
from ...bench.roofline import attention_work
from ...bench.timing import FLUSH_BYTES, time_call
from ...bench.workloads import Shape, make_workload
from ...kernels import KernelParts, decode_attention, extend_attention

SHAPES = [Shape(16, 1, 8192, 32, 8), Shape(16, 1, 8192, 32, 4), Shape(2, 1024, 4096, 32, 8)]


class ToyDevice:
    """A GPU with one kernel, and a simulated clock in microseconds.

    The kernel takes COLD_US, or WARM_US if its data is in L2, and then each `noise` in turn more.
    """

    COLD_US, WARM_US, FLUSH_US, COMPILE_US, LAUNCH_US = 100, 40, 60, 2_000_000, 5

    def __init__(self, noise: Sequence[float] = (0,), compiled: bool = False) -> None:
        self._noise, self._compiled, self._warm = cycle(noise), compiled, False
        self._host = self._device = 0.0

    def call(self) -> None:
        if not self._compiled:
            self._compiled, self._host = True, self._host + self.COMPILE_US
        self._queue((self.WARM_US if self._warm else self.COLD_US) + next(self._noise))
        self._warm = True

    def flush(self) -> None:
        self._queue(self.FLUSH_US)
        self._warm = False

    def synchronize(self) -> None:
        self._host = max(self._host, self._device)

    def now(self) -> float:
        return self._host

    def _queue(self, us: float) -> None:
        self._device = max(self._device, self._host) + us
        self._host += self.LAUNCH_US


def time_attention(parts: KernelParts) -> list[tuple[int, int, float]]:
    """Check and time decode and extend on this GPU, and return each shape's (bytes, flops, µs).

    A shape is shortened until its cache takes no more than an eighth of the free memory.
    """
    if not torch.cuda.is_available():
        raise RuntimeError("There is no GPU to time; the interpreter's speed says nothing of one.")
    device, points = torch.device("cuda"), []
    for shape in SHAPES:
        room = (torch.cuda.mem_get_info(device)[0] - FLUSH_BYTES) // 8
        while _work(shape)[0] > room and shape.total > 64:
            shape = shape._replace(total=shape.total // 2, new=max(shape.new // 2, 1))
        work = make_workload(shape, device)
        attend = decode_attention if shape.new == 1 else extend_attention
        arguments = (work.q, work.k_cache, work.v_cache, work.batch)
        call = partial(attend, *arguments, parts=parts, backend="triton")
        require_close("Your kernel", call()[0], attend(*arguments, backend="torch")[0], shape)
        points.append((*_work(shape), time_call(call, device, brief=True).us))
    return points


def _work(shape: Shape) -> tuple[int, int]:
    sizes = (shape.total, shape.new, shape.heads, shape.kv_heads, shape.width)
    nbytes, flops = attention_work(*sizes, itemsize=2)
    return shape.requests * nbytes, shape.requests * flops
