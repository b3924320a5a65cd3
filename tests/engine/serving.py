"""Models and prompts for the tests of the server, and what each prompt gives alone."""

import functools

import torch

from minikv.engine import Draft, Engine, Llama, Sampler
from minikv.models.tiny import TINY_CONFIG

OPENING = [(5 * i * i + 3 * i) % 90 for i in range(35)]

PROMPTS = [
    [*OPENING, 1, 2, 3],
    [7],
    [*OPENING, 4],
    OPENING[::-1][:21],
    [*OPENING, 1, 2, 3],
    OPENING[:32],
    [60, 61],
]

NEW = 14


@functools.cache
def models(device):
    """The draft is the target with noise added, so that it is often right, but not always."""

    def reader(noise):
        weights, extra = torch.Generator().manual_seed(0), torch.Generator().manual_seed(1)

        def read(name, *shape):
            value = torch.randn(shape, generator=weights) + noise * torch.randn(
                shape, generator=extra
            )
            if "norm" in name:
                return (1 + value / 10).to(device)
            # With a small embedding, a random model would say one token again and again.
            return (value if "embed" in name else value * shape[1] ** -0.5).to(device)

        return read

    return Llama(TINY_CONFIG, reader(0)), Llama(TINY_CONFIG, reader(0.16))


@functools.cache
def alone(device, prompt, count=NEW, seed=None):
    sampler = None if seed is None else Sampler(1.0, seed=seed)
    return list(Engine(models(device)[0], 8).generate(prompt, count, sampler=sampler))


def poisoned(device, page_size, tokens=512, tree=None):
    target, small = models(device)
    engine = Engine(target, tokens // page_size, page_size, draft=tree and Draft(small, *tree))
    for buffer in engine.pool.buffers.values():
        buffer.fill_(torch.nan)
    return engine


def finish(server, requests, device):
    while server.busy:
        server.step()
        server.engine.table.check()
        for buffer in server.engine.pool.buffers.values():
            buffer[:, server.engine.table.allocator.free_pages()] = torch.nan
    for request in requests:
        prompt = tuple(request.ids[: request.prompt_len])
        assert request.tokens == alone(device, prompt, request.max_new_tokens)
    assert server.engine.table.available == server.engine.table.num_pages
