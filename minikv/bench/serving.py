"""The serving suite: `generate_batch` on a small model, beside mini-sglang's offline engine."""

import json
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import accumulate, pairwise
from os.path import commonprefix
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

from ..engine import LLM
from ..kernels.views import ceil_div
from ..models.llama import Llama
from ..models.tiny import character_tokenizer
from .generation import PAGE_SIZE, TOKEN_BUDGET
from .replies import Job, Replies, check_replies
from .results import Row, described, timed_row
from .timing import Timing
from .workloads import bench_dtype

QWEN3 = {
    "num_hidden_layers": 28, "hidden_size": 1024, "intermediate_size": 3072, "head_dim": 128,
    "num_attention_heads": 16, "num_key_value_heads": 8, "vocab_size": 151_936,
    "tie_word_embeddings": True, "max_position_embeddings": 40_960,
}  # fmt: skip
SMALL = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64, "vocab_size": 500}

Run = tuple[float, Replies]  # seconds


class Load(NamedTuple):
    name: str
    requests: int
    prompt: tuple[int, int]  # the least and the most tokens
    reply: tuple[int, int]
    temperature: float = 0.0
    top_p: float = 1.0
    shared: int = 0  # tokens that stand before every prompt
    runs: int = 8  # the first compiles and captures, and the best of the others counts


LOADS = [
    Load("single", 1, (512, 512), (256, 256)),
    Load("even", 64, (512, 512), (64, 64)),
    Load("even, temperature 0.8, top-p 0.9", 64, (512, 512), (64, 64), 0.8, 0.9),
    Load("ragged", 256, (100, 1024), (100, 1024), runs=3),
    Load("ragged, temperature 0.6", 256, (100, 1024), (100, 1024), 0.6, runs=3),
]
SHARED = Load("shared prefix", 128, (128, 128), (128, 128), shared=8192, runs=3)


@contextmanager
def small_qwen(device: torch.device) -> Iterator[tuple[Any, Path, Llama]]:
    """Yield transformers' model with random weights, a folder that holds it, and minikv's."""
    from transformers import AutoModelForCausalLM, Qwen3Config

    config = Qwen3Config(**QWEN3 if device.type == "cuda" else QWEN3 | SMALL)
    torch.manual_seed(0)
    with device:
        referee = AutoModelForCausalLM.from_config(config, dtype=bench_dtype(device)).eval()
    with TemporaryDirectory() as name:
        referee.save_pretrained(folder := Path(name))
        character_tokenizer().save_pretrained(folder)
        yield (
            referee,
            folder,
            LLM(folder, device=device, dtype=referee.dtype, cache_tokens=16).model,
        )


def serving_rows(suite: str, loads: list[Load], device: torch.device) -> Iterator[Row]:
    """Without mini-sglang, the peer is minikv with its overlap switched off."""
    on_gpu, dtype = device.type == "cuda", bench_dtype(device)
    with small_qwen(device) as (referee, folder, model):
        jobs = [
            make_job(load, model.config.vocab_size, seed, 1 if on_gpu else 32)
            for seed, load in enumerate(load for load in loads for _ in range(load.runs))
        ]
        ours, sizes = our_runs(folder, jobs, device, overlap=True)
        if on_gpu and find_spec("minisgl"):
            peer, theirs = "mini-sglang", _their_runs(folder, jobs)
        else:
            peer, (theirs, _) = "no overlap", our_runs(folder, jobs, device, overlap=False)
    for first, end in pairwise(accumulate((load.runs for load in loads), initial=0)):
        job, timings = jobs[end - 1], []
        for contender, runs in (("minikv", ours), (peer, theirs)):
            check_replies(contender, runs[end - 1][1], job, referee)
            us = 1e6 * min(seconds for seconds, _ in runs[first + 1 : end])
            timings.append(Timing(us, us))
        yield timed_row(suite, job.name, peer, timings[0], timings[1]) | {
            **described(device, dtype, PAGE_SIZE),
            "tokens": sum(job.lengths),
            "bytes": least_bytes(job, *sizes),
        }


def make_job(load: Load, vocab_size: int, seed: int, shrink: int) -> Job:
    """A load always has the same lengths, and the seed gives it prompts that no cache has seen."""
    shapes, tokens, count = random.Random(0), random.Random(seed), ceil_div(load.requests, shrink)
    prompts, replies = (
        [shapes.randint(*span) // shrink for _ in range(count)]
        for span in (load.prompt, load.reply)
    )
    prefix = tokens.choices(range(vocab_size), k=load.shared // shrink)
    ids = [prefix + tokens.choices(range(vocab_size), k=length) for length in prompts]
    return Job(load.name, ids, replies, load.temperature, load.top_p)


def least_bytes(job: Job, weights: int, per_token: int) -> int:
    """Every step reads the weights, a prompt is written once, and a decode reads all before it."""
    steps = max(job.lengths)
    tokens = sum(
        new * len(prompt) + new * (new - 1) // 2
        for prompt, new in zip(job.prompts, job.lengths, strict=True)
    )
    return steps * weights + (tokens - steps * _repeated(job)) * per_token


def _repeated(job: Job) -> int:
    """Count the tokens of a shared prefix that need be neither stored nor read again."""
    shared = len(commonprefix(job.prompts))  # noqa: RUF071
    return shared // PAGE_SIZE * PAGE_SIZE * (len(job.prompts) - 1)


def our_runs(
    folder: Path, jobs: list[Job], device: torch.device, overlap: bool
) -> tuple[list[Run], tuple[int, int]]:
    tokens = max(
        sum(len(p) + PAGE_SIZE for p in job.prompts) + sum(job.lengths) - _repeated(job)
        for job in jobs
    )
    llm, runs = LLM(folder, device=device, dtype=bench_dtype(device), cache_tokens=tokens), []
    llm.engine.core.overlap = overlap
    for job in jobs:
        settings: dict[str, Any] = {"temperature": job.temperature, "top_p": job.top_p, "seed": 0}
        start = time.perf_counter()
        results = llm.generate_batch(
            job.prompts, job.lengths, **settings, token_budget=TOKEN_BUDGET, progress=False
        )
        runs.append((time.perf_counter() - start, [r.tokens for r in results.requests]))
    return runs, (llm.model.nbytes, llm.engine.bytes_per_token)


def _their_runs(folder: Path, jobs: list[Job]) -> list[Run]:
    torch.cuda.empty_cache()  # it sizes its pool from the memory that is free
    given = json.dumps({"token_budget": TOKEN_BUDGET, "jobs": jobs})
    (folder / "jobs.json").write_text(given, encoding="utf-8")
    command = [sys.executable, "-m", "minikv.bench.mini_sglang", str(folder)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"mini-sglang failed: {done.stderr.strip().splitlines()[-1:]}")
    return json.loads((folder / "replies.json").read_bytes())
