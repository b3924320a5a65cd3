"""SGLang's kernels for draft branches, which are launched as `name[grid](arguments)`.

Unlike the originals they check their indices on the host, so a CUDA graph cannot capture them.
"""

import os
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ...kernels import BackendError
from ...kernels.batch import check_positive, host_integers
from ...kernels.copy.launch import checked_pairs, launch_copy
from ...kernels.drafts.launch import DraftPlan, check_plan, check_token_table, run_plan
from ...kernels.runtime import choose_backend, triton_obstacle
from ...kernels.validate import check_device, index_tensor, require_tensor
from ...kernels.views import buffers
from ...parts import DEFAULT_PARTS

Grid = tuple[int, ...]

UNKNOWN_ROWS = 2**62  # an address does not say where its tensor ends


class Launchable:
    """Turns `function(grid, ...)` into `function[grid](...)`, the way Triton launches a kernel."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self.__doc__ = function.__doc__

    def __getitem__(self, grid: Grid) -> Callable[..., None]:
        if not (isinstance(grid, tuple | list) and grid):
            raise TypeError(f"The grid must be a tuple of integers, not {grid!r}.")
        return partial(self.function, grid)


@Launchable
def assign_draft_cache_locs(
    grid: Grid,
    req_pool_indices: Tensor,
    req_to_token: Tensor,
    seq_lens: Tensor,
    extend_lens: Tensor,
    num_new_pages_per_topk: Tensor,
    out_cache_loc: Tensor,
    source_cache_loc: Tensor | None,
    target_cache_loc: Tensor | None,
    last_page_lens_cumsum: Tensor | None,
    duplicate_cache_len: int,
    pool_len: int,
    topk: int,
    speculative_num_steps: int,
    page_size: int,
    bs_upper: int,
    iter_upper: int,
) -> None:
    """Append the fresh slots in out_cache_loc to the requests' rows, and list the drafts' slots.

    The grid is (requests,). The drafts' slots replace the front of out_cache_loc, even when no
    page is duplicated. source_cache_loc and target_cache_loc receive the duplicated last pages.
    The running sum, duplicate_cache_len and the two bounds follow from the rest, and are not read.
    Where Triton cannot run, the torch twin does the work.
    """
    steps = speculative_num_steps
    check_positive(topk=topk, speculative_num_steps=steps, page_size=page_size)
    check_token_table("req_to_token", req_to_token)
    height, width = req_to_token.shape
    if pool_len != width:
        raise ValueError(f"pool_len must be req_to_token's row width, {width}, not {pool_len}.")
    rows = _per_request("req_pool_indices", req_pool_indices, grid)
    if (rows >= height).any() or len(rows.unique()) < len(rows):
        raise ValueError(f"req_pool_indices must name distinct rows among req_to_token's {height}.")
    lens = _per_request("seq_lens", seq_lens, grid)
    if page_size == 1 or topk == 1:  # no page is shared, and the caller allocates no padding
        spans, fresh_lens = torch.full_like(rows, steps), torch.full_like(rows, topk * steps)
    else:
        spans = page_size * _per_request("num_new_pages_per_topk", num_new_pages_per_topk, grid)
        fresh_lens = _per_request("extend_lens", extend_lens, grid)
    plan = DraftPlan(rows, lens, spans, fresh_lens, topk, steps, page_size)
    check_plan(plan, width)

    device, copies = req_to_token.device, int(plan.copy_lens.sum())
    fresh = _front("out_cache_loc", out_cache_loc, int(fresh_lens.sum()), device)
    outputs = [_front("out_cache_loc", out_cache_loc, len(rows) * topk * steps, device)]
    if copies:
        outputs.append(_front("source_cache_loc", source_cache_loc, copies, device))
        outputs.append(_front("target_cache_loc", target_cache_loc, copies, device))
    wanted = os.environ.get("MINIKV_BACKEND") or ("torch" if triton_obstacle(device) else "triton")
    # The results come in new tensors, so no request's output can overwrite another's input.
    results = run_plan(plan, req_to_token, fresh, DEFAULT_PARTS, choose_backend(device, wanted))
    for output, result in zip(outputs, results, strict=False):
        output.copy_(result.flatten())


@Launchable
def copy_all_layer_kv_cache_tiled(
    grid: Grid,
    data_ptrs: Tensor,
    strides: Tensor,
    tgt_loc_ptr: Tensor,
    src_loc_ptr: Tensor,
    num_locs: int,
    num_locs_upper: int,
    BYTES_PER_TILE: int,
) -> None:
    """In each buffer, give the first num_locs targets what their sources held before the call.

    data_ptrs holds raw addresses, and strides the bytes in a row. Nothing can check that a row
    lies inside its buffer; `minikv.kernels.copy_rows` can, and it also works without Triton.
    The grid is (buffers,) or (buffers, tiles). Either way whole rows move, in tiles of minikv's
    own choosing, so the last two arguments are not read.
    """
    require_tensor("data_ptrs", data_ptrs)
    require_tensor("strides", strides)
    device = data_ptrs.device
    if obstacle := triton_obstacle(device):
        raise BackendError(f"Only Triton can follow raw addresses, but {obstacle}")
    if data_ptrs.dtype != torch.uint64:
        raise TypeError(f"data_ptrs must be uint64, not {data_ptrs.dtype}.")
    check_device("strides", strides, "data_ptrs", data_ptrs)
    pointers, sizes = data_ptrs.flatten().contiguous(), host_integers("strides", strides.flatten())
    if not len(pointers) == len(sizes) == grid[0]:
        raise ValueError(f"data_ptrs and strides must list the grid's {grid[0]} buffers.")
    if (sizes < 1).any() or 0 in pointers.tolist():
        raise ValueError("Every buffer needs an address, and a stride of at least 1 byte.")
    targets = _front("tgt_loc_ptr", tgt_loc_ptr, num_locs, device).cpu()
    sources = _front("src_loc_ptr", src_loc_ptr, num_locs, device).cpu()
    pairs = checked_pairs(targets, sources, UNKNOWN_ROWS, device)
    if num_locs and len(pointers):
        table = buffers(pointers, sizes.contiguous().to(device), UNKNOWN_ROWS)
        launch_copy(table, int(sizes.max()), *pairs, DEFAULT_PARTS.copy_rows_kernel)


def _per_request(name: str, values: Tensor, grid: Grid) -> Tensor:
    values = host_integers(name, values)
    if len(values) != grid[0]:
        raise ValueError(f"The grid has {grid[0]} requests, but {name} {len(values)}.")
    if (values < 0).any():
        raise ValueError(f"{name} holds a negative number, {int(values.min())}.")
    return values


def _front(name: str, values: Tensor | None, count: int, device: torch.device) -> Tensor:
    """Return a view of the first `count` entries of a list of slots."""
    if not isinstance(values, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(values).__name__}.")
    if not 0 <= count <= len(index_tensor(name, values, device)):
        raise ValueError(f"{name} must hold {count} slots, but has {len(values)}.")
    return values[:count]
