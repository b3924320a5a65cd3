"""SGLang's device pool for sparse attention, as views of a `Pool`."""

import torch

from ...cache import Buffer, Pool
from ...cache.specs import index_buffer
from ...kernels.batch import Integers, check_positive
from .platforms import is_hip
from .slots import checked_slots

INDEX_WIDTH = 128


class NSATokenToKVPool:
    """Latent rows and indexer keys for `size` tokens, after a page 0 that absorbs padding writes.

    kv_buffer: for each layer, [size + page_size, 1, width].
    index_k_with_scale_buffer: for each layer, uint8 [pages, page_size * 132], keys then scales.
    Both are views of `.pool`, whose "latent" and "index" minikv's kernels take.

    `kv_cache_dim` is the width for float8_e4m3fn, and is not read for any other dtype.
    `start_layer` and `end_layer` only record which of a model's layers these are: the lists
    count from 0. `enable_memory_saver` is not read.
    """

    def __init__(
        self,
        size: int,
        page_size: int,
        kv_lora_rank: int,
        dtype: torch.dtype,
        qk_rope_head_dim: int,
        layer_num: int,
        device: str,
        index_head_dim: int,
        enable_memory_saver: bool,
        kv_cache_dim: int | None,
        start_layer: int | None = None,
        end_layer: int | None = None,
    ) -> None:
        check_positive(size=size, page_size=page_size, layer_num=layer_num)
        check_positive(kv_lora_rank=kv_lora_rank, qk_rope_head_dim=qk_rope_head_dim)
        if index_head_dim != INDEX_WIDTH:
            raise ValueError(f"index_head_dim must be {INDEX_WIDTH}, not {index_head_dim!r}.")
        if page_size != (required := 1 if is_hip() else 64):
            raise ValueError(f"page_size must be {required} on this platform, not {page_size}.")
        if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise TypeError(f"dtype must be one of torch's floating-point types, not {dtype!r}.")
        width = kv_lora_rank + qk_rope_head_dim
        if dtype == torch.float8_e4m3fn and kv_cache_dim is not None:
            check_positive(kv_cache_dim=kv_cache_dim)
            width = kv_cache_dim

        self.size, self.page_size, self.layer_num = size, page_size, layer_num
        self.kv_lora_rank, self.qk_rope_head_dim = kv_lora_rank, qk_rope_head_dim
        self.kv_cache_dim, self.index_head_dim = width, index_head_dim
        self.dtype, self.store_dtype = dtype, torch.uint8 if dtype.itemsize == 1 else dtype
        self.device = str(device)
        self.start_layer = start_layer or 0
        self.end_layer = self.start_layer + layer_num - 1 if end_layer is None else end_layer
        self.num_slots = (size // page_size + 1) * page_size  # page 0 and the whole pages after it

        buffers = {
            "latent": Buffer(layer_num, (1, width), self.store_dtype),
            "index": index_buffer(layer_num, INDEX_WIDTH),
        }
        rows, pages = size + page_size, index_pages(size, page_size)
        self.pool = Pool(max(pages, -(-rows // page_size)), page_size, buffers, device)
        self.kv_buffer = list(self.pool["latent"].flatten(1, 2)[:, :rows])
        self.index_k_with_scale_buffer = list(self.pool["index"].flatten(2)[:, :pages])

    def move_kv_cache(self, target_slots: Integers, source_slots: Integers) -> None:
        """In every layer, give each target the row, key and scale that its source held before."""
        self.pool.copy(
            checked_slots("target_slots", target_slots, self.num_slots),
            checked_slots("source_slots", source_slots, self.num_slots),
        )


def index_pages(size: int, page_size: int) -> int:
    """Return how many indexer pages SGLang gives a pool of `size` tokens, on either tier."""
    return (size + page_size + 1) // page_size
