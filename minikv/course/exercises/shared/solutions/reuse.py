"""Tokens that need not be computed again: prefixes, drafts and states."""

from collections.abc import Callable

import torch
from torch import Tensor

from .....cache import CachingTable
from .....kernels.runtime import tl, triton
from .....kernels.views import Paged, Requests
from .....offload import HostBlock, StagingBuffer
from .....streams import Stream
from ....demos.overlap import SimulatedEngine


def chain_hashes(tokens: list[int], page_size: int) -> list[int]:
    """Return a hash for each full page, which stands for all the tokens up to that page's end.

    Two requests get the same i-th hash only if their first i + 1 pages are the same.
    Tokens [1, 2, 3, 4, 5], page size 2 -> two hashes.
    """
    hashes, previous = [], 0
    for end in range(page_size, len(tokens) + 1, page_size):
        previous = hash((previous, tuple(tokens[end - page_size : end])))
        hashes.append(previous)
    return hashes


def accept_chain(drafted: list[int], predicted: list[int], history: int) -> tuple[list[int], int]:
    """Return (emitted, seq_len): the new tokens, and how many tokens the cache may keep.

    The cache held `history` tokens, and was then fed the root and the drafts. predicted[0] is the
    target's token after the root, and predicted[i + 1] its token after drafted[i].
    Drafted [4, 5, 6], predicted [4, 5, 9, 2], history 10 -> [4, 5, 9], 13.
    """
    agreed = 0
    while agreed < len(drafted) and drafted[agreed] == predicted[agreed]:
        agreed += 1
    return predicted[: agreed + 1], history + 1 + agreed


def rewind(
    snapshots: dict[int, Tensor], tokens: list[int], length: int,
    advance: Callable[[Tensor, int], None],
) -> Tensor:  # fmt: skip
    """Return the state after the first `length` tokens, with as few calls of `advance` as can be.

    snapshots[n] is a tensor, the state after the first n tokens. snapshots[0] is always there.
    advance(state, token) takes one more token into a state, in place.
    Other requests will use the snapshots too, and the caller will go on advancing the result.
    """
    start = max(kept for kept in snapshots if kept <= length)
    state = snapshots[start].clone()
    for token in tokens[start:length]:
        advance(state, token)
    return state


def stack_depths(prompts: list[list[int]]) -> list[list[int | None]]:
    """Return, for each block of each prompt, the fewest pages with which LRU makes it a hit.

    That is None if no cache would have it. Prompts come one at a time, and each block takes a
    page. Equal ids mean equal prefixes. A prompt's blocks are evicted from its end.
    Prompts [[1, 2], [3], [1, 2]] -> [[None, None], [None], [2, 3]].
    """
    stack: list[int] = []
    depths = []
    for prompt in prompts:
        depth = {block: place for place, block in enumerate(stack, 1)}
        depths.append([depth.get(block) for block in prompt])
        stack = list(dict.fromkeys([*prompt, *stack]))
    return depths


def hand_over(
    prompt: list[int], their_pages: list[int], table: CachingTable
) -> tuple[int, list[tuple[int, int]]]:
    """Start a request in the decoder's table, and return (request, copies). Send little.

    The prefiller has the whole prompt, in their_pages. Each copy is (their page, our page), in
    order. Only full pages travel, and none that holds the last token, which the decoder feeds.
    Once the copies are made, the request must hold all such pages, and no other token.
    The pool has room. Until then, nobody else may be offered the pages that are yet to be filled.
    """
    request = table.start(prompt[:-1])
    cached, full = len(table.pages[request]), (len(prompt) - 1) // table.page_size
    table.extend({request: (full - cached) * table.page_size})
    return request, list(zip(their_pages[cached:full], table.pages[request][cached:], strict=True))
