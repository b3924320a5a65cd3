"""Streams, events and graphs: on a GPU, or simulated on a CPU, behind one interface."""

import torch

from .base import Event, Stream, Streams
from .clock import CostModel
from .cuda import CudaStreams
from .simulated import SimulatedStreams
from .timeline import Race, Span, Timeline

__all__ = [
    "CostModel",
    "CudaStreams",
    "Event",
    "Race",
    "SimulatedStreams",
    "Span",
    "Stream",
    "Streams",
    "Timeline",
    "streams_for",
]


def streams_for(device: torch.device | str) -> Streams:
    """Return real streams for a GPU, and simulated ones for a CPU."""
    device = torch.device(device)
    return CudaStreams(device) if device.type == "cuda" else SimulatedStreams()
