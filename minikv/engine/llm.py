"""Text in, text out."""

import re
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from ..kernels.batch import check_positive
from ..kernels.runtime import choose_backend, default_device, has_bfloat16
from ..kernels.validate import FLOATS
from ..kernels.views import ceil_div
from .checkpoint import find_model, load_llama, load_tokenizer
from .engine import PAGE_SIZE, Engine
from .llama import Llama
from .offloaded import Offload, OffloadedEngine
from .parts import Parts
from .sampling import Sampler
from .tiny import TINY, character_tokenizer, random_llama

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE_TOKENS = 8192
MAX_NEW_TOKENS = 64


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
                if not (piece := self._decode(held)).endswith("\N{REPLACEMENT CHARACTER}"):
                    held.clear()
                    yield from self._emit(piece)
        yield from self._emit(self._decode(held))

    def _decode(self, tokens: list[int]) -> str:
        # Some tokenizers drop a text's first space, so decode behind a letter. The text so far
        # would not do: Llama 2's tokenizer garbles a whole run of byte tokens if one is amiss.
        lead = self._tokenizer.encode("a", add_special_tokens=False)
        before, after = (
            self._tokenizer.decode(
                ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            for ids in (lead, lead + tokens)
        )
        return after[len(before) :]

    def _emit(self, piece: str) -> Iterator[str]:
        if piece:
            self.text += piece
            yield piece


class LLM:
    """A model, its tokenizer and a paged cache.

    `model` is a Hugging Face name, a folder, or "tiny-random". The default dtype is float32 on a
    CPU, and on a GPU bfloat16, or float16 where the card lacks it. The pool holds `cache_tokens`.
    With `offload`, it lies in host memory, and its pages are that setting's blocks.
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        page_size: int = PAGE_SIZE,
        cache_tokens: int = CACHE_TOKENS,
        parts: Parts | None = None,
        backend: str | None = None,
        offload: Offload | None = None,
    ) -> None:
        device = _choose_device(device)
        dtype = _choose_dtype(dtype, device)
        backend = choose_backend(device, backend)
        check_positive(cache_tokens=cache_tokens, page_size=page_size)
        if not isinstance(offload, Offload | None):
            raise TypeError(f"offload takes settings, such as Offload(), not {offload!r}.")
        if model == TINY:
            self.model = random_llama(dtype=dtype, device=device)
            self.tokenizer = character_tokenizer()
        else:
            folder = find_model(model)
            self.model = load_llama(folder, dtype, device)
            self.tokenizer = load_tokenizer(folder)
        self.name = str(model)
        self.engine = make_engine(self.model, cache_tokens, page_size, offload, parts, backend)

    def encode(self, prompt: str, *, chat: bool = False) -> list[int]:
        """Return a prompt's token ids; with `chat`, as a user's turn that awaits an answer."""
        if not isinstance(prompt, str):
            raise TypeError(f"The prompt must be a string, not {type(prompt).__name__}.")
        if not prompt:
            raise ValueError("The prompt is empty.")
        if any("\ud800" <= character <= "\udfff" for character in prompt):
            raise ValueError("The prompt holds bytes that are not text; pass it as UTF-8.")
        if chat:
            if not self.tokenizer.chat_template:
                raise ValueError(f"{self.name} has no chat template.")
            prompt = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
            )
        return self.tokenizer.encode(prompt, add_special_tokens=not chat, verbose=False)

    def stream(
        self,
        prompt: str,
        max_new_tokens: int = MAX_NEW_TOKENS,
        *,
        chat: bool = False,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
        chunk_size: int | None = None,
    ) -> Generation:
        """Start a continuation. It is greedy unless `temperature` is above 0."""
        ids = self.encode(prompt, chat=chat)
        sampler = Sampler(temperature, top_p, seed)
        tokens = self.engine.generate(ids, max_new_tokens, sampler=sampler, chunk_size=chunk_size)
        return Generation(self.tokenizer, ids, tokens)

    def generate(self, prompt: str, max_new_tokens: int = MAX_NEW_TOKENS, **options: Any) -> str:
        """Return the whole continuation. The options are those of `stream`."""
        return "".join(self.stream(prompt, max_new_tokens, **options))


def make_engine(
    model: Llama,
    tokens: int,
    page_size: int,
    offload: Offload | None,
    parts: Parts | None,
    backend: str | None,
) -> Engine:
    if offload is None:
        return Engine(model, ceil_div(tokens, page_size), page_size, parts=parts, backend=backend)
    blocks = ceil_div(tokens, offload.block_size)
    return OffloadedEngine(model, blocks, offload, parts=parts, backend=backend)


def _choose_device(wanted: torch.device | str | None) -> torch.device:
    if wanted is None:
        return default_device()
    # Checked as text, because torch keeps the index in one byte: to it, cuda:256 is cuda:0.
    if not (match := re.fullmatch(r"(cpu|cuda)(?::(0|[1-9][0-9]*))?", str(wanted))):
        raise ValueError(f"device must be 'cpu' or 'cuda', not {wanted!r}.")
    if int(match[2] or 0) >= (torch.cuda.device_count() if match[1] == "cuda" else 1):
        raise ValueError(f"This machine has no device {wanted}.")
    return torch.device(wanted)


def _choose_dtype(wanted: torch.dtype | None, device: torch.device) -> torch.dtype:
    if wanted is None:
        half = torch.bfloat16 if has_bfloat16(device) else torch.float16
        return torch.float32 if device.type == "cpu" else half
    if wanted not in FLOATS:
        raise ValueError(f"dtype must be torch.float32, float16 or bfloat16, not {wanted!r}.")
    if wanted == torch.bfloat16 and not has_bfloat16(device):
        raise ValueError("This GPU has no bfloat16; use float16.")
    return wanted
