"""The engine and cpu suites: whole requests, prefill and decode, beside transformers' generate."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from ..engine import Engine, Llama, ModelError, Server
from ..engine.llm import DEFAULT_MODEL
from ..models.checkpoint import find_model
from ..models.config import read_config
from .machine import describe_machine
from .replies import Job, Replies, check_replies
from .results import Row, described, timed_row
from .timing import Timing
from .workloads import bench_dtype

PAGE_SIZE, TOKEN_BUDGET, RUNS = 16, 8192, 3
LLAMA = {
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128_256,
    "max_position_embeddings": 2**18,
}
SMALL = {"num_hidden_layers": 2, "hidden_size": 256, "intermediate_size": 512, "vocab_size": 1000}
SMOLLM2 = {
    "num_hidden_layers": 30, "hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49_152,
    "num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": True,
}  # fmt: skip


def engine_rows(device: torch.device) -> Iterator[Row]:
    on_gpu = device.type == "cuda"
    rival, model = random_pair(LLAMA if on_gpu else LLAMA | SMALL, device)
    even, mixed = jobs(model.config.vocab_size, 1 if on_gpu else 16)
    for job in (even, mixed):
        peers = {"transformers generate": partial(rival_replies, rival, job)}
        if on_gpu and job is even:
            static = partial(rival_replies, rival, job, cache_implementation="static")
            peers["transformers, compiled static cache"] = static
        yield from _rows("engine", job, rival, model, peers)


def cpu_rows(_: torch.device) -> Iterator[Row]:
    from transformers import AutoModelForCausalLM

    cpu = torch.device("cpu")
    try:
        folder = find_model(DEFAULT_MODEL, download=False)
        rival = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        name, model = "SmolLM2-135M", _twin_of(rival)
    except ModelError:
        name, (rival, model) = "SmolLM2-135M's shape with random weights", random_pair(SMOLLM2, cpu)
    prompt = torch.randint(100, 10_000, [32], generator=torch.Generator().manual_seed(0)).tolist()
    job = Job(f"{name}, 32 + 32 tokens", [prompt], [32])
    with two_threads():
        peers = {"transformers generate": partial(rival_replies, rival, job)}
        rows = list(_rows("cpu", job, rival, model, peers))
    yield from (row | {"machine": describe_machine(cpu)} for row in rows)


@contextmanager
def two_threads() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def jobs(vocab_size: int, shrink: int) -> tuple[Job, Job]:
    generator = torch.Generator().manual_seed(0)

    def draw(low: int, high: int, count: int) -> list[int]:
        return torch.randint(low, high, [count], generator=generator).tolist()

    count, length, new = 64 // shrink, 512 // shrink, 64 // shrink
    prompts = [draw(1, vocab_size, length) for _ in range(count)]
    opening = draw(1, vocab_size, length)
    shared = [opening + draw(1, vocab_size, own) for own in draw(length // 16, length + 1, count)]
    name = f"{count} x ({length} shared + {length // 16} to {length}) + {new // 4} to {2 * new}"
    return (
        Job(f"{count} x {length} + {new}", prompts, [new] * count),
        Job(name, shared, draw(new // 4, 2 * new + 1, count)),
    )


def random_pair(sizes: dict[str, Any], device: torch.device) -> tuple[Any, Llama]:
    """Return transformers' Llama with random weights, and ours with the same."""
    from transformers import AutoModelForCausalLM, LlamaConfig

    torch.manual_seed(0)
    with device:
        rival = AutoModelForCausalLM.from_config(LlamaConfig(**sizes), dtype=bench_dtype(device))
    return rival.eval(), _twin_of(rival)


def our_replies(engine: Engine, job: Job) -> Replies:
    engine.reset_prefix_cache()  # no run may reuse the prefixes of the one before
    server = Server(engine, token_budget=TOKEN_BUDGET, stop_tokens=())
    requests = [server.add(*each) for each in zip(job.prompts, job.lengths, strict=True)]
    server.run()
    return [request.tokens for request in requests]


def rival_replies(rival: Any, job: Job, **options: Any) -> Replies:
    """generate takes a rectangle, so prompts are padded and every reply is as long as any."""
    longest = max(map(len, job.prompts))
    ids = torch.tensor([[0] * (longest - len(p)) + p for p in job.prompts], device=rival.device)
    rival.generation_config.eos_token_id = None
    out = rival.generate(
        ids, attention_mask=(ids != 0).long(), max_new_tokens=max(job.lengths), do_sample=False,
        pad_token_id=0, **options,
    )  # fmt: skip
    return [row[:n] for row, n in zip(out[:, longest:].tolist(), job.lengths, strict=True)]


def _twin_of(rival: Any) -> Llama:
    weights = rival.state_dict()
    return Llama(read_config(rival.config.to_dict()), lambda name, *_: weights[name])


def _rows(suite: str, job: Job, rival: Any, model: Llama, peers: dict[str, Any]) -> Iterator[Row]:
    pages = sum(
        -(-(len(p) + n) // PAGE_SIZE) for p, n in zip(job.prompts, job.lengths, strict=True)
    )
    engine = Engine(model, pages, PAGE_SIZE)
    calls = {"minikv": partial(our_replies, engine, job), **peers}
    if engine.graphs:
        calls["eager"] = partial(our_replies, Engine(model, pages, PAGE_SIZE, graphs=False), job)
    for name, call in calls.items():
        check_replies(name, call(), job, rival)
    # They take turns, so that a spell of noise on the machine falls on all of them.
    rounds = [{name: _microseconds(call) for name, call in calls.items()} for _ in range(RUNS)]
    us = {name: statistics.median(times[name] for times in rounds) for name in calls}
    ours = Timing(us["minikv"], us.get("eager", us["minikv"]))
    for peer in peers:
        yield timed_row(suite, job.name, peer, ours, Timing(us[peer], us[peer])) | {
            **described(model.device, model.dtype, PAGE_SIZE),
            "tokens": sum(job.lengths),
        }


def _microseconds(call: Callable[[], Replies]) -> float:
    """The replies are Python lists, so the device has finished when they are there."""
    start = time.perf_counter()
    call()
    return 1e6 * (time.perf_counter() - start)
