"""A Llama running on the paged cache."""

from ..models.config import ModelConfig, ModelError
from ..models.latent import LatentConfig, LatentLayer, SparseLayer
from ..models.llama import Llama
from ..models.tiny import random_llama
from ..parts import Parts
from .batches import Results
from .drafts import Draft
from .engine import Engine
from .llm import LLM
from .offloaded import Offload, OffloadedEngine
from .request import Request, Tick
from .sampling import Sampler
from .scheduler import Scheduler
from .server import Server
from .text import Generation
from .tiered import HostCache, TieredEngine

__all__ = [
    "LLM",
    "Draft",
    "Engine",
    "Generation",
    "HostCache",
    "LatentConfig",
    "LatentLayer",
    "Llama",
    "ModelConfig",
    "ModelError",
    "Offload",
    "OffloadedEngine",
    "Parts",
    "Request",
    "Results",
    "Sampler",
    "Scheduler",
    "Server",
    "SparseLayer",
    "Tick",
    "TieredEngine",
    "random_llama",
]
