"""Batched, preempted, shared and speculative runs give the tokens of one request at a time."""

import pytest
import torch

from minikv import LLM
from minikv.cache import PoolFullError
from minikv.engine import Offload, Sampler, Server
from tests.engine.serving import NEW, OPENING, PROMPTS, alone, finish, poisoned


@pytest.mark.parametrize("page_size", [1, 4, 16])
@pytest.mark.parametrize("features", ["", "preempt", "share", "draft", "preempt share draft"])
def test_the_tokens_are_those_of_one_request_at_a_time(device, page_size, features):
    tokens = 96 + 7 * page_size if "preempt" in features else 512
    engine = poisoned(device, page_size, tokens, (3, 3) if "draft" in features else None)
    server = Server(engine, token_budget=40, prefix_cache="share" in features, record=True)
    requests = [server.add(prompt, 45 if "preempt" in features else NEW) for prompt in PROMPTS]
    finish(server, requests, device)

    assert len({token for request in requests for token in request.tokens}) > 25
    assert any(tick.prefill and tick.decode for tick in server.scheduler.ticks)
    assert any(request.preemptions for request in requests) == ("preempt" in features)
    assert any(request.reused for request in requests) == ("share" in features)
    if "draft" in features:
        assert engine.paths[(0,)], "no rejection"
        assert any(len(path) > 2 and path[1] > 1 for path in engine.paths), "no later branch"
        assert any(len(path) == 4 for path in engine.paths), "no whole branch"


def test_a_prompt_that_is_wholly_cached_gives_the_same_tokens(device):
    server = Server(poisoned(device, 4))
    for reused in (0, 4):
        finish(server, [request := server.add(OPENING[:8], 3)], device)
        assert request.reused == reused


@pytest.mark.parametrize("prefix_cache", [False, True])
@pytest.mark.parametrize("length", [3, 4, 5])
def test_a_request_preempted_around_a_page_boundary_goes_on(device, length, prefix_cache):
    server = Server(poisoned(device, 4, tokens=12), prefix_cache=prefix_cache)
    table, request = server.engine.table, server.add([9, 8], 9)
    while request.state != "running" or table.seq_lens[request.row] < length:
        server.step()
    server.scheduler.running.remove(request)
    server.scheduler._preempt(request)
    server.scheduler.waiting.append(request)
    finish(server, [request], device)


def test_the_same_page_after_another_context_is_not_shared(device):
    server, page = Server(poisoned(device, 4)), [5, 6, 7, 8]
    for first in ([1, 1, 1, 1], [2, 2, 2, 2]):
        finish(server, [request := server.add([*first, *page, 3], 3)], device)
        assert request.reused == 0


def test_equal_prompts_that_are_prefilled_together_end_up_on_one_copy(device):
    server = Server(poisoned(device, 4))
    requests = [server.add(OPENING[:9], NEW) for _ in range(2)]
    server.step()
    first, second = (server.engine.table.pages[request.row] for request in requests)
    assert first[:2] == second[:2] and first[2] != second[2]
    finish(server, requests, device)


def test_a_request_that_can_never_fit_is_refused_and_the_others_go_on(device):
    server = Server(poisoned(device, 4, tokens=64))
    requests = [server.add(OPENING, NEW)]
    server.step()
    with pytest.raises(PoolFullError, match="the whole pool has 16"):
        server.add(OPENING, 31)
    with pytest.raises(ValueError, match="context of 8192"):
        server.add([1], 9000)
    finish(server, [*requests, server.add(OPENING, 30)], device)


@pytest.mark.parametrize("tree", [None, (2, 2)])
@pytest.mark.parametrize("page_size", [1, 4, 16])
def test_samples_of_one_prompt_share_its_pages(device, page_size, tree):
    server = Server(poisoned(device, page_size, tree=tree))
    first, *others = (Sampler(1.0, seed=seed) for seed in range(3))
    request = server.add(OPENING, NEW, first, forks=others)
    server.step()
    assert len(server.engine.table.counts) == -(-len(OPENING) // page_size)
    finish(server, [], device)
    assert [each.reused for each in request.forks] == [len(OPENING)] * 2
    samples = [each.tokens for each in (request, *request.forks)]
    assert samples == [alone(device, tuple(OPENING), NEW, seed) for seed in range(3)]
    assert len({tuple(tokens) for tokens in samples}) == 3


@pytest.mark.parametrize("tree", [None, (2, 2)])
def test_a_step_that_fails_can_be_taken_again(device, tree):
    server, calls = Server(poisoned(device, 4, tree=tree)), iter(range(1000))

    def flaky(logits):
        if next(calls) in (0, 4):
            raise KeyboardInterrupt
        return int(logits.argmax())

    requests = [
        server.add(PROMPTS[1], NEW),
        server.add(PROMPTS[3], NEW, flaky),
        server.add(PROMPTS[0], NEW),
    ]
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            server.run()
    finish(server, requests, device)


def test_cancelling_frees_the_pages_and_spares_the_rest(device):
    server = Server(poisoned(device, 4), token_budget=20)
    running, kept, waiting = (server.add(prompt, NEW) for prompt in PROMPTS[:3])
    server.step()
    for request in (running, waiting, running):
        server.cancel(request)
    finish(server, [kept], device)
    assert (running.state, waiting.state, running.tokens) == ("cancelled", "cancelled", [])


@pytest.mark.parametrize(
    "options", [{}, {"draft_model": "tiny-random"}, {"offload": Offload(block_size=8)}]
)
def test_a_list_of_prompts_with_progress_and_latencies(options, capsys):
    prompts = ["Shared opening, one", "Shared opening, two", "x"]
    plain, llm = (
        LLM("tiny-random", dtype=torch.float32, cache_tokens=160, **o) for o in ({}, options)
    )
    results = llm.generate_batch(prompts, 6, temperature=0.8, seed=5)
    expected = [plain.generate(p, 6, temperature=0.8, seed=5 + i) for i, p in enumerate(prompts)]
    assert results.texts == expected and "3/3" in capsys.readouterr().err
    assert len(results.gaps_s) == 15 and 0 < min(results.first_token_s) < results.seconds
    assert "Time to first token: median" in repr(results) and "Inter-token" in repr(results)
    assert llm.generate("y" * 150, 6) == plain.generate("y" * 150, 6)  # it evicts what was cached


def test_a_bad_prompt_in_a_list_is_named_and_nothing_runs():
    llm = LLM("tiny-random", cache_tokens=32)
    with pytest.raises(ValueError, match="Prompt 1: The prompt is empty"):
        llm.generate_batch(["a", ""], 2)
    with pytest.raises(PoolFullError, match="Prompt 1: 40 prompt tokens"):
        llm.generate_batch(["a", "b" * 40], 2)
    with pytest.raises(TypeError, match="a list of prompts"):
        llm.generate_batch("abc")
    assert not llm.engine.table.counts and llm.generate_batch([], progress=False).texts == []
