"""A round of speculation: ask a drafter for trees, and keep what the model accepts of each."""

from collections import Counter
from collections.abc import Sequence
from random import Random
from typing import NamedTuple, Protocol

from torch import Tensor

from ...cache.specs import CacheSpec
from ...kernels.sampling.reference import token_odds
from ...models.llama import Llama
from ...parts import Parts
from ..attention import depths
from ..picking import Path, Picker, PickError
from ..runner import Runner
from ..step import Chunk
from .rejection import accept_by_rejection


class Tree(NamedTuple):
    """A chunk whose one token, the *root*, has gained guesses and their `parents`."""

    chunk: Chunk
    odds: Sequence[Tensor] = ()  # if the guesses were drawn at random, the odds behind each


class Drafter(Protocol):
    """The seam for speculation: it says which tokens to try."""

    @property
    def steps(self) -> int:
        """The depth of its deepest guess."""

    @property
    def nodes(self) -> int:
        """The most tokens in a tree, with the root."""

    @property
    def specs(self) -> list[CacheSpec]:
        """What it keeps in the pool."""

    def check(self, model: Llama, attention: object) -> None:
        """Refuse a model, or a user's attention function, that it cannot work with."""

    def slots_needed(self, seq_len: int, page_size: int, parts: Parts) -> int:
        """Return the slots that it takes after the root, while it guesses."""

    def propose(self, runner: Runner, chunks: list[Chunk]) -> list[Tree]:
        """See a step's chunks before the model does, and guess for those that have a `context`."""

    def feed(self, runner: Runner, chunks: list[Chunk]) -> object:
        """See the guesses that were accepted."""


class Speculator:
    def __init__(
        self, drafter: Drafter, parts: Parts, page_size: int, context: int,
        paths: Counter[tuple[int, ...]],
    ) -> None:  # fmt: skip
        self.drafter, self.parts, self.page_size = drafter, parts, page_size
        self.context, self.paths, self.guessing = context, paths, True

    def slots_needed(self, seq_len: int) -> int:
        """Return the room that a round takes after `seq_len` tokens, or 0 if there can be none."""
        if not self.guessing or seq_len + self.drafter.steps > self.context:
            return 0
        guessing = self.drafter.slots_needed(seq_len, self.page_size, self.parts)
        return max(guessing, self.drafter.nodes - 1)

    def propose(self, runner: Runner, chunks: list[Chunk]) -> dict[int, Tree]:
        return {tree.chunk.request_id: tree for tree in self.drafter.propose(runner, chunks)}

    def accept(
        self, runner: Runner, trees: dict[int, Tree], picker: Picker
    ) -> dict[int, Path | PickError]:
        """Walk each tree, and move the keys of the accepted path together behind its root."""
        outcomes: dict[int, Path | PickError] = {}
        targets, sources, accepted = [], [], []
        for request_id, tree in trees.items():
            try:
                path, tokens = outcomes[request_id] = self._walk(tree, picker)
            except PickError as error:
                outcomes[request_id] = error
                continue
            start, pages = tree.chunk.start, tree.chunk.block_table
            to, origins = self.parts.compaction_moves(pages, start, path, self.page_size)
            targets += to
            sources += origins
            if tokens[:-1]:
                accepted.append(Chunk(request_id, tokens[:-1], start + 1, pages))
        runner.copy(targets, sources, runner.spec)
        if accepted:
            self.drafter.feed(runner, accepted)
        return outcomes

    def _walk(self, tree: Tree, picker: Picker) -> Path:
        chunk, (pick,), levels = tree.chunk, tree.chunk.picks, depths(tree.chunk)

        def choose(node: int) -> int:
            ended = levels[node] >= pick.remaining or (
                node and chunk.tokens[node] in picker.stop_tokens
            )
            # A Python sampler is never asked for a token that would be thrown away.
            return -1 if ended and pick.on_host else picker.choose(chunk, node)

        def odds_after(node: int) -> Tensor:
            choose(node)  # this refuses logits that are not numbers
            return token_odds(picker.logits_at(chunk, node), pick.samplings[0])

        if tree.odds:
            uniform = Random(f"accept {pick.samplings[0].draw}").random
            path, tokens = accept_by_rejection(
                chunk.parents, chunk.tokens, tree.odds, odds_after, uniform
            )
        else:
            path, tokens = self.parts.accept_path(list(chunk.parents), chunk.tokens, choose)
        self.paths[tuple(path)] += 1
        return (path[:-1], tokens[:-1]) if tokens[-1] < 0 else (path, tokens)
