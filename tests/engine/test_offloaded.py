import pytest
import torch

from minikv import LLM
from minikv.cache import PoolFullError
from minikv.engine import Engine, ModelError, Offload, OffloadedEngine, Parts, random_llama
from minikv.offload import ordering
from tests.jitter import fresh_streams

PROMPT = [(7 * i * i + i) % 90 for i in range(45)]


@pytest.fixture(scope="module")
def model(device):
    return random_llama(device=device)


def offloaded(model, blocks=12, parts=None, **settings):
    streams = fresh_streams(model.device)
    settings = Offload(**{"block_size": 8} | settings)
    return OffloadedEngine(model, blocks, settings, streams=streams, parts=parts)


def run(engine, prompt, count, **options):
    logits = []

    def greedy(row):
        logits.append(row)
        return int(row.argmax())

    return list(engine.generate(prompt, count, sampler=greedy, **options)), torch.stack(logits)


def assert_same(got, model, prompt):
    tokens, logits = run(Engine(model, 8), prompt, len(got[0]))
    assert got[0] == tokens
    torch.testing.assert_close(got[1], logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("graphs", [True, False])
@pytest.mark.parametrize(("ring_size", "length", "chunk"), [(2, 45, None), (3, 16, 5), (8, 1, 20)])
def test_the_tokens_are_those_without_offload(model, ring_size, length, chunk, graphs):
    engine = offloaded(model, ring_size=ring_size, graphs=graphs)
    assert_same(run(engine, PROMPT[:length], 20, chunk_size=chunk), model, PROMPT[:length])
    assert not engine.streams.races


def test_a_graph_is_captured_once_for_each_set_of_blocks(model, monkeypatch):
    engine, captures = offloaded(model), []
    capture = engine.streams.capture
    monkeypatch.setattr(engine.streams, "capture", lambda step: captures.append(1) or capture(step))
    run(engine, PROMPT[:17], 23)  # decodes positions 17 to 38: blocks 2, 3 and 4
    assert len(captures) == 3


def test_a_second_request_is_unaffected_by_the_first(model):
    engine = offloaded(model, blocks=8)
    for prompt in (PROMPT, PROMPT[::-1][:11], PROMPT[5:16], PROMPT):
        assert_same(run(engine, prompt, 10), model, prompt)
    engine.table.check()
    assert not engine.streams.races


def test_requests_in_one_step_match_the_plain_engine(model):
    engines = [offloaded(model), Engine(model, 8)]
    for engine in engines:
        a, b = engine.table.add(), engine.table.add()
    for step in [
        {a: PROMPT[:13], b: PROMPT[3:6]},
        *[{a: [4]}] * 2,
        *[{a: [5], b: [6]}] * 3,
        {a: [1]},
    ]:
        torch.testing.assert_close(*(e.step(step) for e in engines), atol=1e-4, rtol=1e-4)


def test_a_step_that_fails_midway_loses_nothing(model):
    calls = iter(range(1000))

    def failing(*arguments):
        ordering.run_layer(*arguments)
        if next(calls) == 7:
            raise KeyboardInterrupt

    engines = [offloaded(model, parts=Parts(run_layer=failing)), Engine(model, 8)]
    for engine in engines:
        engine.step({engine.table.add(): PROMPT[:11]})
    with pytest.raises(KeyboardInterrupt):
        engines[0].step({0: PROMPT[20:]})
    torch.testing.assert_close(*(e.step({0: PROMPT[11:]}) for e in engines), atol=1e-4, rtol=1e-4)
    assert not engines[0].streams.races


def test_the_device_holds_only_the_ring_and_too_long_a_request_is_refused(model):
    engine = offloaded(model, blocks=6, ring_size=2)
    assert engine.pool["k"].is_cpu and engine.ring.staging.nbytes == 16 * engine.bytes_per_token
    with pytest.raises(PoolFullError, match="need 7 pages"):
        engine.generate(PROMPT, 5)
    assert_same(run(engine, PROMPT, 4), model, PROMPT)


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="at least 2 buffers"):
        Offload(ring_size=1)
    with pytest.raises(TypeError, match="Offload"):
        LLM("tiny-random", offload=True)


@pytest.mark.slow
def test_the_real_model_says_the_same_with_offload():
    try:
        plain = LLM(dtype=torch.float32, cache_tokens=256)
    except ModelError as error:
        pytest.skip(str(error))
    llm = LLM(dtype=torch.float32, cache_tokens=256, offload=Offload(block_size=16, ring_size=3))
    prompt = "The code word is tulip. " + "Nothing happened that day. " * 12 + "The code word is"
    text = llm.generate(prompt, 20)
    assert text == plain.generate(prompt, 20) and "tulip" in text
