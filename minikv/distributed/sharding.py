"""A rank's share of a Llama: some of the heads, and some of the MLP's hidden units."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ..models.llama import Attend, Layer, Llama, gate, project, rotation


def split_heads(heads: int, kv_heads: int, rank: int, size: int) -> tuple[range, range]:
    """Return (query heads, KV heads): those that one of `size` ranks works on.

    Each query head goes to one rank, in order, and that rank must have its KV head. size <= heads.
    While there are enough KV heads, each goes to one rank, with all its query heads. Otherwise
    size is a multiple of kv_heads, and equally many ranks copy each KV head.
    Split as evenly as these rules allow. Where some ranks must have more, the first ones do.
    Heads 9, KV heads 3, size 2 -> (range(0, 6), range(0, 2)), and (range(6, 9), range(2, 3)).
    """

    def share(count: int, index: int, parts: int) -> tuple[int, int]:
        each, extra = divmod(count, parts)
        return index * each + min(index, extra), (index + 1) * each + min(index + 1, extra)

    group = heads // kv_heads
    if size <= kv_heads:
        first, end = share(kv_heads, rank, size)
        return range(first * group, end * group), range(first, end)
    kv_head, copy = divmod(rank, size // kv_heads)
    first, end = share(group, copy, size // kv_heads)
    return range(kv_head * group + first, kv_head * group + end), range(kv_head, kv_head + 1)


def shard_mlp(gate_up: Tensor, down: Tensor, rank: int, size: int) -> tuple[Tensor, Tensor]:
    """Return one rank's (gate_up, down): a smaller MLP. All ranks' outputs add up to the whole's.

    gate_up: [2 * units, hidden], the gate's rows and then the up-projection's.
    down: [hidden, units]. The MLP is (silu(x @ gate.T) * (x @ up.T)) @ down.T.
    hidden is the length of x, and is never cut.
    units >= size. No rank may have two units more than another.
    """
    gates, ups = (half.tensor_split(size)[rank] for half in gate_up.chunk(2))
    return torch.cat([gates, ups]), down.tensor_split(size, dim=1)[rank]


class ShardedLlama(Llama):
    """Every rank holds the whole of x. `all_reduce` adds up what each has to add to it.

    Only rank 0 has the embedding and the head, so only it needs the tokens or gives logits.
    """

    def __init__(
        self, whole: Llama, rank: int, size: int, device: torch.device,
        all_reduce: Callable[[Tensor], Tensor],
    ) -> None:  # fmt: skip
        c = whole.config
        if size > min(c.heads, c.mlp_size) or (size > c.kv_heads and size % c.kv_heads):
            raise ValueError(
                f"{c.heads} query heads and {c.kv_heads} KV heads cannot be split over {size} "
                "ranks; take no more ranks than KV heads, or a multiple of those."
            )
        heads, kv_heads = split_heads(c.heads, c.kv_heads, rank, size)
        rows = [*heads, *(c.heads + h for h in kv_heads)]
        rows += [c.heads + c.kv_heads + h for h in kv_heads]

        def own(stacked: Tensor | None) -> Tensor | None:
            return (
                None if stacked is None else stacked.unflatten(0, (-1, c.width))[rows].flatten(0, 1)
            )

        def shard(layer: Layer) -> Layer:
            gate_up, down = shard_mlp(layer.gate_up, layer.down, rank, size)
            output = layer.output[:, heads.start * c.width : heads.stop * c.width]
            norm = None if layer.qk_norm is None else layer.qk_norm[rows[: -len(kv_heads)]]
            weights = (
                layer.attention_norm, own(layer.qkv), output, layer.mlp_norm, gate_up, down,
                own(layer.qkv_bias), norm,
            )  # fmt: skip
            return Layer._make(
                w if w is None else w.contiguous().to(device, copy=True) for w in weights
            )

        self.layers, self.norm = [shard(layer) for layer in whole.layers], whole.norm.to(device)
        self.embedding = (whole.embedding[:0].clone() if rank else whole.embedding).to(device)
        self.head = self.embedding if rank or c.tied_embeddings else whole.head.to(device)
        self.config = replace(c, heads=len(heads), kv_heads=len(kv_heads))
        self.dtype, self.device, self.frequencies = (
            whole.dtype,
            self.norm.device,
            whole.frequencies.to(device),
        )
        self.rank, self.all_reduce, self.joined = rank, all_reduce, rank > 0

    def __call__(
        self, tokens: Tensor, positions: Tensor, attend: Attend, wanted: Tensor | None = None
    ) -> Tensor:
        if not self.joined:
            raise RuntimeError("A sharded model runs only through its engine, with all its ranks.")
        cos, sin = rotation(positions[:, None, None] * self.frequencies, self.dtype)
        x = self.norm.new_zeros(len(tokens), self.config.hidden_size)
        x = self.all_reduce(x if self.rank else self.embedding[tokens])
        for index, layer in enumerate(self.layers):
            q, k, v = self._qkv(layer, x, cos, sin)
            x += self.all_reduce(project(attend(index, q, k, v).flatten(1), layer.output))
            gate_up = project(self._normalise(x, layer.mlp_norm), layer.gate_up)
            x += self.all_reduce(project(gate(gate_up), layer.down))
        if self.rank:
            return x[:, :0]
        x = x if wanted is None else x[wanted]
        return project(self._normalise(x, self.norm), self.head).float()
