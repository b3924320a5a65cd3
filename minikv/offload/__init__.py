"""Host memory at work: a cache streamed through a ring of buffers, and a tier for prefixes."""

from ..parts import OffloadParts
from .memory import HostBlock, StagingBuffer
from .pipeline import Piece, Pipeline
from .ring import Ring
from .tier import HostTier

__all__ = ["HostBlock", "HostTier", "OffloadParts", "Piece", "Pipeline", "Ring", "StagingBuffer"]
