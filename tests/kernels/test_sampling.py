"""Both back ends pick the token that a sort in plain Python does."""

import math
import random
from itertools import accumulate

import pytest
import torch

from minikv.kernels.sampling import launch
from minikv.kernels.sampling.launch import sample_tokens
from minikv.kernels.sampling.reference import Sampling
from tests.oracle import randn


def pick(logits, temperature, top_k, top_p, draw):
    order = sorted(range(len(logits)), key=lambda token: -logits[token])
    if not temperature:
        return order[0]
    order = order[: top_k or None]
    odds = [math.exp((logits[token] - logits[order[0]]) / temperature) for token in order]
    limit, before = top_p * sum(odds), accumulate(odds, initial=0)
    kept = sorted((t, p) for t, p, b in zip(order, odds, before, strict=False) if p and b < limit)
    ends = list(accumulate(p for _, p in kept))
    return next(t for (t, _), end in zip(kept, ends, strict=True) if end > draw * ends[-1])


def random_samplings(count):
    dice = random.Random(0)
    choices = [(0, 0.3, 1, 2.5), (0, 0, 1, 7, 10**6), (1, 1, 0.9301, 0.3101, 1e-9)]
    return [Sampling(*map(dice.choice, choices), dice.random()) for _ in range(count)]


@pytest.mark.parametrize("vocab_size", [1, 97, 300])
def test_any_settings_with_ties_and_masked_tokens(backend, device, vocab_size, monkeypatch):
    monkeypatch.setattr(launch, "TILE", 128)
    logits = 3 * randn(4, vocab_size, device=device)
    logits[1] = logits[1].round()
    logits[2, 1::2] = -math.inf
    logits[3] = 1000
    samplings, rows = random_samplings(32), [i % 4 for i in range(32)]
    expected = [pick(logits[r].tolist(), *s) for r, s in zip(rows, samplings, strict=True)]
    assert sample_tokens(logits, rows, samplings, backend).tolist() == expected


@pytest.mark.gpu
def test_a_real_vocabulary_in_bfloat16(needs_triton, device):
    logits, samplings = (
        (3 * randn(24, 151_936, device=device)).bfloat16().float(),
        random_samplings(24),
    )
    expected = [pick(row, *s) for row, s in zip(logits.tolist(), samplings, strict=True)]
    assert sample_tokens(logits, list(range(24)), samplings, "triton").tolist() == expected


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_edges(backend, device):
    nan, inf = math.nan, math.inf
    rows = [[0, nan, 1], [0, inf, 1], [-inf] * 3, [-inf, 0, -inf], [0, 2, 1]]
    logits = torch.tensor(rows, device=device)
    for sampling in (Sampling(), Sampling(1e-300, 0, 1, 0.5), Sampling(1, 1, 0.5, 1 - 2**-53)):
        tokens = sample_tokens(logits, list(range(5)), [sampling] * 5, backend)
        assert tokens.tolist() == [-1, -1, -1, 1, 1]
