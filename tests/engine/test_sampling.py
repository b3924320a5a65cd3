import math

import pytest
import torch

from minikv.engine import Sampler
from tests.oracle import refused

ODDS = [0.15, 0.5, 0.05, 0.3, 0.0]
LOGITS = torch.tensor(ODDS).log() + 1000


def draws(sampler, count=40, logits=LOGITS):
    return [sampler(logits) for _ in range(count)]


@pytest.mark.parametrize(
    "options", [{}, {"top_p": 0.9}, {"temperature": 1e-300}, {"temperature": 5, "top_p": 1e-9}]
)
def test_greedy_and_its_limits(options):
    assert set(draws(Sampler(**options, seed=0))) == {1}


@pytest.mark.parametrize(
    ("temperature", "top_p", "kept"),
    [
        (1, 1, [0, 1, 2, 3]),
        (0.5, 1, [0, 1, 2, 3]),
        (1, 0.6, [1, 3]),  # the token that crosses top_p stays
        (1, 0.81, [0, 1, 3]),
        (3, 0.7, [0, 1, 3]),  # top_p counts the odds after the temperature
    ],
)
def test_tokens_come_as_often_as_they_should(temperature, top_p, kept):
    count = 2000
    weights = [odds ** (1 / temperature) * (token in kept) for token, odds in enumerate(ODDS)]
    tokens = draws(Sampler(temperature, top_p, seed=0), count)
    for token, weight in enumerate(weights):
        share = weight / sum(weights)
        deviation = math.sqrt(count * share * (1 - share))
        assert abs(tokens.count(token) - count * share) <= 4 * deviation


def test_only_the_seed_decides_the_draws(device):
    state = torch.get_rng_state()
    first = draws(Sampler(1, seed=0))
    assert draws(Sampler(1, seed=0), logits=LOGITS.to(device)) == first
    assert draws(Sampler(1, seed=1)) != first
    assert draws(Sampler(1)) != draws(Sampler(1))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_logits_that_are_not_numbers_give_no_token(temperature, value):
    with refused(ValueError, "The logits hold NaN or infinity"):
        Sampler(temperature)(torch.tensor([0.0, value, 1.0]))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("temperature", value) for value in (-0.1, math.nan, math.inf, "1", None)),
        *(("top_p", value) for value in (0, 1.1, math.nan, None)),
        *(("seed", value) for value in (-1, 2**64, 1.5, "1")),
    ],
)
def test_refusals(name, value):
    with refused(ValueError, f"{name} must be"):
        Sampler(**{name: value})
