"""The engine: a model, a pool and a page table, working on token ids."""

from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy
import torch
from torch import Tensor

from ..cache import Buffer, CachingTable, Pool, PoolFullError, PrefixTree, kv_buffers
from ..kernels import Batch, decode_attention, extend_attention, fill_kv_cache
from ..kernels.batch import check_positive
from ..kernels.caches import E4M3
from ..kernels.runtime import INTERPRETED, choose_backend
from ..kernels.views import ceil_div, next_power_of_2
from ..models.llama import Attend, Llama
from ..parts import Parts
from ..streams import streams_for
from .drafts import Draft
from .graphs import MAX_GRAPH_REQUESTS, MIN_GRAPH_TOKENS, DecodeGraph
from .sampling import Sampler
from .shortcut import can_cut_short, short_decode

PAGE_SIZE = 16
CHUNK_SIZE = 512


class Engine:
    """Runs `model` over a pool of `num_pages` pages. Start a request with `engine.table.add()`.

    A `draft` model gets buffers in the same pool, so that the two share every page number.
    With `kv_dtype="fp8"` the model's keys and values take 8 bits each, but not the draft model's.
    With `graphs`, decode steps are replayed as CUDA graphs. That is the default for Triton on a
    GPU. The twins cannot be captured there, and on a CPU the replay is simulated.
    """

    chunk_size = CHUNK_SIZE  # the default for prefill

    def __init__(
        self,
        model: Llama,
        num_pages: int,
        page_size: int = PAGE_SIZE,
        *,
        parts: Parts | None = None,
        backend: str | None = None,
        draft: Draft | None = None,
        kv_dtype: str | None = None,
        graphs: bool | None = None,
    ) -> None:
        check_kv_dtype(kv_dtype)
        self.model, self.draft, self.kv_dtype = model, draft, kv_dtype
        self.parts = parts = parts or Parts()
        self.backend = choose_backend(model.device, backend, kv_dtype == "fp8")
        on_gpu = model.device.type == "cuda"
        self.graphs = on_gpu and self.backend == "triton" and not INTERPRETED
        if graphs and on_gpu and not self.graphs:
            raise ValueError("Graphs on a GPU need compiled Triton: the twins wait for the device.")
        self.graphs = self.graphs if graphs is None else graphs
        self._graphs: dict[tuple[str, int], DecodeGraph] = {}  # by model and batch size
        self.paths: Counter[tuple[int, ...]] = Counter()  # how often each draft path was accepted
        models = {"": model}
        if draft is not None:
            _check_pair(model, draft.model)
            models["draft_"] = draft.model
        self.context = min(each.config.context for each in models.values())
        self.bytes_per_token = 0
        buffers: dict[str, Buffer] = {}
        for prefix, each in models.items():
            layers, heads, width = each.config.layers, each.config.kv_heads, each.config.width
            dtype = E4M3 if kv_dtype and not prefix else each.dtype
            buffers |= {prefix + k: v for k, v in kv_buffers(layers, heads, width, dtype).items()}
            self.bytes_per_token += parts.kv_bytes_per_token(layers, heads, width, dtype)
            if dtype == E4M3:  # a scale is like a vector of width 1
                self.bytes_per_token += parts.kv_bytes_per_token(layers, heads, 1, torch.float32)
        self._build_cache(num_pages, page_size, buffers)

    def step(self, new_tokens: Mapping[int, Sequence[int]]) -> Tensor:
        """Append tokens to requests in one forward pass, and return logits [requests, vocab].

        If anything goes wrong, every request keeps the length and pages that it had.
        """
        if not new_tokens:
            raise ValueError("A step needs at least one request.")
        for request, tokens in new_tokens.items():
            self._check_length(tokens, self.table.seq_lens.get(request, 0))
        self._check_ids([token for tokens in new_tokens.values() for token in tokens])
        counts = {request: len(tokens) for request, tokens in new_tokens.items()}
        self.grow(counts)
        try:
            if self.draft is not None:
                self.feed(new_tokens, draft=True)
            return self.feed(new_tokens)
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
        the iterator ends or is closed. Sharing and speculation are for a `Server`.
        """
        chunk_size = self.chunk_size if chunk_size is None else chunk_size
        check_positive(chunk_size=chunk_size)
        self.check_request(prompt, max_new_tokens)
        needed = ceil_div(len(prompt) + max_new_tokens - 1, self.table.page_size)
        if needed > (free := self.table.available):
            raise PoolFullError(
                f"{len(prompt)} prompt tokens and {max_new_tokens} new ones need {needed} pages, "
                f"but the pool has {free} free."
            )
        return self._generate(list(prompt), max_new_tokens, sampler or Sampler(), chunk_size)

    def check_request(self, prompt: Sequence[int], max_new_tokens: int) -> None:
        check_positive(max_new_tokens=max_new_tokens)
        self._check_length(prompt, max_new_tokens - 1)  # the last token is never fed back
        self._check_ids(prompt)

    def grow(self, counts: Mapping[int, int]) -> None:
        """Extend the table, and copy each shared page that is about to be written to."""
        self._copy_pages(self.table.extend(counts))

    def feed(self, new_tokens: Mapping[int, Sequence[int]], *, draft: bool = False) -> Tensor:
        """Run one model on tokens that the table has room for, as each request's last."""
        counts = {request: len(tokens) for request, tokens in new_tokens.items()}
        model, prefix = (self.draft.model, "draft_") if draft and self.draft else (self.model, "")
        tokens = [int(token) for tokens in new_tokens.values() for token in tokens]
        if self._can_replay(counts):
            return self._replayed_step(model, prefix, list(counts), tokens)
        batch = self.table.batch(counts, self.model.device)
        attention = decode_attention if batch.max_query_len == 1 else extend_attention
        seq_lens = [self.table.seq_lens[request] for request in counts]
        positions = self.parts.packed_positions(seq_lens, list(counts.values()))
        attend = self.attend_with(attention, batch, prefix)
        lasts = batch.query_starts + batch.query_lens - 1
        return model(torch.from_numpy(numpy.array(tokens)), positions, attend, lasts)

    def attend_with(self, attention: Callable[..., Any], batch: Batch, prefix: str = "") -> Attend:
        """Return what a model calls in each layer: fill the cache, and then attend over it."""
        plain = attention is decode_attention and self.backend == "torch"
        if plain and can_cut_short(self.pool[f"{prefix}k"], batch, self.parts):
            return short_decode(self.pool, prefix, batch)
        return partial(_attend, self.pool, prefix, self.parts, self.backend, attention, batch)

    def _can_replay(self, counts: Mapping[int, int]) -> bool:
        decoding = set(counts.values()) == {1} and all(map(self.table.seq_lens.get, counts))
        return self.graphs and decoding and len(counts) <= MAX_GRAPH_REQUESTS

    def _replayed_step(
        self, model: Llama, prefix: str, requests: list[int], tokens: list[int]
    ) -> Tensor:
        """A graph has fixed shapes, so the batch is padded to a power of two."""
        table, size = self.table, next_power_of_2(len(requests))
        page_tables = [table.pages[request] for request in requests]
        columns = max(*map(len, page_tables), MIN_GRAPH_TOKENS // table.page_size)
        graph = self._graphs.get((prefix, size))
        if graph is None or graph.columns < columns:
            sizes = (size, next_power_of_2(columns), table.page_size, table.num_pages)
            graph = self._graphs[prefix, size] = DecodeGraph(streams_for(model.device), *sizes)
        # The graph keeps this function, which must not keep the engine and its memory alive.
        attend = partial(_attend, self.pool, prefix, self.parts, self.backend, decode_attention)

        def step(ids: Tensor, positions: Tensor, batch: Batch) -> Tensor:
            return model(ids, positions, partial(attend, batch))

        lengths = [table.seq_lens[request] for request in requests]
        return graph.run(step, tokens, page_tables, lengths, self.parts)

    def _build_cache(self, num_pages: int, page_size: int, buffers: dict[str, Buffer]) -> None:
        self.pool = Pool(num_pages, page_size, buffers, self.model.device)
        self.table = CachingTable(num_pages, page_size, **self._table_parts())

    def _table_parts(self) -> dict[str, Any]:
        parts, size = self.parts, self.pool.page_size
        return {
            "tree": PrefixTree(
                size, match=parts.match_prefix, split=parts.split_node, evict=parts.evict_pages
            ),
            "allocator": parts.PageAllocator,
            "grow": parts.grow_tables,
            "unshare": parts.copy_on_write,
        }

    def _copy_pages(self, copies: list[tuple[int, int]]) -> None:
        size = self.table.page_size
        sources = [old * size + row for old, _ in copies for row in range(size)]
        targets = [new * size + row for _, new in copies for row in range(size)]
        self.pool.copy(targets, sources, parts=self.parts, backend=self.backend)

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

    def _check_length(self, tokens: Sequence[int], others: int) -> None:
        """`others` more tokens must fit in the context beside these."""
        if not hasattr(tokens, "__len__"):
            raise TypeError(f"Tokens must come as a list of ids, not {type(tokens).__name__}.")
        if not len(tokens):
            raise ValueError("The prompt is empty: a request needs at least one token.")
        if (length := len(tokens) + others) > self.context:
            raise ValueError(f"{length} tokens exceed the model's context of {self.context}.")

    def _check_ids(self, tokens: Sequence[int]) -> None:
        config = self.model.config
        plain = set(map(type, tokens)) == {int}  # which can be checked far more quickly
        for token in (min(tokens), max(tokens)) if plain else tokens:
            number = token.tolist() if isinstance(token, Tensor) else token
            if not isinstance(number, Integral) or not 0 <= int(number) < config.vocab_size:
                raise ValueError(f"{number!r} is not a token id from 0 to {config.vocab_size - 1}.")


def _attend(
    pool: Pool, prefix: str, parts: Parts, backend: str, attention: Callable[..., Any],
    batch: Batch, layer: int, q: Tensor, k: Tensor, v: Tensor,
) -> Tensor:  # fmt: skip
    k_cache, v_cache = pool.kv(layer, prefix)
    fill_kv_cache(k, v, k_cache, v_cache, batch, parts=parts, backend=backend)
    return attention(q, k_cache, v_cache, batch, parts=parts, backend=backend)[0]


def check_kv_dtype(kv_dtype: str | None) -> None:
    if kv_dtype not in (None, "fp8"):
        raise ValueError(f"kv_dtype must be 'fp8', or None for the model's own, not {kv_dtype!r}.")


def _check_pair(target: Llama, draft: Llama) -> None:
    sizes = target.config.vocab_size, draft.config.vocab_size
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"The model has {sizes[0]} kinds of token, but the draft model {sizes[1]}."
        )
    if draft.device != target.device:
        raise ValueError(f"The model is on {target.device}, but the draft model on {draft.device}.")
