"""The replaceable parts of the kernels. This is how a learner's code gets in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import steps, twins
from .fill import fill_kernel


@dataclass(frozen=True, kw_only=True)
class KernelParts:
    """Each field is named after the package's own function, which is its default."""

    # The torch back end calls these.
    slot_mapping: Callable[..., Any] = twins.slot_mapping
    gather_tokens: Callable[..., Any] = twins.gather_tokens
    fill_twin: Callable[..., Any] = twins.fill_twin
    weigh_values: Callable[..., Any] = twins.weigh_values
    merge_twin: Callable[..., Any] = twins.merge_twin
    group_scores: Callable[..., Any] = twins.group_scores
    causal_mask: Callable[..., Any] = twins.causal_mask

    # The Triton back end calls these.
    locate_tile: Any = steps.locate_tile
    load_tile: Any = steps.load_tile
    fill_kernel: Any = fill_kernel
    softmax_step: Any = steps.softmax_step
    group_rows: Any = steps.group_rows
    split_range: Any = steps.split_range
    merge_splits: Any = steps.merge_splits
    causal_step: Any = steps.causal_step
    tile_ranges: Any = steps.tile_ranges


DEFAULT_PARTS = KernelParts()
