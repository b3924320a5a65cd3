"""SmolLM2 on the paged cache picks the very tokens that transformers picks."""

import io

import pytest
import torch

from minikv import LLM
from minikv.cli import main
from minikv.engine import Engine, ModelError
from minikv.models.checkpoint import find_model

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 20
PROMPTS = [
    ("Once", False),
    ("def fibonacci(n):\n    if n < 2:\n        return n\n", False),
    ("日本の首都は東京です。日本の", False),
    ("What is the capital of France?", True),
]


@pytest.fixture(scope="module")
def llm():
    try:
        find_model(MODEL)
    except ModelError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip(str(error))
    return LLM(MODEL, dtype=torch.float32, cache_tokens=128)


@pytest.fixture(scope="module")
def continuations(llm):
    """transformers' (prompt ids, new ids, new text) for each prompt."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = find_model(MODEL)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    results = []
    for prompt, chat in PROMPTS:
        inputs = tokenizer(prompt, return_tensors="pt")
        if chat:
            turns = [{"role": "user", "content": prompt}]
            inputs = tokenizer.apply_chat_template(
                turns, add_generation_prompt=True, return_tensors="pt"
            )
        ids = inputs["input_ids"][0].tolist()
        new = model.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)[0, len(ids) :]
        results.append((ids, new.tolist(), tokenizer.decode(new, skip_special_tokens=True)))
    return results


@pytest.mark.parametrize(("page_size", "chunk_size"), [(1, 512), (4, 512), (16, 512), (4, 7)])
def test_greedy_tokens(llm, continuations, page_size, chunk_size):
    engine = Engine(llm.model, 128 // page_size, page_size)
    for prompt, wanted, _ in continuations:
        assert list(engine.generate(prompt, NEW_TOKENS, chunk_size=chunk_size)) == wanted
    assert len(engine.table.allocator.free_pages()) == 128 // page_size


def test_streamed_text_and_the_end_of_a_chat_turn(llm, continuations):
    for (prompt, chat), (ids, tokens, text) in zip(PROMPTS, continuations, strict=True):
        generation = llm.stream(prompt, NEW_TOKENS, chat=chat)
        assert "".join(generation) == text
        assert (generation.prompt, generation.tokens) == (ids, tokens)
    assert "Paris" in text and len(tokens) < NEW_TOKENS


def test_greedy_tokens_through_the_triton_kernels(needs_triton, llm, continuations):
    """Only three tokens, because the interpreter takes over a second for each."""
    prompt, wanted, _ = continuations[1]
    engine = Engine(llm.model, 8, 4, backend="triton")
    assert list(engine.generate(prompt, 3, chunk_size=12)) == wanted[:3]


def test_the_commands_give_transformers_text(llm, continuations, capsys, monkeypatch):
    from transformers import AutoModelForCausalLM

    flags = ["--dtype", "float32", "--max-new-tokens", str(NEW_TOKENS)]
    assert main(["generate", PROMPTS[1][0], *flags]) == 0
    assert capsys.readouterr().out == continuations[1][2]

    model = AutoModelForCausalLM.from_pretrained(find_model(MODEL), dtype=torch.float32)
    turns, messages = ["What is the capital of France?", "And of Italy?"], []
    for turn in turns:
        messages.append({"role": "user", "content": turn})
        inputs = llm.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        new = model.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)[
            0, inputs["input_ids"].shape[1] :
        ]
        messages.append(
            {"role": "assistant", "content": llm.tokenizer.decode(new, skip_special_tokens=True)}
        )
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(turns)))
    assert main(["chat", *flags]) == 0
    out, err = capsys.readouterr()
    assert out == "".join(message["content"] + "\n" for message in messages[1::2])
    assert "Reused 32 of 59" in err
