"""Lesson 22: recurrent state."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...cache.hybrid.rules import next_snapshot
from ...kernels.recurrent.reference import convolve_chunk, delta_step
from ..checking.exercise import (
    Case,
    Exercise,
    Fault,
    Mistake,
    Values,
    WrongShape,
    listed_case,
    named,
)
from ..checking.inputs import RandomInputs
from .causes import recurrent_state as rules
from .causes import with_causes
from .shared.solutions.reuse import rewind
from .shared.untouched import call_on_copies


def delta_cases(draws: RandomInputs) -> Iterator[Case]:
    examples: list[tuple[str, tuple[int, ...], int, Any, Any]] = [
        ("an empty state, with decay 1 and beta 1", (), 2, 1.0, 1.0),
        ("decay 1 and beta 1", (), 2, 1.0, 1.0),
        ("beta 0", (), 2, 0.5, 0.0),
        ("decay 1", (), 2, 1.0, 0.25),
        ("one head", (), 2, None, None),
        ("two requests of four heads", (2, 4), 2, None, None),
        ("axes that are all of size 3", (3, 3), 3, None, None),
    ]
    for name, lead, width, *fixed in examples:
        state = draws.normal(*lead, 3, width) * ("empty" not in name)
        decay, beta = (
            draws.normal(*lead).sigmoid() if each is None else torch.tensor(each) for each in fixed
        )
        q, k, v = draws.normal(*lead, 3), draws.normal(*lead, 3), draws.normal(*lead, width)
        args = {"state": state, "q": q, "k": normalize(k, dim=-1), "v": v}
        yield Case(name, args | {"decay": decay, "beta": beta})


def delta_oracle(
    state: Tensor, q: Tensor, k: Tensor, v: Tensor, decay: Tensor, beta: Tensor
) -> Values:
    decay, beta, k = decay[..., None, None], beta[..., None, None], k[..., None]
    state = decay * (torch.eye(3) - beta * k @ k.mT) @ state + beta * k @ v[..., None, :]
    return {"the new state": state, "out": (q[..., None, :] @ state)[..., 0, :]}


def convolution_cases(draws: RandomInputs) -> Iterator[Case]:
    for requests, tokens, taps, channels in [
        (1, 1, 2, 1),
        (1, 5, 3, 2),
        (2, 1, 4, 5),
        (3, 2, 4, 3),
    ]:
        tail, x = (
            draws.normal(requests, taps - 1, channels),
            draws.normal(requests, tokens, channels),
        )
        name = f"x {list(x.shape)} and {taps} taps"
        yield Case(name, {"tail": tail, "x": x, "weights": draws.normal(taps, channels)})


def convolution_oracle(tail: Tensor, x: Tensor, weights: Tensor) -> Values:
    inputs = torch.cat([tail, x], dim=1)
    out = torch.conv1d(inputs.mT, weights.T[:, None], groups=x.shape[2]).mT
    return {"out": out, "the new tail": inputs[:, 1 - len(weights) :]}


def rewind_cases(draws: RandomInputs) -> Iterator[Case]:
    for kept, length in [([0], 3), ([0, 4], 6), ([0, 4, 8], 7), ([8, 0, 4, 2], 4), ([0, 4], 0)]:
        tokens = [draws.integer(1, 99) for _ in range(10)]
        name = f"snapshots at {kept}, length {length}, tokens {tokens}"
        yield Case(name, {"kept": kept, "length": length, "tokens": tokens})


def _state_after(tokens: list[int]) -> Tensor:
    """This stand-in lists all that it has read."""
    return torch.tensor(tokens + [0] * (24 - len(tokens)))


def run_rewind(answer: Any, kept: list[int], length: int, tokens: list[int]) -> Values:
    snapshots, calls = {n: _state_after(tokens[:n]) for n in kept}, count()
    originals = snapshots.copy()

    def advance(state: Tensor, token: int) -> None:
        if state is None:
            raise Fault("advance was given None.", "it works in place, and returns nothing.")
        next(calls)
        state[min(int(state.count_nonzero()), len(state) - 1)] = token

    if not isinstance(state := answer(snapshots, tokens.copy(), length, advance), Tensor):
        cause = "advance works in place and returns nothing, and the state must be returned."
        raise Fault(f"It returned {state!r:.40}, not a state.", cause if state is None else None)
    if state.shape != (24,):
        raise WrongShape("It should return one state, shaped like a snapshot.")
    read = state[state != 0].tolist()
    state += 1
    for n in kept:
        if n not in snapshots:
            raise Fault(f"Snapshot {n} was removed.", "other requests will need it.")
        if not originals[n].equal(_state_after(tokens[:n])):
            cause = "the result is the snapshot's own tensor, which is then written to. Clone it."
            raise Fault(f"Snapshot {n} was changed, by it or by its caller's next step.", cause)
    return {"the tokens that the state has read": read, "the calls of advance": next(calls)}


def rewind_oracle(kept: list[int], length: int, tokens: list[int]) -> Values:
    calls = next(back for back in count() if length - back in kept)
    return {"the tokens that the state has read": tokens[:length], "the calls of advance": calls}


def snapshot_cases(draws: RandomInputs) -> Iterator[Case]:
    for computed, prompt_len, shared, every, size in [
        (0, 11, 0, 8, 4),
        (0, 12, 0, 8, 4),
        (0, 13, 0, 8, 4),
        (0, 24, 10, 8, 4),
        (0, 24, 12, 8, 4),
        (8, 24, 10, 8, 4),
        (20, 24, 10, 8, 4),
        (32, 24, 10, 8, 4),
        (13, 50, 40, 3, 4),
        (0, 3, 2, 2, 4),
        (5, 9, 7, 20, 1),
        (draws.integer(40, 900), 30, 7, draws.integer(2, 9), 3),
    ]:
        sizes = {"shared": shared, "every": every, "page_size": size}
        yield listed_case(computed=computed, prompt_len=prompt_len, **sizes)


def snapshot_oracle(computed: int, **sizes: int) -> Values:
    return {"the length": next(n for n in count(computed + 1) if rules.reason_to_keep(n, **sizes))}


def run_delta(answer: Any, **args: Tensor) -> Values:
    return named(call_on_copies(answer, **args), "out", "the new state")


EXERCISES = [
    Exercise(
        solution=delta_step,
        lesson=22,
        cases=delta_cases,
        run=run_delta,
        oracle=delta_oracle,
        mistakes=(
            Mistake(
                "v is added to what the state answers to k. Only the difference may be written.",
                {"(v - (k[..., None] * state).sum(dim=-2))": "v"},
            ),
            Mistake("the state never fades: decay is not used.", {" * decay[..., None, None]": ""}),
            Mistake(
                "the answer to k moves all the way to v: beta is not used.",
                {"beta[..., None] * ": ""},
            ),
        ),
    ),
    Exercise(
        solution=convolve_chunk,
        lesson=22,
        cases=convolution_cases,
        run=lambda answer, **args: named(call_on_copies(answer, **args), "out", "the new tail"),
        oracle=convolution_oracle,
        axes={
            "out": ("request", "token", "channel"),
            "the new tail": ("request", "row", "channel"),
        },
        mistakes=(
            Mistake(
                "the taps are in reverse. The first row weighs the oldest input.",
                {"enumerate(weights)": "enumerate(weights.flip(0))"},
            ),
            Mistake(
                "the new tail is taken from x alone. A short chunk keeps some of the old tail.",
                {"inputs[:, tokens:]": "x[:, -tail.shape[1] :]"},
            ),
            Mistake(
                "every chunk starts from zeros, as only a request's first should. Use the tail.",
                {"[tail, x]": "[tail * 0, x]"},
            ),
        ),
    ),
    Exercise(
        solution=rewind,
        lesson=22,
        cases=rewind_cases,
        run=run_rewind,
        oracle=rewind_oracle,
        mistakes=(
            Mistake(
                "it always starts from the empty state. A later snapshot would save calls.",
                {"start = max(": "start = min("},
            ),
            Mistake(
                "it starts from the latest snapshot of all. One that has read too much is no use.",
                {" if kept <= length": ""},
            ),
            Mistake(
                "the tokens that the snapshot has read are fed again.",
                {"tokens[start:length]": "tokens[:length]"},
            ),
        ),
    ),
    Exercise(
        solution=next_snapshot,
        lesson=22,
        cases=snapshot_cases,
        run=lambda answer, **args: {"the length": answer(*args.values())},
        oracle=snapshot_oracle,
        mistakes=(
            Mistake(
                "a state is kept at the very end of a prompt. The same prompt could not use it, "
                "since its last token must be computed for the logits.",
                {"prompt_len - 1, shared": "prompt_len, shared"},
            ),
            Mistake(
                "`computed` itself may be returned. The next snapshot lies above it.",
                {"if length > computed": "if length >= max(computed, 1)"},
            ),
            Mistake(
                "no state is kept where the prompts part, at the last boundary within `shared`.",
                {"prompt_len - 1, shared": "prompt_len - 1, 0"},
            ),
        ),
    ),
]
EXERCISES = with_causes(EXERCISES, rules)
