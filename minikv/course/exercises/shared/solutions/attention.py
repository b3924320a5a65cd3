"""Attention and its caches, in torch."""

from collections.abc import Callable

import torch
from torch import Tensor

from .....cache import CachingTable
from .....kernels.runtime import tl, triton
from .....kernels.views import Paged, Requests
from .....offload import HostBlock, StagingBuffer
from .....streams import Stream
from ....demos.overlap import SimulatedEngine


def attend_one_token(q: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Return the attention output of one token, as [heads, width].

    q: [heads, width]. keys, values: [seq_len, kv_heads, width].
    With 6 heads and 2 KV heads, query heads 0, 1 and 2 are the first group.
    """
    heads, width = q.shape
    group = heads // keys.shape[1]
    keys = keys.repeat_interleave(group, dim=1)
    values = values.repeat_interleave(group, dim=1)
    scores = (keys * q).sum(dim=2) / width**0.5
    return (scores.softmax(dim=0)[:, :, None] * values).sum(dim=0)


class ContiguousCache:
    """One layer's keys and values for one request, in two tensors that are reserved once."""

    def __init__(self, capacity: int, kv_heads: int, width: int) -> None:
        """Reserve room for `capacity` tokens, in float32."""
        self.keys = torch.empty(capacity, kv_heads, width)
        self.values = torch.empty(capacity, kv_heads, width)
        self.length = 0

    def append(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Store k and v, each [new, kv_heads, width], after the tokens that are there already.

        Return (keys, values) of all tokens so far, as slices of the reserved tensors.
        If the new tokens do not fit, raise ValueError and store none.
        """
        end = self.length + len(k)
        if end > len(self.keys):
            raise ValueError(f"{end} tokens do not fit in a cache of {len(self.keys)}.")
        self.keys[self.length : end] = k
        self.values[self.length : end] = v
        self.length = end
        return self.keys[:end], self.values[:end]


def online_step(
    scores: Tensor, values: Tensor, top: Tensor, total: Tensor, acc: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Fold one tile of keys into a running softmax, and return the new (top, total, acc).

    scores: [queries, tile], all finite. values: [tile, width]. Over all keys so far,
    top [queries] is the largest score, total [queries] the sum of exp(score - top), and
    acc [queries, width] the sum of exp(score - top) * value. They start as -inf, 0 and 0.
    """
    new_top = torch.maximum(top, scores.max(dim=1).values)
    weights = torch.exp(scores - new_top[:, None])
    rescale = torch.exp(top - new_top)
    return new_top, total * rescale + weights.sum(dim=1), acc * rescale[:, None] + weights @ values


def expand_latents(rows: Tensor, key_up: Tensor, value_up: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (keys, values) of every head that these cached rows stand for.

    rows: [tokens, rank + rotary]. key_up, value_up: [heads, width, rank].
    A row is a latent and then a rotary key. A key is its plain part and then the rotary key.
    keys: [tokens, heads, width + rotary]. values: [tokens, heads, width].
    """
    heads, _, rank = key_up.shape
    latents, shared = rows[:, :rank], rows[:, None, rank:].expand(-1, heads, -1)
    plain = torch.einsum("tr,hwr->thw", latents, key_up)
    return torch.cat([plain, shared], dim=2), torch.einsum("tr,hwr->thw", latents, value_up)


def cascade_decode(
    q: Tensor,
    prefix: tuple[Tensor, Tensor],
    own: list[tuple[Tensor, Tensor]],
    attend: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]],
    merge: Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]],
) -> Tensor:
    """Return the attention of requests that share a prefix, giving each key to `attend` only once.

    q and the result: [requests, heads, width]. Request r sees the prefix, and then own[r].
    Each of those is (keys, values), both [tokens, kv_heads, width], with at least one token.
    No query may be given keys that it does not see.
    attend(queries, keys, values) takes [count, heads, width], lets every query see every key, and
    returns (out, lse). merge(out_a, lse_a, out_b, lse_b) returns (out, lse), as in lesson 05.
    """
    shared_out, shared_lse = attend(q, *prefix)
    outs, lses = zip(*(attend(q[r : r + 1], *own[r]) for r in range(len(q))), strict=True)
    return merge(shared_out, shared_lse, torch.cat(outs), torch.cat(lses))[0]
