"""Latent attention in plain torch. All heads share one short row for each token."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..attention.reference import Attention


def absorb_query(q_plain: Tensor, q_rotary: Tensor, key_up: Tensor) -> Tensor:
    """Return queries whose product with a cached row is their product with the expanded key.

    q_plain: [tokens, heads, width]. q_rotary: [tokens, heads, rotary].
    key_up: [heads, width, rank]; key_up[h] @ latent is the plain part of head h's key.
    Result: [tokens, heads, rank + rotary], in the order of a row's columns.
    """
    return torch.cat([torch.einsum("thw,hwr->thr", q_plain, key_up), q_rotary], dim=-1)


def latent_twin(
    q: Tensor, rows: Tensor, rank: int, scale: float, weigh_values: Callable[..., Attention]
) -> Attention:
    """Return (out, lse) of one token's absorbed queries over the rows that it sees.

    q: [heads, rank + rotary]. rows: [seq_len, rank + rotary], perhaps none.
    out: [heads, rank], a weighted average of latents. lse: [heads]. Scores are scale * q · row.
    weigh_values(scores [queries, keys], values [keys, width]) returns such an (out, lse).
    """
    return weigh_values(q @ rows.T * scale, rows[:, :rank])


def expand_output(out: Tensor, value_up: Tensor) -> Tensor:
    """Turn each head's average of latents into its average of values.

    out: [tokens, heads, rank]. value_up: [heads, width, rank]; value_up[h] @ latent is head h's
    value. Result: [tokens, heads, width].
    """
    return torch.einsum("thr,hwr->thw", out, value_up)
