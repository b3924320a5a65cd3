"""The model that the lessons run."""

from typing import Any

import torch

from ..engine import LLM, ModelError
from ..engine.llm import DEFAULT_MODEL
from ..engine.tiny import TINY
from ..kernels.runtime import default_device, triton_obstacle


def load_model(**options: Any) -> LLM:
    """Return SmolLM2 in float32, or say why not and return a tiny random model.

    The options are those of `LLM`. If backend="triton" cannot be had, the torch twins run instead.
    """
    options = {"model": DEFAULT_MODEL, "dtype": torch.float32, "cache_tokens": 1024, **options}
    device = torch.device(options.get("device") or default_device())
    if options.get("backend") == "triton" and (obstacle := triton_obstacle(device)):
        print(f"{obstacle} The torch twins will run instead.")
        options["backend"] = "torch"
    try:
        return LLM(**options)
    except ModelError as error:
        print(f"{error}\nUsing a tiny random model instead: all works, but its text is nonsense.")
        if options.get("draft_model") is not None:
            options["draft_model"] = TINY
        options["model"] = TINY
        return LLM(**options)
