"""minikv: a small LLM engine with a paged KV cache, and a course that builds it."""

from .engine import LLM

__all__ = ["LLM"]
