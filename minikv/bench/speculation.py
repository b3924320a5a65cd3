"""The speculation suite: n-gram drafts beside plain decoding, on two CPU threads."""

import statistics
import time
from collections.abc import Iterator

import torch

from ..engine import LLM, ModelError, NgramDraft
from ..engine.llm import DEFAULT_MODEL
from ..models.checkpoint import find_model
from ..models.tiny import TINY
from .generation import PAGE_SIZE, RUNS, two_threads
from .machine import describe_machine
from .results import Row, WrongResultError, described, timed_row
from .timing import Timing

CODE = """def mean(values):
    total = 0
    for value in values:
        total = total + value
    return total / len(values)


def variance(values):
    centre = mean(values)
    total = 0
    for value in values:
        total = total + (value - centre) ** 2
    return total / len(values)
"""
PROMPTS = {
    "edit a function": f"Add a docstring to each function, and show all the code.\n\n{CODE}",
    "answer a question": "Why is the sky blue?",
}
NEW_TOKENS = 96


def speculation_rows(_: torch.device) -> Iterator[Row]:
    try:
        name, model = "SmolLM2-135M", str(find_model(DEFAULT_MODEL, download=False))
    except ModelError:
        name = model = TINY
    plain, drafting = (
        LLM(model, device="cpu", cache_tokens=1024, drafter=d) for d in (None, NgramDraft())
    )
    for case, prompt in PROMPTS.items():
        with two_threads():
            runs = [[_run(llm, prompt) for llm in (drafting, plain)] for _ in range(1 + RUNS)]
        if len({tuple(tokens) for pair in runs for _, tokens in pair}) != 1:
            raise WrongResultError(f"Speculation changed the tokens for {case!r}.")
        ours, theirs = (statistics.median(pair[side][0] for pair in runs[1:]) for side in (0, 1))
        times = Timing(ours, ours), Timing(theirs, theirs)
        yield timed_row("speculation", f"{name}, {case}", "plain decoding", *times) | {
            **described(plain.model.device, plain.model.dtype, PAGE_SIZE),
            "tokens": len(runs[0][0][1]),
            "machine": describe_machine(plain.model.device),
        }


def _run(llm: LLM, prompt: str) -> tuple[float, list[int]]:
    llm.reset_prefix_cache()
    start, reply = time.perf_counter(), llm.stream(prompt, NEW_TOKENS, chat=True)
    reply.read()
    return 1e6 * (time.perf_counter() - start), reply.tokens
