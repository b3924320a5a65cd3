"""What `generate`, `stream`, `generate_batch` and `score` take, and what they tell."""

import shutil

import numpy
import pytest
import torch

from minikv import LLM
from minikv.engine import Generation, HostCache, ModelError, NgramDraft, Offload, Sampler
from minikv.engine.text import Detokenizer
from tests.engine.models import byte_tokenizer, edit_json, logits_of, token_ids
from tests.oracle import refused

KINDS = {
    "plain": {},
    "offload": {"offload": Offload(block_size=4)},
    "host": {"host_cache": HostCache()},
    "ngrams": {"drafter": NgramDraft(shortest=1)},
    "drafts": {"draft_model": None},
    "offload with drafts": {"offload": Offload(block_size=4), "draft_model": None},
}


def make(saved, **options):
    options = {name: value or saved for name, value in options.items()}
    return LLM(saved, dtype=torch.float32, page_size=4, cache_tokens=96, **options)


@pytest.fixture(params=KINDS)
def any_llm(request, saved):
    return make(saved, **KINDS[request.param])


@pytest.fixture
def llm():
    return LLM("tiny-random", dtype=torch.float32, page_size=4, cache_tokens=256)


def test_scores_and_logprobs_are_transformers(any_llm, reference):
    ids, any_llm.engine.chunk_size = token_ids(19), 7
    reply = any_llm.generate(ids, 9, logprobs=3, temperature=0.7, seed=1)
    whole = ids + reply.tokens
    table = logits_of(reference, whole).log_softmax(1)
    wanted = table[range(len(whole) - 1), whole[1:]].tolist()
    assert any_llm.score(whole) == pytest.approx(wanted, abs=1e-4)  # though it is all cached
    assert (
        reply.logprobs == pytest.approx(wanted[18:], abs=1e-4) and reply.finish_reason == "length"
    )
    for top, row in zip(reply.top_logprobs, table[18:-1], strict=True):
        assert list(top) == row.topk(3).indices.tolist()
        assert list(top.values()) == pytest.approx(row.topk(3).values.tolist(), abs=1e-4)
    assert any_llm.score([5]) == []


def test_a_second_turn_reuses_the_first_until_the_cache_is_reset(any_llm):
    first = any_llm.generate(token_ids(10), 7, logprobs=True)
    again = token_ids(10) + first.tokens + [1, 2]
    turns = []
    for _ in range(2):
        (turn := any_llm.stream(again, 3)).read()
        turns.append(turn)
        any_llm.engine.table.evict(2)
        any_llm.reset_prefix_cache()
    assert [turn.reused for turn in turns] == [16, 0] and turns[0].tokens == turns[1].tokens


def test_text_ids_and_messages_are_one_prompt(llm):
    messages, ids = [{"role": "user", "content": "Hi"}], llm.encode("Hi", chat=True)
    prompts = ["Q: Hi\nA:", ids, tuple(ids), torch.tensor(ids), numpy.array(ids), messages]
    assert [llm.encode(prompt) for prompt in prompts] == [ids] * 6
    text = llm.generate(messages, 5)
    assert type(text) is str and llm.generate_batch(prompts, 5, progress=False).texts == [text] * 6


@pytest.mark.parametrize(
    ("prompt", "options", "error", "words"),
    [
        ([1, 97], {}, ValueError, "97 is not a token id"),
        ([1], {"chat": True}, ValueError, "cannot apply to token ids"),
        ([{"role": "user"}], {}, TypeError, "'role' and 'content'"),
        ({"role": "user", "content": "Hi"}, {}, TypeError, "or chat messages, not dict"),
        ("Hi", {"stop": ["a", ""]}, ValueError, "none empty"),
        ("Hi", {"top_k": -1}, ValueError, "top_k must be"),
        ("Hi", {"logprobs": 1.5}, ValueError, "logprobs takes"),
    ],
)
def test_refusals(llm, prompt, options, error, words):
    with refused(error, words):
        llm.generate(prompt, 2, **options)


@pytest.mark.parametrize("options", [{}, {"draft_model": "tiny-random"}])
def test_a_stop_string_ends_the_text_before_it(llm, options):
    settings = {"temperature": 1, "seed": 3}
    whole = llm.generate("Hello", 30, **settings)
    stop, other = whole[9:12], LLM("tiny-random", dtype=torch.float32, **options)
    end = whole.index(stop)
    stream = other.stream("Hello", 30, stop=["never", stop], **settings)
    assert ("".join(stream), stream.finish_reason, len(stream.tokens)) == (
        whole[:end],
        "stop",
        end + 3,
    )
    results = other.generate_batch(
        ["Hello"] * 2, 30, stop=[[stop], None], temperature=1, seed=[3, 3]
    )
    assert (results.texts, results.finish_reasons) == ([whole[:end], whole], ["stop", "length"])
    assert results.requests[0].tokens == stream.tokens and not other.engine.table.pages


@pytest.mark.parametrize(
    ("text", "pieces"),
    [("a<<end>b", ["a", "<"]), ("a<en!b", ["a", "<en!", "b"]), ("a<en", ["a", "<en"])],
)
def test_what_may_begin_a_stop_string_is_held_back(text, pieces):
    tokenizer = byte_tokenizer()
    tokens = (token for token in tokenizer.encode(text))
    assert list(Generation(tokenizer, [1], tokens, stop=["<end>"])) == pieces


@pytest.mark.parametrize("kind", ["byte level", "byte fallback"])
@pytest.mark.parametrize("broken", ["🙂".encode()[:2], b"\x80"])
@pytest.mark.parametrize("after", ["", "語é", "\n"])
def test_only_a_broken_character_is_lost_in_a_stream_and_in_a_batch(kind, broken, after):
    tokenizer = byte_tokenizer(kind)
    stray = tokenizer.encode("🙂")[:2] if len(broken) == 2 else tokenizer.encode("\u0100")[1:]
    tokens = tokenizer.encode("é語") + stray + tokenizer.encode(after)
    text = "".join(Generation(tokenizer, [1], (token for token in tokens)))
    assert text == Detokenizer(tokenizer).whole(tokens)
    assert text.replace("\ufffd\ufffd", "\ufffd") == "é語\ufffd" + after


def test_each_prompt_has_its_own_length_and_settings(llm):
    settings = {
        "max_new_tokens": [3, 9, 6], "temperature": [0, 1, 2], "top_k": [None, 5, 0],
        "top_p": [1, 1, 0.5], "seed": [None, 4, 5],
    }  # fmt: skip
    results = llm.generate_batch(["a", "b", "c"], **settings, logprobs=[None, True, 0])
    alone = [llm.generate(p, **{k: v[i] for k, v in settings.items()}) for i, p in enumerate("abc")]
    assert results.texts == alone and list(map(len, results.logprobs)) == [0, 9, 6]
    assert llm.generate("b", 9, temperature=9, top_k=1) == llm.generate("b", 9)
    with refused(ValueError, "There are 2 prompts, but top_p lists 3 values"):
        llm.generate_batch(["a", "b"], top_p=[1, 1, 1])


def test_a_seed_gives_one_number_from_its_generator_to_each_token(llm):
    def by_hand(logits):
        ends = (logits.double().cpu() / 0.9).softmax(0).cumsum(0)
        return int((ends <= torch.rand((), dtype=torch.float64, generator=generator)).sum())

    generator, sampler = torch.Generator().manual_seed(7), Sampler(0.9, seed=7)
    for _ in range(2):  # a sampler that is used again goes on, and may be seeded again
        for _ in range(2):
            ours, theirs = (
                list(llm.engine.generate([1], 40, sampler=s)) for s in (sampler, by_hand)
            )
            assert ours == theirs
        generator.manual_seed(1), sampler.generator.manual_seed(1)


@pytest.mark.parametrize("named_by", ["config", "tokenizer"])
def test_a_reply_stops_at_an_eos_that_is_not_special_or_not_in_the_config(
    saved, tmp_path, named_by
):
    tokens = make(saved).generate("Hello", 8, logprobs=True).tokens
    end, folder = next(i for i in range(2, 8) if tokens[i] not in tokens[:i]), tmp_path / "model"
    shutil.copytree(saved, folder)
    tokenizer = byte_tokenizer()
    if named_by == "config":
        edit_json(folder / "generation_config.json", eos_token_id=tokens[end])
    else:
        tokenizer.eos_token = tokenizer.convert_ids_to_tokens(tokens[end])
        tokenizer.save_pretrained(folder)
    llm, wanted = make(folder), tokenizer.decode(tokens[:end])
    reply, batch = llm.generate("Hello", 8, logprobs=True), llm.generate_batch(["Hello"], 8)
    assert (reply, reply.tokens, reply.finish_reason) == (wanted, tokens[: end + 1], "stop")
    assert (batch.texts, batch.finish_reasons) == ([wanted], ["stop"])


@pytest.mark.parametrize("template", ["{% for %}", "{{ raise_exception('No.') }}", "{{ 1 / 0 }}"])
def test_a_broken_chat_template_is_named(llm, template):
    llm.tokenizer.chat_template = template
    with refused(ModelError, "The chat template of tiny-random failed"):
        llm.generate("Hi", chat=True)


def test_the_pool_takes_its_share_of_the_free_memory(monkeypatch):
    monkeypatch.setattr("minikv.engine.llm.free_bytes", lambda device: 2**20)
    assert LLM("tiny-random", memory_fraction=0.5).engine.pool.nbytes == 2**19
    for options in ({"memory_fraction": 90}, {"memory_fraction": 0.5, "cache_tokens": 64}):
        with refused(ValueError, "memory_fraction"):
            LLM("tiny-random", **options)


@pytest.mark.parametrize("kind", ["plain", "host", "offload with drafts"])
def test_inference_mode_and_numpys_numbers(saved, kind):
    wanted = make(saved).generate("Hello", 6, temperature=0.5, seed=2)
    with torch.inference_mode():
        llm = make(saved, graphs=True, **KINDS[kind])
        assert llm.generate("Hello", 6, temperature=0.5, seed=2) == wanted
    two, half = numpy.int64(2), numpy.float32(0.5)
    assert llm.generate("Hello", 3 * two, temperature=half, seed=two, chunk_size=two) == wanted
    assert llm.generate_batch(["Hello"], 3 * two, temperature=half, seed=two).texts == [wanted]
