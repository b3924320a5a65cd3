"""The engine: a model, a pool and a page table, working on token ids."""

from collections.abc import Callable, Generator, Mapping, Sequence, Sized
from numbers import Integral

import torch
from torch import Tensor

from ..cache import Buffer, PageTable, Pool, PoolFullError
from ..kernels import decode_attention, extend_attention, fill_kv_cache
from ..kernels.batch import check_positive
from ..kernels.runtime import choose_backend
from ..kernels.views import ceil_div
from .llama import Llama
from .parts import Parts
from .sampling import Sampler

PAGE_SIZE = 16
CHUNK_SIZE = 512


class Engine:
    """Runs `model` over a pool of `num_pages` pages. Start a request with `engine.table.add()`."""

    chunk_size = CHUNK_SIZE  # the default for prefill

    def __init__(
        self,
        model: Llama,
        num_pages: int,
        page_size: int = PAGE_SIZE,
        *,
        parts: Parts | None = None,
        backend: str | None = None,
    ) -> None:
        config = model.config
        self.model = model
        self.parts = parts = parts or Parts()
        self.backend = choose_backend(model.device, backend)
        buffer = Buffer(config.layers, (config.kv_heads, config.width), model.dtype)
        self._build_cache(num_pages, page_size, buffer)
        self.bytes_per_token: int = parts.kv_bytes_per_token(
            config.layers, config.kv_heads, config.width, model.dtype
        )

    def step(self, new_tokens: Mapping[int, Sequence[int]]) -> Tensor:
        """Append tokens to requests in one forward pass, and return logits [requests, vocab].

        If anything goes wrong, every request keeps the length and pages that it had.
        """
        if not new_tokens:
            raise ValueError("A step needs at least one request.")
        for request, tokens in new_tokens.items():
            self._check_tokens(tokens, self.table.seq_lens.get(request, 0))
        counts = {request: len(tokens) for request, tokens in new_tokens.items()}
        self.table.extend(counts)
        try:
            return self._forward(new_tokens, counts)
        except BaseException:
            for request, count in counts.items():
                self.table.truncate(request, self.table.seq_lens[request] - count)
            raise

    def generate(
        self,
        prompt: Sequence[int],
        max_new_tokens: int,
        *,
        sampler: Callable[[Tensor], int] | None = None,
        chunk_size: int | None = None,
    ) -> Generator[int, None, None]:
        """Return an iterator over the new tokens, up to and including a stop token.

        A request that could not finish is refused here, before any work. Its pages are freed when
        the iterator ends or is closed.
        """
        chunk_size = self.chunk_size if chunk_size is None else chunk_size
        check_positive(max_new_tokens=max_new_tokens, chunk_size=chunk_size)
        fed_back = max_new_tokens - 1  # the last token never is
        self._check_tokens(prompt, fed_back)
        needed = ceil_div(len(prompt) + fed_back, self.table.page_size)
        if needed > (free := len(self.table.allocator.free_pages())):
            raise PoolFullError(
                f"{len(prompt)} prompt tokens and {max_new_tokens} new ones need {needed} pages, "
                f"but the pool has {free} free."
            )
        return self._generate(list(prompt), max_new_tokens, sampler or Sampler(), chunk_size)

    def _build_cache(self, num_pages: int, page_size: int, buffer: Buffer) -> None:
        self.pool = Pool(num_pages, page_size, {"k": buffer, "v": buffer}, self.model.device)
        self.table = PageTable(
            num_pages, page_size, allocator=self.parts.PageAllocator, grow=self.parts.grow_tables
        )

    def _generate(
        self, prompt: list[int], limit: int, sampler: Callable[[Tensor], int], chunk_size: int
    ) -> Generator[int, None, None]:
        request = self.table.add()

        def feed(tokens: list[int]) -> Tensor:
            return self.step({request: tokens})[0]

        try:
            token = sampler(self.parts.chunked_prefill(feed, prompt, chunk_size))
            yield token
            for _ in range(limit - 1):
                if token in self.model.config.stop_tokens:
                    break
                token = sampler(feed([token]))
                yield token
        finally:
            self.table.release(request)

    def _forward(self, new_tokens: Mapping[int, Sequence[int]], counts: dict[int, int]) -> Tensor:
        batch = self.table.batch(counts, self.model.device)
        attention = decode_attention if batch.max_query_len == 1 else extend_attention

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            k_cache, v_cache = self.pool["k"][layer], self.pool["v"][layer]
            fill_kv_cache(k, v, k_cache, v_cache, batch, parts=self.parts, backend=self.backend)
            return attention(q, k_cache, v_cache, batch, parts=self.parts, backend=self.backend)[0]

        tokens = torch.tensor([int(token) for tokens in new_tokens.values() for token in tokens])
        seq_lens = [self.table.seq_lens[request] for request in counts]
        positions = self.parts.packed_positions(seq_lens, list(counts.values()))
        return self.model(tokens, positions, attend, batch.query_starts + batch.query_lens - 1)

    def _check_tokens(self, tokens: Sequence[int], others: int) -> None:
        """`others` more tokens must fit in the context beside these."""
        config = self.model.config
        if not isinstance(tokens, Sized):
            raise TypeError(f"Tokens must come as a list of ids, not {type(tokens).__name__}.")
        if not len(tokens):
            raise ValueError("The prompt is empty: a request needs at least one token.")
        for token in tokens:
            number = token.tolist() if isinstance(token, Tensor) else token
            if not isinstance(number, Integral) or not 0 <= int(number) < config.vocab_size:
                raise ValueError(f"{number!r} is not a token id from 0 to {config.vocab_size - 1}.")
        if (length := len(tokens) + others) > config.context:
            raise ValueError(f"{length} tokens exceed the model's context of {config.context}.")
