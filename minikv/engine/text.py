"""From new tokens to text."""

import time
from collections.abc import Container, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

from .request import FinishReason, Request

BROKEN = "\N{REPLACEMENT CHARACTER}"


class Detokenizer:
    """Gives a reply's text token by token, up to a stop token or the first `stop` string."""

    def __init__(
        self, tokenizer: Any, stop: Sequence[str] = (), stop_tokens: Container[int] = ()
    ) -> None:
        self.stopped = False  # by a string
        self._tokenizer, self._stop, self._stop_tokens = tokenizer, stop, stop_tokens
        self._tokens: list[int] = []  # a character may span tokens, so they wait until it is whole
        self._held = ""  # text that may be the start of a stop string
        # Some tokenizers drop a text's first space, so decode behind a letter. The text so far
        # would not do: Llama 2's tokenizer garbles a whole run of byte tokens if one is amiss.
        self._lead, self._skip = tokenizer.encode("a", add_special_tokens=False), 0
        self._skip = len(self._decode([]))

    def add(self, token: int) -> str:
        """Return the text that this token makes certain."""
        if token in self._stop_tokens:
            return ""
        tokens = self._tokens
        tokens.append(token)
        if (text := self._decode(tokens)).endswith(BROKEN):
            # A whole character, of up to four tokens, may follow bytes that were garbage.
            splits = range(len(tokens) - 1, max(len(tokens) - 5, 0), -1)
            cut = next((i for i in splits if BROKEN not in (self._decode(tokens[i:]) or BROKEN)), 0)
            if not cut:
                return ""
            text = self._decode(tokens[:cut]) + self._decode(tokens[cut:])
        tokens.clear()
        return self._release(text)

    def finish(self) -> str:
        """Return what was still held back."""
        last, self._tokens = self._decode(self._tokens), []
        return "" if self.stopped else self._release(last) + self._held

    def whole(self, tokens: list[int]) -> str:
        """Return all that `add` and `finish` would with no stop strings, but more quickly."""
        text = self._decode([token for token in tokens if token not in self._stop_tokens])
        return text if BROKEN not in text else "".join(map(self.add, tokens)) + self.finish()

    def _release(self, text: str) -> str:
        text = self._held + text
        if found := [text.index(stop) for stop in self._stop if stop in text]:
            self.stopped, self._held = True, ""
            return text[: min(found)]
        starts = (i for i in range(len(text)) if any(s.startswith(text[i:]) for s in self._stop))
        end = next(starts, len(text))
        self._held = text[end:]
        return text[:end]

    def _decode(self, tokens: list[int]) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return self._tokenizer.decode(self._lead + tokens, **options)[self._skip :]


def stop_strings(stop: str | Sequence[str] | None) -> list[str]:
    strings = [stop] if isinstance(stop, str) else [] if stop is None else stop
    if not isinstance(strings, Sequence) or not all(isinstance(s, str) and s for s in strings):
        raise ValueError(f"stop takes a string or a list of them, none empty, not {stop!r}.")
    return list(strings)


class Generation:
    """One continuation. Iterating over it runs the model and yields the text piece by piece.

    Leaving the loop early ends it, and frees its pages.
    """

    def __init__(
        self, tokenizer: Any, prompt: list[int], tokens: Generator[int, None, None], *,
        request: Request | None = None, stop: Sequence[str] = (), stop_tokens: Container[int] = (),
    ) -> None:  # fmt: skip
        self.prompt = prompt
        self.tokens: list[int] = []
        self.text = ""
        self.seconds: list[float] = []  # when each token arrived, counted from the start
        self.finish_reason: FinishReason | None = None
        self._reader, self._pending = Detokenizer(tokenizer, stop, stop_tokens), tokens
        self._request = request

    @property
    def reused(self) -> int:
        """The tokens of the prompt that the prefix cache had."""
        return self._request.reused if self._request else 0

    @property
    def logprobs(self) -> list[float]:
        """If they were asked for, the log-probability of each token, before any temperature."""
        return self._request.logprobs[: len(self.tokens)] if self._request else []

    @property
    def top_logprobs(self) -> list[dict[int, float]]:
        """Likewise, those of the likeliest tokens at each place, by token id."""
        return self._request.top_logprobs[: len(self.tokens)] if self._request else []

    def __iter__(self) -> Iterator[str]:
        if self.finish_reason in ("cancelled", "error"):
            raise RuntimeError("This stream was closed before its end; `text` has what it gave.")
        if self.finish_reason is not None:
            return
        start = time.perf_counter()
        reason: FinishReason | None = None
        try:
            with closing(self._pending):
                for token in self._pending:
                    self.tokens.append(token)
                    self.seconds.append(time.perf_counter() - start)
                    yield from self._emit(self._reader.add(token))
                    if self._reader.stopped:
                        break
            yield from self._emit(self._reader.finish())
            ended = self._request.finish_reason if self._request else "length"
            reason = "stop" if self._reader.stopped else ended
        finally:
            failed = self._request is not None and self._request.error is not None
            self.finish_reason = reason or ("error" if failed else "cancelled")

    def read(self) -> str:
        """Run to the end, and return the whole text. On a GPU that is faster than iterating."""
        if self._request is not None:
            self._request.run_ahead = True
        for _ in self:
            pass
        return self.text

    def _emit(self, piece: str) -> Iterator[str]:
        if piece:
            self.text += piece
            yield piece


class Reply(str):
    """What `generate` returns when it is asked for logprobs: the text, which also has these."""

    tokens: list[int]
    logprobs: list[float]
    top_logprobs: list[dict[int, float]]
    finish_reason: FinishReason | None

    def __init__(self, text: str) -> None:
        self.tokens, self.logprobs, self.top_logprobs, self.finish_reason = [], [], [], None
