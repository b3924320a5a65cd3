"""One loop that runs a model on the paged cache: schedule, execute, update."""

from ..lazy import lazy_names
from ..models.config import ModelConfig, ModelError
from ..models.llama import Llama
from ..models.tiny import random_llama
from ..parts import Parts
from .batches import Results
from .engine import Engine
from .llm import LLM
from .request import Request
from .sampling import Sampler
from .scheduler import Scheduler
from .server import Server
from .step import Output, Step, StepResult
from .text import Generation, Reply
from .ticks import Tick

__getattr__ = lazy_names(
    __name__,
    {
        ".speculation.draft_model": "Draft",
        ".speculation.ngrams": "NgramDraft",
        "..models.latent": "LatentConfig LatentLayer SparseLayer",
        "..offload.settings": "HostCache Offload OffloadedEngine TieredEngine",
    },
)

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
    "NgramDraft",
    "Offload",
    "OffloadedEngine",
    "Output",
    "Parts",
    "Reply",
    "Request",
    "Results",
    "Sampler",
    "Scheduler",
    "Server",
    "SparseLayer",
    "Step",
    "StepResult",
    "Tick",
    "TieredEngine",
    "random_llama",
]
