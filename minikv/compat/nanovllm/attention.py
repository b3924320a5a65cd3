"""The attention layer, and attention in pieces. Its LSEs are [batch, heads, queries]."""

from typing import Any

import torch
from torch import Tensor

from ...kernels import (
    Batch,
    attention_with_lse,
    decode_attention,
    extend_attention,
    make_batch,
    merge_attention,
    store_kv,
)
from ...kernels.batch import check_positive, host_integers
from ...kernels.validate import cache_axes, check_batch, check_tensors, require_tensor
from .context import Context, get_context


def flash_attn_with_lse(
    q: Tensor, k: Tensor, v: Tensor, softmax_scale: float | None = None, causal: bool = False
) -> tuple[Tensor, Tensor]:
    """Attend over [batch, tokens, heads, width] tensors. If causal, the last tokens line up."""
    out, lse = attention_with_lse(q, k, v, scale=softmax_scale, causal=causal)
    return out, lse.transpose(1, 2)


def merge_attention_outputs(
    o1: Tensor, lse1: Tensor, o2: Tensor, lse2: Tensor
) -> tuple[Tensor, Tensor]:
    for name, lse in {"lse1": lse1, "lse2": lse2}.items():
        require_tensor(name, lse)
        if lse.dim() != 3:
            raise ValueError(f"{name} must be [batch, heads, queries], not {list(lse.shape)}.")
    require_tensor("o1", o1)
    require_tensor("o2", o2)
    common = torch.promote_types(o1.dtype, o2.dtype)
    out, lse = merge_attention(o1.to(common), lse1.mT, o2.to(common), lse2.mT)
    return out.to(o1.dtype), lse.transpose(1, 2)


class Attention(torch.nn.Module):
    """Stores k and v, then attends as the context says. Tensors are [tokens, heads, head_dim]."""

    def __init__(self, num_heads: int, head_dim: int, scale: float, num_kv_heads: int) -> None:
        super().__init__()
        check_positive(num_heads=num_heads, head_dim=head_dim, num_kv_heads=num_kv_heads)
        if num_heads % num_kv_heads:
            raise ValueError(f"{num_heads} heads cannot be shared among {num_kv_heads} KV heads.")
        self.num_heads, self.head_dim, self.num_kv_heads = num_heads, head_dim, num_kv_heads
        self.scale = scale
        self.layer_id = -1
        self.k_cache = self.v_cache = torch.tensor([])

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        kv_axes = ("new keys", "kv_heads", "width")
        check_tensors(q=(q, ("tokens", "heads", "width")), k=(k, kv_axes), v=(v, kv_axes))
        if (q.shape[1:], k.shape[1]) != ((self.num_heads, self.head_dim), self.num_kv_heads):
            raise ValueError(
                f"q {list(q.shape)} and k {list(k.shape)} do not fit this layer's heads."
            )
        context = get_context()
        if context.is_chunked_prefill:
            return self._offloaded(context, q, k, v)

        paged = not context.is_prefill or context.block_tables is not None
        if paged:
            check_tensors(
                q=(q, ("tokens", "heads", "key_width")), **cache_axes(self.k_cache, self.v_cache)
            )
            batch = _paged_batch(context, self.k_cache.shape[1], q.device)
            check_batch(batch, "q", q, self.k_cache)
        else:
            queries, keys = (_lengths(context, name) for name in ("cu_seqlens_q", "cu_seqlens_k"))
            if len(queries) != len(keys) or (sum(queries), sum(keys)) != (len(q), len(k)):
                raise ValueError("cu_seqlens_q and cu_seqlens_k do not describe q and k.")
        if self.k_cache.numel() and context.slot_mapping is not None:
            store_kv(k, v, self.k_cache, self.v_cache, context.slot_mapping)
        if paged:
            attend = extend_attention if context.is_prefill else decode_attention
            return attend(q, self.k_cache, self.v_cache, batch, scale=self.scale)[0]
        requests = zip(q.split(queries), k.split(keys), v.split(keys), strict=True)
        return torch.cat(
            [
                flash_attn_with_lse(a[None], b[None], c[None], self.scale, True)[0][0]
                for a, b, c in requests
            ]
        )

    def _offloaded(self, context: Context, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Prefill chunk c goes to slot c mod N, and a decoded token to slot 0."""
        manager, seq = _needed(context, "kvcache_manager"), _needed(context, "chunked_seq")
        engine, size = manager._engine(), manager.block_size
        pages = engine.pipeline.table.pages[manager._request(seq)]
        entry, row = divmod(len(seq) - 1, size)
        slot, tokens = engine.decode_slot, 1
        if context.is_prefill:
            entry, row = context.current_chunk_idx, 0
            slot, tokens = engine.get_write_slot_for_prefill(entry), len(seq.block(entry))
        if entry >= len(pages):
            raise ValueError("The sequence has outgrown its blocks; call may_append first.")
        first = slot * size + row
        if context.slot_mapping is not None and context.slot_mapping.tolist() != [
            *range(first, first + tokens)
        ]:
            raise ValueError(f"With offload, slot_mapping must be the {tokens} slots from {first}.")
        piece = engine.pipeline.piece(pages[: entry + 1], row, tokens, slot)
        return engine.pipeline.attend(piece, self.layer_id, q, k, v, self.scale)


def _paged_batch(context: Context, page_size: int, device: torch.device) -> Batch:
    table = _needed(context, "block_tables")
    if not context.is_prefill:
        return make_batch(table, _needed(context, "context_lens"), page_size, device=device)
    seq_lens, query_lens = _lengths(context, "cu_seqlens_k"), _lengths(context, "cu_seqlens_q")
    return make_batch(table, seq_lens, page_size, query_lens, device=device)


def _lengths(context: Context, name: str) -> list[int]:
    edges = host_integers(name, _needed(context, name))
    if len(edges) < 2 or edges[0] != 0 or (edges.diff() < 0).any():
        raise ValueError(f"{name} must start at 0, never fall, and describe at least one request.")
    return edges.diff().tolist()


def _needed(context: Context, name: str) -> Any:
    if (value := getattr(context, name)) is None:
        raise ValueError(f"This kind of attention needs {name}; pass it to set_context.")
    return value
