"""Batched, preempted, shared and speculative runs give the tokens of one request at a time."""

import dataclasses
import functools
from collections import Counter

import pytest
import torch

from minikv import LLM
from minikv.cache import PoolFullError
from minikv.engine import Draft, Engine, Llama, ModelError, Offload, Sampler, Server, random_llama
from minikv.engine.tiny import TINY_CONFIG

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


@pytest.mark.parametrize("tree", [(1, 1), (1, 4), (4, 1), (2, 6)])
def test_any_shape_of_tree(device, tree):
    server = Server(poisoned(device, 4, tree=tree))
    finish(server, [server.add(prompt, NEW) for prompt in PROMPTS[:3]], device)
    assert max(map(len, server.engine.paths)) > 1


def test_speculation_runs_on_both_back_ends(backend, device):
    server = Server(poisoned(device, 4, tree=(2, 3)))
    finish(server, [server.add(OPENING[:n], 6) for n in (5, 6)], device)
    assert server.engine.paths


@pytest.mark.parametrize("page_size", [1, 4, 16])
def test_a_model_that_drafts_for_itself_is_never_rejected(device, page_size):
    """Wrong keys in the draft's pages would change no token, and only this would show them."""
    target = models(device)[0]
    server = Server(
        Engine(target, 512 // page_size, page_size, draft=Draft(target, 3, 4)), token_budget=45
    )
    finish(server, [server.add(prompt, 21) for prompt in PROMPTS], device)
    assert set(server.engine.paths) == {(0, 1, 2, 3, 4)}


def test_every_branch_is_what_the_draft_model_would_say_alone(device):
    engine, trees = poisoned(device, 4, tree=(3, 4)), []
    server = Server(engine)
    verify = server._speculator._verify
    server._speculator._verify = lambda histories, tree: (
        trees.append(tree) or verify(histories, tree)
    )
    request = server.add(OPENING[:5], 3)  # with the root, the prefix is 6 tokens
    server.run()
    for branch in trees[0][0, 1:].view(3, 4).tolist():
        assert branch[1:] == list(
            Engine(models(device)[1], 1).generate(request.ids[:6] + branch[:1], 3)
        )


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
    samples = [each.tokens for each in (request, *request.forks)]
    assert samples == [alone(device, tuple(OPENING), NEW, seed) for seed in range(3)]
    assert len({tuple(tokens) for tokens in samples}) == 3


def test_speculation_keeps_the_targets_distribution():
    config = dataclasses.replace(TINY_CONFIG, vocab_size=4, layers=1)
    target, small = random_llama(config), random_llama(config, seed=1)
    engine, runs = Engine(target, 2048, 4, draft=Draft(small, 2, 2)), 1500
    server = Server(engine, token_budget=4096)
    requests = [server.add([0, 1], 3, Sampler(1.0, seed=seed)) for seed in range(runs)]
    server.run()
    assert {len(path) for path in engine.paths} == {1, 2, 3}

    def chance(model, tokens):
        plain, result = Engine(model, 1), 1.0
        logits = plain.step({plain.table.add(): [0, 1]})
        for token in tokens:
            result *= float(logits[0].softmax(0)[token])
            logits = plain.step({0: [token]})
        return result

    seen = Counter(tuple(request.tokens) for request in requests)

    def chi_square(model):
        expected = {
            t: runs * chance(model, t)
            for t in map(tuple, torch.cartesian_prod(*[torch.arange(4)] * 3).tolist())
        }
        return sum((seen[tokens] - count) ** 2 / count for tokens, count in expected.items())

    assert chi_square(target) < 104 < chi_square(small)  # the 99.9th percentile, 63 degrees


def test_200_rounds_through_every_acceptance_count_leak_no_page(device):
    server = Server(poisoned(device, 4, 1024, (2, 3)), prefix_cache=False)
    requests = [server.add(OPENING[n : n + 3], 70) for n in range(9)]
    server.run()
    assert server.engine.paths.total() >= 200 and all(len(r.tokens) == 70 for r in requests)
    assert {len(path) for path in server.engine.paths} == {1, 2, 3, 4}
    assert len(server.engine.table.allocator.free_pages()) == 256


def test_a_stop_token_inside_an_accepted_path_ends_the_request(device):
    target, expected = models(device)[0], alone(device, tuple(OPENING))
    stop = next(token for token in expected[2:4] if token not in expected[:2])
    server = Server(Engine(target, 32, 4, draft=Draft(target, 2, 5)), stop_tokens=[stop])
    request = server.add(OPENING, NEW)
    server.run()
    assert request.tokens == expected[: expected.index(stop) + 1]
    server.engine.table.check()


def test_speculation_stops_short_of_the_end_of_the_context():
    target = random_llama(dataclasses.replace(TINY_CONFIG, context=12))
    server = Server(Engine(target, 32, 4, draft=Draft(target, 2, 4)))
    request = server.add([1, 2, 3], 10)
    server.run()
    assert request.tokens == list(Engine(target, 1).generate([1, 2, 3], 10))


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
        llm.generate_batch(["a", ""])
    with pytest.raises(PoolFullError, match="Prompt 1: 40 prompt tokens"):
        llm.generate_batch(["a", "b" * 40], 2)
    with pytest.raises(TypeError, match="a list of prompts"):
        llm.generate_batch("abc")
    assert not llm.engine.table.counts and llm.generate_batch([], progress=False).texts == []


def test_a_draft_model_that_does_not_match_is_refused():
    other = random_llama(dataclasses.replace(TINY_CONFIG, vocab_size=50))
    with pytest.raises(ValueError, match="97 kinds of token, but the draft model 50"):
        Engine(random_llama(), 4, draft=Draft(other))
    with pytest.raises(ValueError, match="together with offload"):
        LLM("tiny-random", draft_model="tiny-random", offload=Offload())


@pytest.mark.slow
def test_the_real_pair_batched_shared_and_preempted():
    name, small = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("360M", "135M"))
    try:
        llm = LLM(name, dtype=torch.float32, page_size=4, cache_tokens=112, draft_model=small)
    except ModelError as error:
        pytest.skip(str(error))
    prompts = ["Why is the sky blue?", "Name three rivers.", "Write a poem about rain."]
    results = llm.generate_batch(prompts, 28, chat=True, token_budget=40, progress=False)
    for prompt, request in zip(prompts, results.requests, strict=True):
        assert request.tokens == list(
            Engine(llm.model, 8).generate(llm.encode(prompt, chat=True), 28)
        )
    assert any(r.reused for r in results.requests) and any(r.preemptions for r in results.requests)
    assert llm.engine.paths[(0,)] and any(path[1:2] == (4,) for path in llm.engine.paths)
