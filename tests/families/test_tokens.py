"""Every model type gives transformers' uncached tokens, whatever the engine does with it."""

import re
from pathlib import Path

import pytest
import torch

from minikv.engine import LLM, HostCache, Server
from minikv.engine.llm import make_engine
from minikv.models.families import FAMILIES
from tests.engine.models import token_ids
from tests.families.checkpoints import CHANGES, WINDOW, assert_right, logprobs

# One of each kind of cache is scored on Triton in the quick suite.
KINDS = ["gpt_oss", "deepseek_v32", "qwen3_next"]
NAMED = ["deepseek_v3", "gemma2", "gemma3_text", "mistral", "phi3", "qwen3_5_text", "qwen3_moe"]
NAMED += ["qwen3 yarn", *KINDS]


def slow_unless(names, quick):
    return [n if n in quick else pytest.param(n, marks=pytest.mark.slow) for n in names]


def serve(server, prompts, new_tokens, overlap=False):
    requests = [server.add(prompt, new_tokens) for prompt in prompts]
    for request in requests:
        request.num_logprobs = 0
    while server.busy:
        server.advance(overlap)
        server.engine.table.check()
    return requests


def test_every_listed_type_is_tested():
    assert {name.split()[0] for name in CHANGES} == FAMILIES.keys()


def through_everything(name, model):
    """Prompts that share an opening meet in a pool that is too small, and later come again."""
    tokens = 28 if set(model.config.windows) == {WINDOW} else 48
    engine = make_engine(model, tokens, 4, HostCache(ratio=8))
    server, opening = Server(engine, token_budget=13), token_ids(17)
    prompts = [opening + token_ids(count, seed=count) for count in (2, 5, 9)]
    first = serve(server, [*prompts, token_ids(3, seed=1), token_ids(4, seed=2)], 14)
    assert sum(request.preemptions for request in first)
    engine.table.evict(engine.table.num_pages)
    loaded = engine.tier.loaded
    again = serve(server, prompts[1:], 2)
    assert [request.reused for request in again] == [20, 24] and engine.tier.loaded > loaded
    for request in first + again:
        assert_right(name, request)
    assert engine.table.available == engine.table.num_pages and not engine.streams.races


@pytest.mark.parametrize("name", slow_unless(CHANGES, NAMED))
def test_batching_chunks_preemption_reuse_and_the_host_tier(model_of, monkeypatch, name):
    monkeypatch.setenv("MINIKV_BACKEND", "torch")
    through_everything(name, model_of(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", CHANGES)
def test_the_same_on_triton(model_of, monkeypatch, needs_triton, name):
    monkeypatch.setenv("MINIKV_BACKEND", "triton")
    through_everything(name, model_of(name))


@pytest.mark.parametrize("name", KINDS)
def test_scores(folder_of, backend, name):
    tokens = token_ids(19)
    wanted = logprobs(name, tokens)[range(18), tokens[1:]]
    got = LLM(folder_of(name), dtype=torch.float32, page_size=4, cache_tokens=32).score(tokens)
    torch.testing.assert_close(torch.tensor(got), wanted, rtol=0, atol=1e-4)


def test_the_manual_lists_every_type():
    page = (Path(__file__).parents[2] / "book/models.md").read_text(encoding="utf-8")
    table = page.split("| Cache | `model_type` |")[1].split("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(FAMILIES)
