"""Host layouts, and moving pages by torch's own copies."""

import torch
from torch import Tensor


def layout_strides(
    layout: str, layers: int, pages: int, page_size: int, row_bytes: int
) -> tuple[int, int, int]:
    """Return the bytes from one layer to the next, from one page, and from one row, in that order.

    A row is what one token keeps in one layer. The layout names the order of the axes in memory:
        "layer_first"        [layers, pages, page_size, row_bytes]
        "page_first"         [pages, page_size, layers, row_bytes]
        "page_first_direct"  [pages, layers, page_size, row_bytes]
    "page_first", 3 layers, 5 pages, page size 4, rows of 10 bytes -> (10, 120, 30).
    """
    if layout == "layer_first":
        return pages * page_size * row_bytes, page_size * row_bytes, row_bytes
    if layout == "page_first":
        return row_bytes, page_size * layers * row_bytes, layers * row_bytes
    return page_size * row_bytes, layers * page_size * row_bytes, row_bytes


def merge_runs(targets: list[int], sources: list[int]) -> list[tuple[int, int, int]]:
    """Return the fewest runs (target, source, count) that cover these pairs of pages.

    A run copies `count` consecutive pages to `count` consecutive pages. The pairs come in any
    order, and no target twice. List the runs in order of target.
    Targets [7, 0, 1, 2], sources [3, 4, 5, 9] -> [(0, 4, 2), (2, 9, 1), (7, 3, 1)].
    """
    runs: list[tuple[int, int, int]] = []
    for target, source in sorted(zip(targets, sources, strict=True)):
        if runs and target - runs[-1][0] == source - runs[-1][1] == runs[-1][2]:
            runs[-1] = (runs[-1][0], runs[-1][1], runs[-1][2] + 1)
        else:
            runs.append((target, source, 1))
    return runs


def transfer_twin(
    target: Tensor, source: Tensor, target_pages: Tensor, source_pages: Tensor
) -> None:
    if target_pages.is_cuda:  # the host does its half itself, so earlier copies must have ended
        torch.cuda.current_stream(target_pages.device).synchronize()
    pages = source[:, source_pages.to(source.device)]
    target[:, target_pages.to(target.device)] = pages.to(target.device)


def copy_runs(target: Tensor, source: Tensor, runs: list[tuple[int, int, int]]) -> None:
    """Queue one copy for each stretch that is unbroken in host memory.

    Given a broken stretch, torch would gather it on the host at once, out of the stream's order.
    """
    host = source if source.is_cpu and (target.is_cuda or not source.is_contiguous()) else target
    by_page = host.stride(1) > host.shape[2] * host.shape[3]  # other layers lie between its pages
    for first_target, first_source, count in runs:
        to = target[:, first_target : first_target + count]
        run = source[:, first_source : first_source + count]
        if not by_page:
            pieces = zip(to, run, strict=True)
        elif host[:, :count].transpose(0, 1).is_contiguous():
            pieces = zip([to.transpose(0, 1)], [run.transpose(0, 1)], strict=True)
        else:
            pieces = zip(to.unbind(1), run.unbind(1), strict=True)
        for piece, given in pieces:
            piece.copy_(given, non_blocking=True)
