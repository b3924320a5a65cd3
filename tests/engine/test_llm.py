"""Text in, text out."""

import pytest
import torch

from minikv import LLM
from minikv.cache import PoolFullError
from minikv.engine import Generation
from minikv.models import loading
from tests.engine.models import byte_tokenizer, logits_of, ownership
from tests.oracle import refused

both_tokenizers = pytest.mark.parametrize("kind", ["byte level", "byte fallback"])


@pytest.fixture
def llm():
    return LLM("tiny-random", dtype=torch.float32, cache_tokens=64)


def test_a_folder_continues_text_as_transformers_does(reference, saved):
    generation = LLM(saved, dtype=torch.float32).stream("Hello", 6)
    text = "".join(generation)
    tokenizer = byte_tokenizer()
    assert generation.prompt == tokenizer.encode("Hello")
    wanted = logits_of(reference, generation.prompt + generation.tokens)[4:-1].argmax(1).tolist()
    assert generation.tokens == wanted
    assert text == generation.text == tokenizer.decode(wanted)
    assert len(generation.seconds) == 6 and generation.seconds == sorted(generation.seconds)


def test_the_sampling_options_reach_the_sampler(llm):
    def text(**options):
        return llm.generate("Hello", 12, **options)

    assert text(temperature=1, seed=1) == text(temperature=1, seed=1) != text(temperature=1, seed=2)
    assert text(temperature=1, seed=1, top_p=1e-6) == text() != text(temperature=1, seed=1)


def test_chat_wraps_the_prompt_in_the_template(llm, saved):
    assert llm.stream("Hi", 1, chat=True).prompt == llm.encode("Q: Hi\nA:")
    with refused(ValueError, "has no chat template"):
        LLM(saved).generate("Hi", 1, chat=True)


def scripted(tokenizer, prompt, tokens):
    return Generation(tokenizer, tokenizer.encode(prompt), (token for token in tokens))


@both_tokenizers
@pytest.mark.parametrize("prompt", ["Say", "日本", "🙂é"])
@pytest.mark.parametrize("text", ["é語🙂 ok", " a ."])
def test_each_character_comes_whole_and_with_its_last_byte(kind, prompt, text):
    tokenizer = byte_tokenizer(kind)
    generation = scripted(tokenizer, prompt, tokenizer.encode(text))
    arrivals = [(piece, len(generation.tokens)) for piece in generation]
    assert arrivals == [(c, len(text[: i + 1].encode())) for i, c in enumerate(text)]


@both_tokenizers
def test_a_character_that_is_cut_off_is_marked(kind):
    tokenizer = byte_tokenizer(kind)
    generation = scripted(tokenizer, "Say", tokenizer.encode("aé")[:-1])
    assert list(generation) == ["a", "\N{REPLACEMENT CHARACTER}"]


@both_tokenizers
def test_a_stray_byte_does_not_shift_the_text_after_it(kind):
    tokenizer = byte_tokenizer(kind)
    tokens = tokenizer.encode("語é")[:-1] + tokenizer.encode("ok")
    assert "".join(scripted(tokenizer, "日本", tokens)) == "語\N{REPLACEMENT CHARACTER}ok"


def test_a_stop_token_is_not_printed():
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens({"eos_token": "</s>"})
    assert list(scripted(tokenizer, "Say", tokenizer.encode("a</s>"))) == ["a"]


def test_leaving_the_loop_frees_the_pages(llm):
    before = ownership(llm.engine)
    generation = llm.stream("Hello", 20)
    for _ in generation:
        assert ownership(llm.engine) != before
        break
    assert ownership(llm.engine) == before
    assert len(generation.tokens) == 1


@pytest.mark.parametrize(
    ("prompt", "options", "error", "words"),
    [
        ("", {}, ValueError, "The prompt is empty"),
        ("", {"chat": True}, ValueError, "The prompt is empty"),
        (["Hi"], {}, TypeError, "A list must hold only token ids, or only messages"),
        ("caf\udce9", {}, ValueError, "The prompt holds bytes that are not text"),
        ("x" * 64, {}, PoolFullError, "64 prompt tokens and 2 new ones need 5 pages"),
        ("x" * 8192, {}, ValueError, "8193 tokens exceed the model's context of 8192"),
        ("Hi", {"temperature": -1}, ValueError, "temperature must be 0 or more"),
    ],
    ids=["empty", "empty chat", "list", "not UTF-8", "pool", "context", "temperature"],
)
def test_a_bad_prompt_changes_nothing(llm, prompt, options, error, words):
    before = ownership(llm.engine)
    with refused(error, words, llm.engine.pool["k"], llm.engine.pool["v"]):
        llm.stream(prompt, 2, **options)
    assert ownership(llm.engine) == before


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"model": None}, TypeError, "model must be a name or a folder, not NoneType"),
        ({"dtype": torch.int8}, ValueError, "float16 or bfloat16, not torch.int8"),
        ({"dtype": "float16"}, ValueError, "float16 or bfloat16, not 'float16'"),
        ({"device": "tpu"}, ValueError, "device must be 'cpu' or 'cuda', not 'tpu'"),
        ({"device": "cuda:first"}, ValueError, "device must be 'cpu' or 'cuda', not 'cuda:first'"),
        ({"device": "cuda:99"}, ValueError, "This machine has no device cuda:99"),
        ({"device": "cuda:255"}, ValueError, "This machine has no device cuda:255"),
        ({"device": "cuda:256"}, ValueError, "This machine has no device cuda:256"),
        ({"page_size": 0}, ValueError, "page_size must be a whole number"),
        ({"cache_tokens": 1e4}, ValueError, "cache_tokens must be a whole number"),
        ({"backend": "cuda"}, ValueError, "backend must be 'triton' or 'torch'"),
    ],
)
def test_bad_options_are_refused_before_the_model_is_looked_for(tmp_path, options, error, words):
    with refused(error, words):
        LLM(**{"model": tmp_path / "gone"} | options)


def test_the_default_dtype_is_one_that_the_device_has(monkeypatch):
    assert LLM("tiny-random", device="cpu").model.dtype == torch.float32
    cuda = torch.device("cuda")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    assert loading.choose_dtype(None, cuda) == torch.bfloat16
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert loading.choose_dtype(None, cuda) == torch.float16
    with refused(ValueError, "This GPU has no bfloat16"):
        loading.choose_dtype(torch.bfloat16, cuda)
