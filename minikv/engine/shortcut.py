"""A CPU's decode step without the twins, whose many small operations cost as much as the weights.

It finds each request's pages once for all layers, and leaves attention to one call of torch's.
"""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ..cache import Pool
from ..kernels import Batch, KernelParts
from ..kernels.views import ceil_div
from ..models.llama import Attend
from ..parts import DEFAULT_PARTS

SKIPPED = ("slot_mapping", "fill_twin", "gather_tokens", "group_scores", "weigh_values")


def can_cut_short(cache: Tensor, batch: Batch, parts: KernelParts) -> bool:
    """Never at the cost of a learner's part."""
    ours = all(getattr(parts, name) is getattr(DEFAULT_PARTS, name) for name in SKIPPED)
    one_each = batch.max_query_len == 1 and batch.num_queries == batch.query_end == len(batch)
    return ours and one_each and cache.is_cpu and cache.dtype == torch.float32


def short_decode(pool: Pool, prefix: str, batch: Batch) -> Attend:
    k_caches, v_caches, size = pool[f"{prefix}k"], pool[f"{prefix}v"], pool.page_size
    requests = [
        (token, table[: ceil_div(length, size)], length, int(table[(length - 1) // size]))
        for table, length, token, _ in batch.spans()
    ]

    def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        out, pairs = torch.empty_like(q), ((k_caches[layer], k), (v_caches[layer], v))
        for token, pages, length, last_page in requests:
            seen = []
            for cache, new in pairs:
                cache[last_page, (length - 1) % size] = new[token]
                tokens = cache.index_select(0, pages).flatten(0, 1)
                seen.append(tokens[None, :length].transpose(1, 2))
            rows = q[token].view(1, k.shape[1], -1, q.shape[2])  # a KV head's group, as queries
            out[token] = scaled_dot_product_attention(rows, seen[0], seen[1]).flatten(0, 2)
        return out

    return attend
