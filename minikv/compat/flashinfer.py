"""FlashInfer's paged attention wrappers: plan once, then attend in every layer."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..kernels import Batch, decode_attention, extend_attention, make_batch
from ..kernels.batch import check_positive, host_integers
from ..kernels.validate import FLOATS, require_tensor

__all__ = ["BatchDecodeWithPagedKVCacheWrapper", "BatchPrefillWithPagedKVCacheWrapper"]

KVData = Tensor | tuple[Tensor, Tensor]


@dataclass(frozen=True)
class _Plan:
    batch: Batch
    q_shape: tuple[int, int, int]
    kv_heads: int


class _PagedWrapper:
    def __init__(self, workspace: Tensor, kv_layout: str = "NHD") -> None:
        """The workspace only names the device; minikv allocates its own scratch memory."""
        if kv_layout not in ("NHD", "HND"):
            raise ValueError(f"kv_layout must be 'NHD' or 'HND', not {kv_layout!r}.")
        require_tensor("workspace", workspace)
        self._device = workspace.device
        self._layout = kv_layout
        self._plan: _Plan | None = None

    def end_forward(self) -> None:
        """Do nothing: a plan holds no resources."""

    def _make_plan(
        self,
        qo_indptr: Tensor | None,
        kv_indptr: Tensor,
        kv_indices: Tensor,
        kv_last_page_len: Tensor,
        sizes: tuple[int, int, int, int],
    ) -> None:
        heads, kv_heads, width, page_size = sizes
        check_positive(
            num_qo_heads=heads, num_kv_heads=kv_heads, head_dim=width, page_size=page_size
        )
        if heads % kv_heads:
            raise ValueError(f"{heads} query heads cannot be shared among {kv_heads} KV heads.")
        indices = host_integers("kv_indices", kv_indices)
        last = host_integers("kv_last_page_len", kv_last_page_len)
        starts, counts = _spans("kv_indptr", kv_indptr, len(last))
        if (starts + counts > len(indices)).any():
            raise ValueError(f"kv_indptr points beyond the {len(indices)} entries of kv_indices.")
        if ((counts > 0) & ((last < 1) | (last > page_size))).any():
            raise ValueError(f"kv_last_page_len must be from 1 to the page size, {page_size}.")
        rows = [indices[s : s + n].tolist() for s, n in zip(starts, counts, strict=True)]
        seq_lens = torch.where(counts > 0, (counts - 1) * page_size + last, 0)
        q_starts, q_lens, tokens = None, None, len(last)
        if qo_indptr is not None:
            q_starts, q_lens = _spans("qo_indptr", qo_indptr, len(last))
            tokens = int(qo_indptr[-1])
        batch = make_batch(rows, seq_lens, page_size, q_lens, q_starts, device=self._device)
        self._plan = _Plan(batch, (tokens, heads, width), kv_heads)

    def _arguments(self, q: Tensor, kv_data: KVData) -> tuple[Tensor, Tensor, Tensor, Batch]:
        plan = self._plan
        if plan is None:
            raise RuntimeError("Call begin_forward before forward.")
        require_tensor("q", q)
        if q.shape != plan.q_shape:
            raise ValueError(f"q is {list(q.shape)}, but the plan is for {list(plan.q_shape)}.")
        if isinstance(kv_data, Tensor):
            if kv_data.dim() not in (4, 5) or kv_data.shape[1] != 2:
                raise ValueError(f"kv_data must be [pages, 2, ...], not {list(kv_data.shape)}.")
            kv_data = (kv_data[:, 0], kv_data[:, 1])
        elif not isinstance(kv_data, tuple | list) or len(kv_data) != 2:
            raise TypeError("kv_data must be a tensor or a (K, V) pair.")
        k, v = (self._as_nhd(cache) for cache in kv_data)
        if k.shape[2] != plan.kv_heads:
            raise ValueError(f"kv_data has {k.shape[2]} heads, but the plan {plan.kv_heads}.")
        return q, k, v, plan.batch

    def _as_nhd(self, cache: Tensor) -> Tensor:
        require_tensor("Each of K and V", cache)
        if cache.dim() == 3:  # at page size 1, that axis may be left out
            return cache[:, None]
        if cache.dim() != 4:
            raise ValueError(f"K and V must each have 3 or 4 axes, not {list(cache.shape)}.")
        return cache if self._layout == "NHD" else cache.transpose(1, 2)


class BatchPrefillWithPagedKVCacheWrapper(_PagedWrapper):
    """Extend attention over a page table in FlashInfer's form."""

    def begin_forward(
        self,
        qo_indptr: Tensor,
        kv_indptr: Tensor,
        kv_indices: Tensor,
        kv_last_page_len: Tensor,
        num_qo_heads: int,
        num_kv_heads: int,
        head_dim: int,
        page_size: int,
    ) -> None:
        sizes = (num_qo_heads, num_kv_heads, head_dim, page_size)
        self._make_plan(qo_indptr, kv_indptr, kv_indices, kv_last_page_len, sizes)

    def forward(self, q: Tensor, kv_data: KVData, causal: bool = True) -> Tensor:
        """kv_data is [pages, 2, ...] with K first, or a (K, V) pair."""
        return extend_attention(*self._arguments(q, kv_data), causal=causal)[0]


class BatchDecodeWithPagedKVCacheWrapper(_PagedWrapper):
    """Decode attention over a page table in FlashInfer's form."""

    def __init__(
        self, workspace: Tensor, kv_layout: str = "NHD", use_tensor_cores: bool = False
    ) -> None:
        """`use_tensor_cores` is a speed hint, which minikv's one decode kernel does not need."""
        super().__init__(workspace, kv_layout)

    def begin_forward(
        self,
        kv_indptr: Tensor,
        kv_indices: Tensor,
        kv_last_page_len: Tensor,
        num_qo_heads: int,
        num_kv_heads: int,
        head_dim: int,
        page_size: int,
        pos_encoding_mode: str = "NONE",
        data_type: str | torch.dtype = "float16",
    ) -> None:
        """`data_type` must be a supported type, but the tensors given to `forward` decide."""
        if pos_encoding_mode != "NONE":
            raise ValueError(f"pos_encoding_mode {pos_encoding_mode!r} is not implemented.")
        dtype = getattr(torch, data_type, None) if isinstance(data_type, str) else data_type
        if dtype not in FLOATS:
            raise TypeError(f"data_type must be float32, float16 or bfloat16, not {data_type!r}.")
        sizes = (num_qo_heads, num_kv_heads, head_dim, page_size)
        self._make_plan(None, kv_indptr, kv_indices, kv_last_page_len, sizes)

    def forward(self, q: Tensor, kv_data: KVData) -> Tensor:
        """kv_data is [pages, 2, ...] with K first, or a (K, V) pair."""
        return decode_attention(*self._arguments(q, kv_data))[0]


def _spans(name: str, indptr: Tensor, requests: int) -> tuple[Tensor, Tensor]:
    """Return each request's start and length."""
    bounds = host_integers(name, indptr)
    if len(bounds) != requests + 1:
        raise ValueError(f"{name} needs {requests + 1} entries for {requests} requests.")
    if bounds[0] < 0 or (bounds.diff() < 0).any():
        raise ValueError(f"{name} must not be negative or decrease.")
    return bounds[:-1], bounds.diff()
