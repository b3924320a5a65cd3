"""Whatever happens to a request, its pages are accounted for."""

import copy
from dataclasses import replace

import pytest
import torch

from minikv.cache import PoolFullError
from minikv.engine import Engine, Parts
from tests.engine.models import assert_logits, logits_of, ownership, token_ids
from tests.oracle import refused


@pytest.fixture
def engine(llama):
    """Five pages of four tokens, two of which request 0 holds."""
    engine = Engine(llama, 5, 4)
    engine.step({engine.table.add(): token_ids(6)})
    return engine


@pytest.mark.parametrize(
    ("new_tokens", "error", "words"),
    [
        ({}, ValueError, "A step needs at least one request"),
        ({0: []}, ValueError, "The prompt is empty"),
        ({0: [1, 256]}, ValueError, "256 is not a token id from 0 to 255"),
        ({0: [-1]}, ValueError, "-1 is not a token id"),
        ({0: [1.5]}, ValueError, "1.5 is not a token id"),
        ({0: torch.tensor([1.5])}, ValueError, "is not a token id"),
        ({0: torch.tensor([[1, 2]])}, ValueError, "is not a token id"),
        ({0: "hi"}, ValueError, "'h' is not a token id"),
        ({0: 5}, TypeError, "Tokens must come as a list of ids, not int"),
        ({0: [1], 3: [1]}, ValueError, "There is no request 3"),
        ({0: [1] * 15}, PoolFullError, "3 free pages, not the 4 needed"),
        ({0: [1] * 59}, ValueError, "65 tokens exceed the model's context of 64"),
    ],
)
def test_a_refused_step_changes_nothing(engine, new_tokens, error, words):
    before = ownership(engine)
    with refused(error, words, engine.pool["k"], engine.pool["v"]):
        engine.step(new_tokens)
    assert ownership(engine) == before


@pytest.mark.parametrize(
    ("prompt", "options", "error", "words"),
    [
        ([], {}, ValueError, "The prompt is empty"),
        (None, {}, TypeError, "Tokens must come as a list of ids, not NoneType"),
        ([1], {"max_new_tokens": 0}, ValueError, "max_new_tokens must be a whole number"),
        ([1], {"chunk_size": 0}, ValueError, "chunk_size must be a whole number"),
        ([1] * 63, {}, ValueError, "65 tokens exceed the model's context of 64"),
        ([1] * 11, {}, PoolFullError, "need 4 pages, but the pool has 3 free"),
    ],
)
def test_a_generation_is_refused_before_it_is_iterated(engine, prompt, options, error, words):
    before = ownership(engine)
    with refused(error, words, engine.pool["k"], engine.pool["v"]):
        engine.generate(prompt, **{"max_new_tokens": 3} | options)
    assert ownership(engine) == before


def test_a_generation_may_fill_the_pool_and_the_context_exactly(llama):
    engine = Engine(llama, 16, 4)
    before = ownership(engine)
    assert len(list(engine.generate(torch.tensor(token_ids(62)), 3))) == 3
    assert ownership(engine) == before


def test_a_stop_token_is_the_last(llama):
    model = copy.copy(llama)
    model.config = replace(llama.config, stop_tokens=(9, 7))
    script = iter([5, 7, 6])
    assert list(Engine(model, 4, 4).generate([9], 8, sampler=lambda _: next(script))) == [5, 7]


@pytest.mark.parametrize("ending", ["closed", "dropped", "interrupted"])
def test_an_abandoned_generation_frees_its_pages(engine, ending):
    before = ownership(engine)
    tokens = engine.generate(token_ids(5), 8)
    assert ownership(engine) == before
    next(tokens)
    assert len(engine.table.allocator.free_pages()) == 1
    if ending == "closed":
        tokens.close()
    elif ending == "dropped":
        del tokens
    else:
        with pytest.raises(KeyboardInterrupt):
            tokens.throw(KeyboardInterrupt)
    assert ownership(engine) == before


def test_generations_that_do_not_fit_together_take_turns(llama):
    engine = Engine(llama, 3, 4)
    alone = list(engine.generate(token_ids(8), 4))
    first, second = (engine.generate(token_ids(8), 4, chunk_size=4) for _ in range(2))
    start = next(first)
    assert list(second) == [start, *first] == alone
    assert ownership(engine) == ({}, {}, [0, 1, 2])


def test_an_interrupted_step_can_be_taken_again(reference, llama):
    def interrupt(*_):
        raise KeyboardInterrupt

    engine, tokens = Engine(llama, 5, 4, backend="torch"), token_ids(13)
    request = engine.table.add()
    engine.step({request: tokens[:6]})
    before = ownership(engine)
    engine.parts = Parts(weigh_values=interrupt)  # by then, the first layer has been written
    with pytest.raises(KeyboardInterrupt):
        engine.step({request: [0] * 7})
    assert ownership(engine) == before
    engine.parts = Parts()
    assert_logits(engine.step({request: tokens[6:]})[0], logits_of(reference, tokens)[-1])


@pytest.mark.parametrize(
    "name",
    [
        "kv_bytes_per_token",
        "PageAllocator",
        "grow_tables",
        "packed_positions",
        "chunked_prefill",
        "fill_twin",
        "causal_mask",
    ],
)
def test_a_replaced_part_is_the_one_that_runs(llama, name):
    def mine(*_):
        raise NotImplementedError(name)

    with pytest.raises(NotImplementedError, match=name):
        engine = Engine(llama, 2, 4, parts=Parts(**{name: mine}), backend="torch")
        next(engine.generate([1, 2], 1))
        assert name == "chunked_prefill", "only that one is outside the loop"
        engine.prefill(engine.table.add(), [1, 2], 1)
