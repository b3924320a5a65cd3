"""Carrying out a step. This is the one place that calls a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

from ..cache.connector import Moves
from ..cache.specs import CacheSpec
from ..kernels.batch import upload
from ..kernels.sampling.launch import sample_tokens
from ..models.llama import Llama
from .attention import AttentionBackend, Plan, depths, kind_of
from .picking import Picker
from .request import Sample
from .step import Chunk, Step, StepResult

Samplers = Mapping[int, Sequence[Sample]]  # by request_id, in the order of its chunk's picks


class Launch(NamedTuple):
    """A step that the device has been given."""

    step: Step
    tokens: Tensor  # those that it picks, on the device
    result: Callable[[], StepResult]  # waits for them


class Runner:
    """A model and the back end that holds its cache. It knows pages, and nothing of requests.

    A `tier` makes the connector's moves, and a `speculator` adds drafts to a step.
    """

    def __init__(
        self, model: Llama, spec: CacheSpec, attention: AttentionBackend, tier: Any = None,
        speculator: Any = None,
    ) -> None:  # fmt: skip
        self.model, self.spec, self.attention = model, spec, attention
        self.tier, self.speculator = tier, speculator

    def execute(self, step: Step, samplers: Samplers | None = None) -> StepResult:
        """Make a step's moves, run one forward pass, and pick the next tokens."""
        return self.launch(step, samplers).result()

    def launch(
        self, step: Step, samplers: Samplers | None = None, last: Launch | None = None
    ) -> Launch:
        """Queue a step without waiting. The tokens of the `last` fill its placeholders."""
        self.move(step.moves, step.copies)
        trees = self.speculator.propose(self, step.chunks) if self.speculator else {}
        chunks = [trees[c.request_id].chunk if c.request_id in trees else c for c in step.chunks]
        logits = self.forward(chunks, last.tokens if last else None)
        picker = Picker(chunks, logits, samplers or {}, step.stop_tokens)
        tokens = sample_tokens(logits, picker.rows, picker.samplings, self.attention.backend)
        on_host = tokens.to("cpu", non_blocking=True)
        arrived = self.attention.streams.main.record()

        def result() -> StepResult:
            arrived.synchronize()
            picker.tokens = on_host.tolist()
            return picker.result(self.speculator.accept(self, trees, picker) if trees else {})

        return Launch(step, tokens, torch.no_grad()(result))

    @torch.no_grad()
    def forward(
        self, chunks: Sequence[Chunk], known: Tensor | None = None, model: Llama | None = None,
        spec: CacheSpec | None = None,
    ) -> Tensor:  # fmt: skip
        """Return the logits that the chunks need, in their order. A later pass may overwrite them.

        `known` holds what the placeholders stand for. Another `model` comes with its own `spec`.
        """
        model, device = model or self.model, self.model.device
        order = sorted(range(len(chunks)), key=lambda index: kind_of(chunks[index]))
        packed = [chunks[index] for index in order]  # each kind of attention takes one stretch
        loading = self.tier is not None and self.tier.loading  # a graph cannot wait for a layer
        plan = self.attention.plan(packed, spec or self.spec, replay=not loading)
        plan = self.after_loads(plan, sum(chunk.end for chunk in chunks))

        ids = [token for chunk in packed for token in chunk.tokens]
        inputs = upload(numpy.array([ids, self._positions(packed)], numpy.int64), device)
        if known is not None and min(ids) < 0:
            inputs[0] = torch.where(inputs[0] < 0, known[(~inputs[0]).clamp(min=0)], inputs[0])
        if plan.graph is not None:
            return plan.graph.run(partial(_whole, model, replace(plan, graph=None)), inputs)
        ends = dict(zip(order, accumulate(len(chunk.tokens) for chunk in packed), strict=True))
        wanted = [t for i, c in enumerate(chunks) for t in range(ends[i] - c.num_logits, ends[i])]
        return model(inputs[0], inputs[1], plan, upload(numpy.array(wanted), device))

    def move(self, moves: Moves, copies: Sequence[tuple[int, int]] = ()) -> None:
        """Save and load pages, and then copy those that were shared."""
        if self.tier is not None:
            self.tier.queue(moves)
        size = self.attention.pool.page_size
        slots = [[pair[side] * size + i for pair in copies for i in range(size)] for side in (1, 0)]
        self.copy(slots[0], slots[1])

    def copy(self, targets: Any, sources: Any, spec: CacheSpec | None = None) -> None:
        """Copy slots, in one spec's buffers or in all."""
        if len(targets):
            if self.tier is not None:
                self.tier.claim("copy slots")
            self.attention.copy(targets, sources, spec and list(spec.buffers))

    def after_loads(self, plan: Plan, num_tokens: int) -> Plan:
        """Make each layer of a plan wait for the pages that are being loaded into it."""
        return plan if self.tier is None else self.tier.guard(plan, num_tokens)

    def _positions(self, chunks: list[Chunk]) -> list[int]:
        positions: list[int] = []
        for kind, group in groupby(chunks, kind_of):
            if kind == "extend":
                ends, counts = zip(*((c.end, len(c.tokens)) for c in group), strict=True)
                positions += self.attention.parts.packed_positions([*ends], [*counts]).tolist()
            else:
                positions += [c.start + depth for c in group for depth in depths(c)]
        return positions


def _whole(model: Llama, plan: Plan, inputs: Tensor) -> Tensor:
    return model(inputs[0], inputs[1], plan)
