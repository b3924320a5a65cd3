"""The model that the lessons run."""

from typing import Any

import torch

from ...engine import LLM, ModelError
from ...engine.llm import DEFAULT_MODEL
from ...kernels.runtime import default_device, triton_obstacle
from ...models.tiny import TINY


def triton_if_possible(device: torch.device | str | None = None, fp8: bool = False) -> str:
    """Return the back end "triton", or say why it cannot run here and return "torch"."""
    if obstacle := triton_obstacle(torch.device(device or default_device()), fp8):
        print(f"{obstacle} The torch twins will run instead.")
    return "torch" if obstacle else "triton"


def load_model(**options: Any) -> LLM:
    """Return SmolLM2 in float32, or say why not and return a tiny random model.

    The options are those of `LLM`. If backend="triton" cannot be had, the torch twins run instead.
    """
    options = {"model": DEFAULT_MODEL, "dtype": torch.float32, "cache_tokens": 1024, **options}
    if options.get("backend") == "triton":
        options["backend"] = triton_if_possible(
            options.get("device"), bool(options.get("kv_dtype"))
        )
    try:
        return LLM(**options)
    except ModelError as error:
        print(f"{error}\nUsing a tiny random model instead: all works, but its text is nonsense.")
        if options.get("draft_model") is not None:
            options["draft_model"] = TINY
        options["model"] = TINY
        return LLM(**options)
