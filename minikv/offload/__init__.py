"""Attention over a cache in host memory, streamed through a ring of buffers on the device."""

from .memory import HostBlock, StagingBuffer
from .parts import OffloadParts
from .pipeline import Piece, Pipeline
from .ring import Ring

__all__ = ["HostBlock", "OffloadParts", "Piece", "Pipeline", "Ring", "StagingBuffer"]
