import dataclasses
from collections import Counter

import pytest
import torch

from minikv import LLM
from minikv.engine import Draft, Engine, ModelError, NgramDraft, Sampler, Server, random_llama
from minikv.models.tiny import TINY_CONFIG
from tests.engine.serving import NEW, OPENING, PROMPTS, alone, finish, models, poisoned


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


def test_every_branch_is_what_the_draft_model_would_say_alone(device, monkeypatch):
    server, trees, propose = Server(poisoned(device, 4, tree=(3, 4))), [], Draft.propose
    monkeypatch.setattr(Draft, "propose", lambda *a: trees.extend(new := propose(*a)) or new)
    request = server.add(OPENING[:5], 3)  # with the root, the prefix is 6 tokens
    server.run()
    for branch in torch.tensor(trees[0].chunk.tokens[1:]).view(3, 4).tolist():
        assert branch[1:] == list(
            Engine(models(device)[1], 1).generate(request.ids[:6] + branch[:1], 3)
        )


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["match", "rejection"])
def test_speculation_keeps_the_targets_distribution(rule):
    config = dataclasses.replace(TINY_CONFIG, vocab_size=4, layers=1)
    target, small = random_llama(config), random_llama(config, seed=1)
    engine, runs = Engine(target, 2048, 4, draft=Draft(small, 2, 2, rule)), 1500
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


@pytest.mark.parametrize("rule", ["match", "rejection"])
@pytest.mark.parametrize("change", [{"vocab_size": 60}, {"vocab_size": 200}, {"context": 12}])
def test_a_draft_model_may_differ_in_its_padding_and_context(device, change, rule):
    other = random_llama(dataclasses.replace(TINY_CONFIG, **change), device=device)
    server = Server(Engine(models(device)[0], 64, 4, draft=Draft(other, rule=rule)))
    sampled = server.add(OPENING, NEW, Sampler(1, seed=0))
    finish(server, [server.add(OPENING, NEW)], device)
    assert server.engine.paths and len(sampled.tokens) == NEW and max(sampled.tokens) < 97


@pytest.mark.parametrize(
    ("context", "guess"),
    [
        ("abcdeXcdYabcd", "eXc"),  # the longest match, not the latest
        ("abXYZabUVWab", "UVW"),  # of equal ones, the latest
        ("Xababab", "aba"),  # round a loop
        ("abcdb", ""),  # one token is too little
        ("a", ""),
    ],
)
def test_an_ngram_guess(context, guess):
    assert bytes(NgramDraft(steps=3).guess(list(context.encode()))) == guess.encode()


def test_ngrams_save_passes_and_change_no_token(device):
    engine = Engine(models(device)[0], 128, 4, draft=NgramDraft(shortest=1))
    server = Server(engine)
    finish(server, [server.add(prompt, 60) for prompt in PROMPTS[:4]], device)
    assert {1, 2} <= {len(path) for path in engine.paths}


def test_a_perfect_draft_is_always_accepted_by_rejection_and_not_by_matching(device):
    model, accepted = models(device)[0], {}
    for rule in ("match", "rejection"):
        server = Server(Engine(model, 64, 4, draft=Draft(model, 1, 3, rule)))
        server.add(OPENING, 41, Sampler(1, top_p=0.9, top_k=30, seed=0))
        server.run()
        accepted[rule] = {len(path) - 1 for path in server.engine.paths}
    assert accepted["rejection"] == {3} and 0 in accepted["match"]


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
