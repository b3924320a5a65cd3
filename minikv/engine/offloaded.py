"""The engine with its cache in host memory, so that the context is not limited by the device's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..cache import Buffer
from ..kernels.batch import check_positive
from ..models.llama import Llama
from ..offload import Piece, Pipeline, Ring
from ..offload.ring import check_ring_size
from ..parts import Parts
from ..streams import Streams, streams_for
from .engine import Engine


@dataclass(frozen=True, kw_only=True)
class Offload:
    """The device holds `ring_size` blocks of `block_size` tokens, however long the context is."""

    block_size: int = 1024
    ring_size: int = 3
    graphs: bool = True  # replay decode steps as graphs; this needs Triton on a GPU

    def __post_init__(self) -> None:
        check_positive(block_size=self.block_size)
        check_ring_size(self.ring_size)


class Replay(NamedTuple):
    """A captured decode step, and the tensors through which it is told about the next token."""

    piece: Piece
    token: Tensor
    position: Tensor
    launch: Callable[[], Tensor]


class OffloadedEngine(Engine):
    """Its `pool` and `table` are of `num_blocks` host blocks. It serves requests one by one."""

    def __init__(
        self,
        model: Llama,
        num_blocks: int,
        offload: Offload | None = None,
        *,
        parts: Parts | None = None,
        backend: str | None = None,
        streams: Streams | None = None,
    ) -> None:
        self.offload = offload or Offload()
        self.chunk_size = self.offload.block_size  # every chunk streams the whole history
        self.streams = streams_for(model.device, streams)
        self._replay: Replay | None = None
        self._warm = False  # the last eager step was a decode, so its kernels are compiled
        super().__init__(model, num_blocks, self.offload.block_size, parts=parts, backend=backend)

    def _build_cache(self, num_pages: int, page_size: int, buffers: dict[str, Buffer]) -> None:
        self.ring = Ring(self.streams, self.offload.ring_size, num_pages, page_size, buffers["k"])
        self.pipeline = Pipeline(self.ring, parts=self.parts, backend=self.backend)
        self.pool, self.table = self.ring.host, self.pipeline.table

    def feed(self, new_tokens: Mapping[int, Sequence[int]], *, draft: bool = False) -> Tensor:
        try:
            logits = [self._feed(request, tokens) for request, tokens in new_tokens.items()]
        except BaseException:
            self.streams.synchronize()  # a layer that was left half queued has recorded no events
            raise
        self.streams.main.synchronize()
        return torch.cat(logits)

    def _feed(self, request: int, new: Sequence[int]) -> Tensor:
        tokens = torch.tensor([int(token) for token in new])
        positions = self.parts.packed_positions([self.table.seq_lens[request]], [len(new)])
        pieces = self.pipeline.plan(request, len(new))
        if len(new) == 1 and self._stays_put(pieces[0]):
            return self._replayed(pieces[0], int(tokens), int(positions))
        sizes = [piece.tokens for piece in pieces]
        for piece, ids, places in zip(
            pieces, tokens.split(sizes), positions.split(sizes), strict=True
        ):
            attend = partial(self.pipeline.attend, piece)
            logits = self.model(ids, places, attend, torch.tensor([len(ids) - 1]))
        self._warm = len(new) == 1
        return logits

    def _stays_put(self, piece: Piece) -> bool:
        """A graph repeats the same copies, so a step that moves the tail is launched eagerly."""
        capturable = self.backend == "triton" or self.model.device.type == "cpu"
        stays = self.pipeline.holds(piece) and piece.row + 1 < self.ring.block_size
        return self.offload.graphs and capturable and self._warm and stays

    def _replayed(self, piece: Piece, token: int, position: int) -> Tensor:
        replay = self._replay
        if replay is None or _blocks(replay.piece) != _blocks(piece):
            replay = self._replay = None  # free the old graph's memory first
            ids, places = torch.zeros(2, 1, dtype=torch.int64, device=self.model.device)
            step = partial(self.model, ids, places, partial(self.pipeline.attend, piece))
            replay = self._replay = Replay(piece, ids, places, self.streams.capture(step))
        replay.token.fill_(token)
        replay.position.fill_(position)
        replay.piece.tail_batch.seq_lens.fill_(piece.row + 1)
        return replay.launch().clone()


def _blocks(piece: Piece) -> tuple[object, ...]:
    return piece.history, piece.page, piece.buffer
