"""Short chunks on a CPU, by torch's `scaled_dot_product_attention`.

The twins take many small operations, which in a decode step cost as much as the weights do.
"""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ..cache import Pool
from ..cache.specs import CacheSpec
from ..kernels import Batch
from ..kernels.attention.reference import causal_mask
from ..kernels.store.reference import slot_mapping
from ..kernels.views import ceil_div
from ..models.llama import Attend
from ..parts import DEFAULT_PARTS, KernelParts

MAX_TOKENS = 32
SKIPPED = ("slot_mapping", "fill_twin", "gather_tokens", "group_scores", "weigh_values")


def suits_sdpa(pool: Pool, spec: CacheSpec, batch: Batch, parts: KernelParts) -> bool:
    """Never at the cost of a learner's part."""
    if pool.device.type != "cpu" or spec.dtype != torch.float32:
        return False
    skipped = SKIPPED + ("causal_mask",) * (batch.max_query_len > 1)
    ours = all(getattr(parts, name) is getattr(DEFAULT_PARTS, name) for name in skipped)
    packed = batch.num_queries == batch.query_end and batch.min_history >= 0
    return ours and packed and batch.max_query_len <= MAX_TOKENS


def sdpa_attend(pool: Pool, spec: CacheSpec, batch: Batch) -> Attend:
    size, requests = pool.page_size, []
    for table, length, first, count in batch.spans():
        if count:
            slots = slot_mapping(table, torch.arange(length - count, length), size)
            mask = causal_mask(count, length) if count > 1 else None
            pages = table[: ceil_div(length, size)]
            requests.append((slice(first, first + count), slots, pages, length, mask))
    k_caches, v_caches = pool[f"{spec.prefix}k"], pool[f"{spec.prefix}v"]

    def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        out, pairs = torch.empty_like(q), ((k_caches[layer], k), (v_caches[layer], v))
        for tokens, slots, pages, length, mask in requests:
            seen = []
            for cache, new in pairs:
                cache.flatten(0, 1).index_copy_(0, slots, new[tokens])
                seen.append(
                    cache.index_select(0, pages).flatten(0, 1)[None, :length].transpose(1, 2)
                )
            if mask is None:  # a KV head's whole group goes as the queries of one head
                rows = q[tokens].view(1, k.shape[1], -1, q.shape[2])
                out[tokens] = scaled_dot_product_attention(rows, seen[0], seen[1]).flatten(1, 2)
            else:
                rows = q[None, tokens].transpose(1, 2)
                heads = scaled_dot_product_attention(rows, seen[0], seen[1], mask, enable_gqa=True)
                out[tokens] = heads[0].transpose(0, 1)
        return out

    return attend
