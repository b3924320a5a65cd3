"""From new tokens to text."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any


class Generation:
    """One continuation. Iterating over it runs the model and yields the text piece by piece."""

    def __init__(
        self, tokenizer: Any, prompt: list[int], tokens: Generator[int, None, None]
    ) -> None:
        self.prompt = prompt
        self.tokens: list[int] = []
        self.text = ""
        self.seconds: list[float] = []  # when each token arrived, counted from the start
        self._tokenizer, self._pending = tokenizer, tokens

    def __iter__(self) -> Iterator[str]:
        start = time.perf_counter()
        held: list[int] = []  # a character may span tokens, so they wait until it is complete
        with closing(self._pending):
            for token in self._pending:
                self.tokens.append(token)
                self.seconds.append(time.perf_counter() - start)
                held.append(token)
                if not (piece := decode(self._tokenizer, held)).endswith(
                    "\N{REPLACEMENT CHARACTER}"
                ):
                    held.clear()
                    yield from self._emit(piece)
        yield from self._emit(decode(self._tokenizer, held))

    def _emit(self, piece: str) -> Iterator[str]:
        if piece:
            self.text += piece
            yield piece


def decode(tokenizer: Any, tokens: list[int]) -> str:
    # Some tokenizers drop a text's first space, so decode behind a letter. The text so far
    # would not do: Llama 2's tokenizer garbles a whole run of byte tokens if one is amiss.
    lead = tokenizer.encode("a", add_special_tokens=False)
    before, after = (
        tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        for ids in (lead, lead + tokens)
    )
    return after[len(before) :]
