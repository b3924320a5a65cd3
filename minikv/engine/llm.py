"""Text in, text out."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..kernels.batch import check_positive
from ..kernels.runtime import choose_backend, default_device, has_bfloat16
from ..kernels.validate import FLOATS
from ..kernels.views import ceil_div
from ..models.checkpoint import find_model, load_llama, load_tokenizer
from ..models.llama import Llama
from ..models.tiny import TINY, character_tokenizer, random_llama
from ..parts import Parts
from .batches import Results, run_batch
from .drafts import Draft, check_tree
from .engine import PAGE_SIZE, Engine, check_kv_dtype
from .offloaded import Offload, OffloadedEngine
from .sampling import Sampler
from .scheduler import TOKEN_BUDGET
from .server import Server
from .text import Generation, decode
from .tiered import HostCache, TieredEngine

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE_TOKENS = 8192
MAX_NEW_TOKENS = 64


class LLM:
    """A model, its tokenizer and a paged cache.

    `model` is a Hugging Face name, a folder, or "tiny-random". The default dtype is float32 on a
    CPU, and on a GPU bfloat16, or float16 where the card lacks it. The pool holds `cache_tokens`.
    With `offload`, it lies in host memory, and its pages are that setting's blocks.
    A `draft_model` must have the same tokenizer, and changes the speed but not the text.
    `kv_dtype="fp8"` nearly halves a 16-bit cache, and may change the text.
    With a `host_cache`, prefixes that the pool has no room for are kept in host memory.
    `graphs=False` launches decode steps eagerly on a GPU too; offload has a setting of its own.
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
        draft_model: str | Path | None = None,
        draft_branches: int = 2,
        draft_steps: int = 3,
        kv_dtype: str | None = None,
        host_cache: HostCache | None = None,
        graphs: bool | None = None,
    ) -> None:
        device = _choose_device(device)
        dtype = choose_dtype(dtype, device)
        check_kv_dtype(kv_dtype)
        backend = choose_backend(device, backend, kv_dtype == "fp8")
        check_positive(cache_tokens=cache_tokens, page_size=page_size)
        if not isinstance(offload, Offload | None):
            raise TypeError(f"offload takes settings, such as Offload(), not {offload!r}.")
        if not isinstance(host_cache, HostCache | None):
            raise TypeError(f"host_cache takes settings, such as HostCache(), not {host_cache!r}.")
        check_tree(draft_branches, draft_steps)
        others = {"A draft model": draft_model, "FP8": kv_dtype, "A host cache": host_cache}
        for name, setting in others.items():
            if offload and setting is not None:
                raise ValueError(f"{name} cannot be used together with offload.")
        self.name, draft = str(model), None
        self.model, self.tokenizer = _load(model, dtype, device)
        if draft_model is not None:
            small, tokenizer = _load(draft_model, dtype, device)
            if tokenizer.get_vocab() != self.tokenizer.get_vocab():
                raise ValueError(
                    f"{draft_model} cannot draft for {model}: their tokenizers differ."
                )
            draft = Draft(small, draft_branches, draft_steps)
        self.engine = make_engine(
            self.model, cache_tokens, page_size, offload, host_cache,
            parts=parts, backend=backend, draft=draft, kv_dtype=kv_dtype, graphs=graphs,
        )  # fmt: skip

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
        draft = self.engine.draft
        if draft is None and not isinstance(self.engine, TieredEngine):
            tokens = self.engine.generate(
                ids, max_new_tokens, sampler=sampler, chunk_size=chunk_size
            )
        else:
            chunk_size = TOKEN_BUDGET if chunk_size is None else chunk_size
            check_positive(chunk_size=chunk_size)
            server = Server(self.engine, token_budget=max(chunk_size, draft.nodes if draft else 1))
            tokens = server.stream(ids, max_new_tokens, sampler)
        return Generation(self.tokenizer, ids, tokens)

    def generate(self, prompt: str, max_new_tokens: int = MAX_NEW_TOKENS, **options: Any) -> str:
        """Return the whole continuation. The options are those of `stream`."""
        return "".join(self.stream(prompt, max_new_tokens, **options))

    def generate_batch(
        self,
        prompts: Sequence[str],
        max_new_tokens: int = MAX_NEW_TOKENS,
        *,
        chat: bool = False,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
        samples: int = 1,
        token_budget: int = TOKEN_BUDGET,
        prefix_cache: bool = True,
        progress: bool = True,
    ) -> Results:
        """Continue many prompts together, each `samples` times. The result prints its latencies.

        The i-th text is the one that `generate` gives with the seed `seed + i`.
        """
        if isinstance(prompts, str):
            raise TypeError("generate_batch takes a list of prompts; for one, use generate.")
        check_positive(samples=samples)
        if samples > 1 and isinstance(self.engine, OffloadedEngine):
            raise ValueError("With offload, a prompt can have only one sample.")
        Sampler(temperature, top_p, seed)
        encoded, samplers = [], []
        for index, prompt in enumerate(prompts):
            try:
                encoded.append(self.encode(prompt, chat=chat))
            except (TypeError, ValueError) as error:
                raise type(error)(f"Prompt {index}: {error}") from None
            numbers = range(index * samples, (index + 1) * samples)
            seeds = [None if seed is None else (seed + i) % 2**64 for i in numbers]
            samplers.append([Sampler(temperature, top_p, each) for each in seeds])
        server = Server(self.engine, token_budget=token_budget, prefix_cache=prefix_cache)
        to_text = partial(decode, self.tokenizer)
        return run_batch(server, encoded, max_new_tokens, samplers, to_text, progress)


def make_engine(
    model: Llama,
    tokens: int,
    page_size: int,
    offload: Offload | None,
    host_cache: HostCache | None = None,
    **options: Any,
) -> Engine:
    """The options are those of `Engine`."""
    if offload is not None:
        blocks, parts, backend = (
            ceil_div(tokens, offload.block_size),
            options["parts"],
            options["backend"],
        )
        return OffloadedEngine(model, blocks, offload, parts=parts, backend=backend)
    if host_cache is not None:
        return TieredEngine(model, ceil_div(tokens, page_size), page_size, host_cache, **options)
    return Engine(model, ceil_div(tokens, page_size), page_size, **options)


def _load(name: str | Path, dtype: torch.dtype, device: torch.device) -> tuple[Llama, Any]:
    if name == TINY:
        return random_llama(dtype=dtype, device=device), character_tokenizer()
    folder = find_model(name)
    return load_llama(folder, dtype, device), load_tokenizer(folder)


def _choose_device(wanted: torch.device | str | None) -> torch.device:
    if wanted is None:
        return default_device()
    # Checked as text, because torch keeps the index in one byte: to it, cuda:256 is cuda:0.
    if not (match := re.fullmatch(r"(cpu|cuda)(?::(0|[1-9][0-9]*))?", str(wanted))):
        raise ValueError(f"device must be 'cpu' or 'cuda', not {wanted!r}.")
    if int(match[2] or 0) >= (torch.cuda.device_count() if match[1] == "cuda" else 1):
        raise ValueError(f"This machine has no device {wanted}.")
    return torch.device(wanted)


def choose_dtype(wanted: torch.dtype | None, device: torch.device) -> torch.dtype:
    if wanted is None:
        half = torch.bfloat16 if has_bfloat16(device) else torch.float16
        return torch.float32 if device.type == "cpu" else half
    if wanted not in FLOATS:
        raise ValueError(f"dtype must be torch.float32, float16 or bfloat16, not {wanted!r}.")
    if wanted == torch.bfloat16 and not has_bfloat16(device):
        raise ValueError("This GPU has no bfloat16; use float16.")
    return wanted
