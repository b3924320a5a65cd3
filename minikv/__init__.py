"""minikv: a small LLM engine with a paged KV cache, and a course that builds it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .engine import LLM

__all__ = ["LLM"]


def __getattr__(name: str) -> Any:
    """Import the engine on first use, so that `minikv --help` does not wait for torch."""
    if name != "LLM":
        raise AttributeError(f"module 'minikv' has no attribute {name!r}")
    from .engine import LLM

    return LLM
