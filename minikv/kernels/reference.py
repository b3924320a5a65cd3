"""The shell around the torch twins: paged attention, one request at a time."""

import torch
from torch import Tensor

from .batch import Batch
from .parts import KernelParts
from .scoring import Scoring

MAX_SCORES = 2**25  # a long prompt's queries go in pieces, so that scores stay under 128 MiB


def attention_twin(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    batch: Batch,
    out: Tensor,
    lse: Tensor,
    scoring: Scoring,
    parts: KernelParts,
) -> None:
    """Gather each request's keys and values, attend in float32, and fill in `out` and `lse`."""
    spans = torch.stack([batch.seq_lens, batch.query_starts, batch.query_lens], dim=1).tolist()
    for page_table, (seq_len, start, count) in zip(batch.block_table.long(), spans, strict=True):
        keys = parts.gather_tokens(k_cache, page_table, seq_len).float()
        values = parts.gather_tokens(v_cache, page_table, seq_len).float()
        piece = max(MAX_SCORES // max(seq_len * q.shape[1], 1), 1)
        for first in range(0, count, piece):
            end = min(first + piece, count)
            seen = max(seq_len - (count - end), 0) if scoring.causal else seq_len
            tokens = slice(start + first, start + end)
            tree = None if scoring.tree is None else scoring.tree[first:end, :end]
            out[tokens], lse[tokens] = _attend(
                q[tokens].float(), keys[:seen], values[:seen], scoring._replace(tree=tree), parts
            )


def _attend(
    q: Tensor, keys: Tensor, values: Tensor, scoring: Scoring, parts: KernelParts
) -> tuple[Tensor, Tensor]:
    tokens = q.shape[0]
    scores = parts.group_scores(q, keys) * scoring.scale  # [kv_heads, tokens * group, seq_len]
    if scoring.cap is not None:
        scores = scoring.cap * torch.tanh(scores / scoring.cap)
    if scoring.causal:
        visible = parts.causal_mask(tokens, keys.shape[0]).to(q.device)
        if scoring.tree is not None:
            history = keys.shape[0] - scoring.tree.shape[1]
            visible = visible & torch.cat([visible.new_ones(tokens, history), scoring.tree], dim=1)
        group = q.shape[1] // keys.shape[1]
        scores = scores.masked_fill(~visible.repeat_interleave(group, dim=0), float("-inf"))
    out, lse = parts.weigh_values(scores, values.transpose(0, 1))

    def by_token(result: Tensor) -> Tensor:
        return result.unflatten(1, (tokens, -1)).transpose(0, 1).flatten(1, 2)

    return by_token(out), by_token(lse)
