import pytest
import torch

from minikv.bench import serving, speculation
from minikv.bench.replies import Job, check_replies
from minikv.bench.results import WrongResultError
from minikv.engine import Engine, ModelError, Sampler
from minikv.models.config import read_config
from minikv.models.llama import Llama
from tests.engine.models import reference_llama, token_ids


def test_every_load_is_checked_and_timed():
    loads = [load._replace(runs=2) for load in serving.LOADS]
    rows = list(serving.serving_rows("serving", loads, torch.device("cpu")))
    assert [(row["case"], row["peer"]) for row in rows] == [
        (x.name, "no overlap") for x in serving.LOADS
    ]
    assert rows[0]["tokens"] == 8 and all(row["ours_us"] > 0 < row["bytes"] for row in rows)


def test_a_load_gets_the_best_of_its_own_runs_but_never_the_first(monkeypatch):
    real = serving.our_runs

    def scripted(*args, overlap):
        runs, sizes = real(*args, overlap=overlap)
        seconds = [1, 6, 4, 5, 2, 9] if overlap else [1, 3, 8, 7, 1, 2]
        return list(zip(seconds, (replies for _, replies in runs), strict=True)), sizes

    monkeypatch.setattr(serving, "our_runs", scripted)
    loads = [serving.LOADS[0]._replace(runs=4), serving.LOADS[1]._replace(runs=2)]
    rows = serving.serving_rows("serving", loads, torch.device("cpu"))
    assert [(row["ours_us"], row["peer_us"]) for row in rows] == [(4e6, 3e6), (9e6, 2e6)]


def test_a_shared_prefix_counts_once():
    job = serving.make_job(serving.Load("", 3, (1, 1), (2, 2), shared=32), 10**6, 0, 1)
    assert serving.least_bytes(job, 0, 1) == 2 * 32 + 3 * (1 + 2)


def test_the_least_bytes():
    # Three steps. The first request writes 2 tokens, then touches 3 and 4; the second writes 1.
    assert serving.least_bytes(Job("", [[0, 0], [0]], [3, 1]), 1000, 1) == 3000 + 9 + 1


@pytest.mark.parametrize(
    ("temperature", "top_p", "told"),
    [
        (0.6, 0.5, None),
        (0, 1, "model's odds"),
        (0.3, 0.5, "model's odds"),
        (0.6, 1, "outside top-p"),
    ],
)
def test_replies_that_were_sampled_otherwise_are_noticed(temperature, top_p, told):
    rival = reference_llama()
    model = Llama(read_config(rival.config.to_dict()), lambda name, *_: rival.state_dict()[name])
    job, engine = (
        Job("it", [token_ids(4, seed) for seed in range(8)], [40] * 8, 0.6, 0.5),
        Engine(model, 4),
    )
    replies = [
        list(engine.generate(prompt, 40, sampler=Sampler(temperature, top_p, seed)))
        for seed, prompt in enumerate(job.prompts)
    ]
    if told is None:
        assert check_replies("minikv", replies, job, rival) is None
    else:
        with pytest.raises(WrongResultError, match=told):
            check_replies("minikv", replies, job, rival)


def test_speculation_without_the_model_says_what_it_ran(monkeypatch):
    def missing(*_, **__):
        raise ModelError

    monkeypatch.setattr(speculation, "find_model", missing)
    monkeypatch.setattr(speculation, "NEW_TOKENS", 9)
    rows = list(speculation.speculation_rows(torch.device("cpu")))
    assert [(row["case"][:11], row["tokens"]) for row in rows] == [("tiny-random", 9)] * 2
