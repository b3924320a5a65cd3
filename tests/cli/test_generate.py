import inspect
import io
import sys

import pytest
import torch

from minikv import LLM
from minikv.cli import commands
from minikv.engine import Generation
from minikv.engine.engine import PAGE_SIZE
from minikv.engine.llm import DEFAULT_MODEL, MAX_NEW_TOKENS

TINY = ["--model", "tiny-random"]


def test_the_defaults_are_the_librarys():
    flags = inspect.signature(commands.generate).parameters
    defaults = [flags[name].default for name in ("model", "max_new_tokens", "page_size")]
    assert defaults == [DEFAULT_MODEL, MAX_NEW_TOKENS, PAGE_SIZE]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--chat", {"chat": True}),
        ("--temperature 2 --top-p 0.6 --seed 3", {"temperature": 2, "top_p": 0.6, "seed": 3}),
    ],
)
def test_stdout_is_the_continuation_and_nothing_else(minikv, flags, options):
    code, out, _ = minikv("generate", "[/b] Hi", *TINY, "--max-new-tokens", 12, *flags.split())
    assert (code, out) == (0, LLM("tiny-random").generate("[/b] Hi", 12, **options))


def test_stderr_has_the_cache_figures(minikv):
    flags = "--max-new-tokens 5 --page-size 4 --dtype float16 --device cpu"
    err = minikv("generate", "Hello", *TINY, *flags.split()).err
    assert "Model: tiny-random, float16 on cpu, torch back end." in err
    assert "Tokens: 5 given, 5 new" in err
    # 2 layers of keys and values, 2 heads of width 16, 2 bytes each.
    assert "Cache: 9 tokens in 3 pages of 4; 256 bytes a token, 3,072 in all." in err


def test_model_output_stays_text_in_cp1252(minikv, monkeypatch):
    pieces = Generation.__iter__
    monkeypatch.setattr(
        Generation, "__iter__", lambda g: ("[/red] :smile: é 页" for _ in pieces(g))
    )
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", screen := io.TextIOWrapper(io.BytesIO(), "cp1252"))
        assert minikv("generate", "Hi", *TINY, "--max-new-tokens", 1).code == 0
    assert screen.buffer.getvalue() == b"[/red] :smile: \xe9 \\u9875"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([""], "The prompt is empty."),
        (["\udcff"], "not text"),
        (["Hi", "--max-new-tokens", "0"], "--max-new-tokens"),
        (["Hi", "--page-size", "0"], "--page-size"),
        (["Hi", "--page-size", "9" * 30], "--page-size"),
        (["Hi", "--temperature", "nan"], "temperature"),
        (["Hi", "--top-p", "0"], "top_p"),
        (["Hi", "--seed", "-1"], "seed"),
        (["Hi", "--dtype", "int8"], "--dtype"),
        (["Hi", "--device", "cuda:x"], "--device"),
        (["Hi", "--device", "cuda:99"], "no device cuda:99"),
        (["Hi", "--mine", "[/gone]"], "[/gone] is not a folder"),
        (["Hi", "--mine", "."], "holds no notebooks"),
        (["Hi"], "./[no] model is not a folder"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_looked_for(refusal, words, cause):
    assert cause in refusal("generate", *words, "--model", "./[no] model")


def test_more_tokens_than_the_context_are_refused(refusal):
    assert "context of 8,192" in refusal("generate", "Hi", *TINY, "--max-new-tokens", 10**15)


def test_a_bad_back_end_is_refused(refusal, monkeypatch):
    monkeypatch.setenv("MINIKV_BACKEND", "fast")
    assert "MINIKV_BACKEND" in refusal("generate", "Hi", *TINY)


@pytest.mark.slow
def test_the_real_model_answers_and_the_doctor_then_finds_it(minikv):
    question = "What is the capital of France?"
    code, out, err = minikv("generate", question, "--chat", "--max-new-tokens", 8)
    assert (code, out) == (0, "The capital of France is Paris."), err
    assert ("float32 on cpu" in err) != torch.cuda.is_available()
    assert "continued 'One, two, three,' with ' four'" in minikv("doctor").out


def test_a_draft_model_changes_no_text_and_reports_what_was_accepted(minikv, refusal):
    words = (
        "generate",
        "Hello",
        "--model",
        "tiny-random",
        "--dtype",
        "float32",
        "--max-new-tokens",
        10,
    )
    code, out, err = minikv(*words, "--draft-model", "tiny-random", "--draft-steps", 2)
    assert (code, out) == (0, minikv(*words).out)
    assert "Drafts: 2.00 of 2 tokens accepted per step, over 3 steps" in err
    assert "only applies with --draft-model" in refusal(*words, "--draft-steps", 2)
    assert "not both" in refusal(*words, "--draft-model", "x", "--draft-ngrams")
    for flags in (
        ["--draft-ngrams"],
        ["--draft-model", "tiny-random", "--offload", "--block-size", 4],
    ):
        assert minikv(*words, *flags)[:2] == (0, out)
    assert minikv(*words, "--stop", out[4:6], "--top-k", 1).out == out[: out.index(out[4:6])]


def test_fp8_keeps_a_byte_a_number_and_a_scale_a_vector(minikv):
    flags = ("--model", "tiny-random", "--max-new-tokens", 5, "--kv-dtype", "fp8")
    code, out, err = minikv("generate", "Hello", *flags)
    assert (code, len(out)) == (0, 5)
    assert f"{2 * 2 * 2 * (16 + 4)} bytes a token" in err
