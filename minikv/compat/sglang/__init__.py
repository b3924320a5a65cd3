"""SGLang's attention functions, and the two kernels with which it sets up draft branches."""

from ...kernels.views import next_power_of_2
from .attention import (
    decode_attention_fwd,
    extend_attention_fwd,
    redundant_attention,
    should_use_tensor_core,
)
from .drafts import assign_draft_cache_locs, copy_all_layer_kv_cache_tiled

__all__ = [
    "assign_draft_cache_locs",
    "copy_all_layer_kv_cache_tiled",
    "decode_attention_fwd",
    "extend_attention_fwd",
    "next_power_of_2",
    "redundant_attention",
    "should_use_tensor_core",
]
