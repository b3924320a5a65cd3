import io
import re

import pytest

from minikv import LLM
from minikv.engine import Generation

TINY = ("chat", "--model", "tiny-random", "--dtype", "float32", "--max-new-tokens", "6")


@pytest.fixture
def chat(minikv, monkeypatch):
    def run(typed, *flags):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed)))
        return minikv(*TINY, "--page-size", "4", *flags)

    return run


def replies(*turns, messages=()):
    import torch

    llm, messages, texts = LLM("tiny-random", dtype=torch.float32), list(messages), []
    for turn in turns:
        messages.append({"role": "user", "content": turn})
        texts.append(llm.generate(messages, 6))
        messages.append({"role": "assistant", "content": texts[-1]})
    return "".join(text + "\n" for text in texts)


def test_each_turn_answers_the_whole_conversation_and_reuses_it(chat):
    code, out, err = chat(b"Hello there\nAnd then?\n/new\nBye\n/quit\nunread\n")
    assert (code, out) == (0, replies("Hello there", "And then?") + replies("Bye"))
    assert re.findall(r"Reused (\d+) of (\d+)", err) == [("0", "17"), ("20", "39"), ("0", "9")]


@pytest.mark.parametrize("typed", [b"\xef\xbb\xbfHi\r\n\r\nYou\r\n", b"Hi  \n\nYou", b"Hi\rYou\r"])
def test_turns_from_a_file_however_it_was_saved(chat, typed):
    system = [{"role": "system", "content": "Be brief."}]
    assert chat(typed, "--system", "Be brief.").out == replies("Hi", "You", messages=system)


@pytest.mark.parametrize(("turn", "told"), [(b"x" * 99, "the pool has"), (b"caf\xe9", "UTF-8")])
def test_a_turn_that_is_refused_is_left_out(chat, turn, told):
    code, out, err = chat(b"Hi\n" + turn + b"\nYou\n", "--cache-tokens", "48")
    assert (code, out) == (0, replies("Hi", "You")) and told in err


def test_ctrl_c_ends_the_reply_and_not_the_conversation(chat, monkeypatch):
    emit, presses = Generation._emit, [KeyboardInterrupt]

    def interrupted(self, piece):
        if len(self.tokens) == 3 and presses:
            raise presses.pop()
        return emit(self, piece)

    monkeypatch.setattr(Generation, "_emit", interrupted)
    code, _, err = chat(b"Hi\nYou\n")
    assert code == 0 and re.findall(r"\d new, (\w+)", err) == ["interrupted", "which"]
