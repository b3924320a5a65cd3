"""Streams that run at a pace of the test's choosing, on whichever device there is."""

import random

import torch

from minikv.streams import CudaStreams, streams_for

CYCLES_PER_US = 1500


def delay(streams, stream, us):
    on_gpu = isinstance(streams, CudaStreams)
    stream.run("delay", lambda: on_gpu and torch.cuda._sleep(int(us * CYCLES_PER_US)), us=us)


class JitteryStreams(CudaStreams):
    """Some items start late: later than the host takes to queue the next few."""

    def __init__(self, seed=0, most_us=4000):
        super().__init__()
        self.most_us = most_us
        self.random = random.Random(seed)

    def _run(self, stream, work, action, reads, writes):
        if self.random.random() < 0.25:
            with torch.cuda.stream(self._raw(stream)):
                torch.cuda._sleep(self.random.randrange(self.most_us * CYCLES_PER_US))
        return super()._run(stream, work, action, reads, writes)


def fresh_streams(device, most_us=4000):
    return JitteryStreams(most_us=most_us) if device.type == "cuda" else streams_for(device)
