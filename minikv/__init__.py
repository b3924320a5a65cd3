"""minikv: a small LLM engine with a paged KV cache, and a course that builds it."""

from typing import TYPE_CHECKING

from .lazy import lazy_names

if TYPE_CHECKING:
    from .engine import LLM

__all__ = ["LLM"]

__getattr__ = lazy_names(__name__, {".engine": "LLM"})  # `minikv --help` does not wait for torch
