"""A Llama running on the paged cache."""

from .config import ModelConfig, ModelError
from .engine import Engine
from .llama import Llama
from .llm import LLM, Generation
from .offloaded import Offload, OffloadedEngine
from .parts import Parts
from .sampling import Sampler
from .tiny import random_llama

__all__ = [
    "LLM",
    "Engine",
    "Generation",
    "Llama",
    "ModelConfig",
    "ModelError",
    "Offload",
    "OffloadedEngine",
    "Parts",
    "Sampler",
    "random_llama",
]
