"""Conversations through a pipeline, and the dense attention that they must equal."""

import torch

from minikv.cache import Buffer
from minikv.offload import Pipeline, Ring
from tests.jitter import delay

BLOCK, LAYERS, HEADS, KV_HEADS, WIDTH = 8, 2, 4, 2, 16


def make_pipeline(streams, ring_size, blocks=24, dtype=torch.float32, parts=None):
    ring = Ring(streams, ring_size, blocks, BLOCK, Buffer(LAYERS, (KV_HEADS, WIDTH), dtype))
    for pool in (ring.host, ring.staging):
        for buffer in pool.buffers.values():
            buffer.fill_(torch.nan)
    streams.synchronize()
    return Pipeline(ring, parts=parts)


class Conversation:
    def __init__(self, pipeline, length, seed=0):
        self.pipeline, self.request, self.outs = pipeline, pipeline.table.add(), []
        generator, like = torch.Generator().manual_seed(seed), pipeline.ring.staging["k"]
        self.q, self.k, self.v = (
            torch.randn(LAYERS, length, heads, WIDTH, generator=generator).to(like)
            for heads in (HEADS, KV_HEADS, KV_HEADS)
        )

    def feed(self, *counts):
        table = self.pipeline.table
        for count in counts:
            start = table.seq_lens[self.request]
            table.extend({self.request: count})
            for piece in self.pipeline.plan(self.request, count):
                new = slice(start, start := start + piece.tokens)
                layers = [
                    self.pipeline.attend(
                        piece, i, *(x[i, new].clone() for x in (self.q, self.k, self.v))
                    )
                    for i in range(LAYERS)
                ]
                self.outs.append(torch.stack(layers))
        return self

    def result(self):
        return torch.cat(self.outs, dim=1)

    def dense(self):
        q, k, v = (x.cpu().double().transpose(1, 2) for x in (self.q, self.k, self.v))
        k, v = (x.repeat_interleave(HEADS // KV_HEADS, dim=1) for x in (k, v))
        future = torch.ones(q.shape[2], q.shape[2]).triu(1).bool()
        weights = (q @ k.mT / WIDTH**0.5).masked_fill(future, -torch.inf).softmax(dim=-1)
        return (weights @ v).transpose(1, 2)

    def verify(self, tolerance=2e-5):
        got = self.result().cpu().double()
        expected = self.dense()[:, : got.shape[1]]
        torch.testing.assert_close(got, expected, atol=tolerance, rtol=tolerance)


def busy_day(pipeline):
    """Two requests take turns, one leaves with a load queued, and its blocks are written over."""
    ring, table = pipeline.ring, pipeline.table
    a, b = Conversation(pipeline, 48, seed=1), Conversation(pipeline, 16, seed=2)
    a.feed(BLOCK)
    b.feed(3)
    a.feed(30, 1)
    b.feed(1)
    a.feed(1, 1, 7)
    b.feed(12)
    delay(ring.streams, ring.transfers[0], 100)
    pipeline.parts.load_block(ring.buffers[0][0], ring.blocks[0][table.pages[a.request][0]])
    for conversation in (b, a):
        pages = table.pages[conversation.request].copy()
        table.release(conversation.request)
        ring.streams.on_host("reuse", writes=[ring.host["k"][:, page] for page in pages])
    return a, b
