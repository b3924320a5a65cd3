"""What the last lesson runs with: a server that takes notes, a draft model, and a referee."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...engine import LLM, Llama, Request, Server, TieredEngine
from ...models.checkpoint import find_model
from ...models.tiny import TINY, TINY_CONFIG, random_weights
from ...viz import Moment


class WatchedServer(Server):
    """A server whose `journey` follows one conversation: the requests that start with `follow`."""

    engine: TieredEngine

    def __init__(self, engine: TieredEngine, follow: Sequence[int], **options: Any) -> None:
        super().__init__(engine, **options, record=True)
        self.journey: list[Moment] = []
        self._opening = list(follow)
        self._request: Request | None = None

    def step(self) -> list[Request]:
        for each in self.scheduler.waiting:
            if each.ids[: len(self._opening)] == self._opening:
                self._request = each
        request = self._request
        known = len(request.ids) if request else 0
        served, tick = super().step(), self.scheduler.ticks[-1]
        fed = {*tick.prefill, *tick.decode}
        if request is None:
            self.journey.append(Moment(None, 0, len(fed), []))
            return served
        lists = {"waiting": tick.waiting, "prefill": tick.prefill, "decode": tick.decode}
        activity = next((name for name, found in lists.items() if request.number in found), None)
        others = len(fed - {request.number})
        self.journey.append(
            Moment(activity, len(request.ids) - known, others, self._places(request))
        )
        return served

    def _places(self, request: Request) -> list[str | None]:
        table = self.engine.table
        borrowed = {p for row, pages in table.pages.items() if row != request.row for p in pages}
        if request.state == "running":
            before = self.journey[-1].places if self.journey else []
            restored = range(request.reused // table.page_size)
            loaded = {page for page, was in zip(restored, before, strict=False) if was == "host"}
            return [
                "loaded" if index in loaded else "shared" if page in borrowed else "own"
                for index, page in enumerate(table.pages[request.row])
            ]
        places: list[str | None] = []
        for page, on_host in table.locate(request.ids[:-1]):
            if page is None:
                places.append(None if on_host is None else "host")
            else:
                places.append("shared" if page in borrowed else "idle")
        return places


def skip_layer(model: Llama) -> Llama:
    """Return the model without its middle layer: a draft model that needs no weights of its own."""
    shorter, middle = copy.copy(model), len(model.layers) // 2
    shorter.layers = model.layers[:middle] + model.layers[middle + 1 :]
    shorter.config = replace(model.config, layers=len(shorter.layers))
    return shorter


def load_referee(llm: LLM) -> Callable[[Sequence[int]], Tensor]:
    """Return a function from tokens to their logits [tokens, vocab], which transformers computes.

    It has the same weights as `llm`, in float32 on the CPU, and uses no cache.
    """
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    logging.disable_progress_bar()
    if llm.name == TINY:
        model = _tiny_in_transformers()
    else:
        model = AutoModelForCausalLM.from_pretrained(find_model(llm.name), dtype=torch.float32)

    @torch.no_grad()
    def referee(tokens: Sequence[int]) -> Tensor:
        return model.eval()(torch.tensor([list(tokens)]), use_cache=False).logits[0]

    return referee


def _tiny_in_transformers() -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    config, draw = TINY_CONFIG, random_weights()
    weights: dict[str, Tensor] = {}
    Llama(config, lambda name, *shape: weights.setdefault(name, draw(name, *shape)))
    sizes = LlamaConfig(
        num_hidden_layers=config.layers, hidden_size=config.heads, head_dim=config.width,
        num_attention_heads=config.heads, num_key_value_heads=config.kv_heads,
        intermediate_size=config.mlp_size, vocab_size=config.vocab_size,
        rms_norm_eps=config.norm_eps, max_position_embeddings=config.context,
        rope_parameters={"rope_type": "default", "rope_theta": config.rope_theta},
    )  # fmt: skip
    sizes.hidden_size = config.hidden_size  # its constructor wants a multiple of the heads
    model = LlamaForCausalLM(sizes)
    model.load_state_dict(weights)
    return model
