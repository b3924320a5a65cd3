"""Planning: the host cuts a batch into items of about equal size, one for each program.

A *tile* is a few new tokens with the keys that they see. An *item* is one split of a tile's keys.
A token that several items attend for gets a *partial* result from each, and those are merged.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..tuning import Limits
from ..views import ceil_div

SHARED_STEP = 128  # a shared prefix is cut to a multiple of this, and so of any kernel's tile
GROUPED_AT_ONCE = 512  # requests; this bounds the search for groups


class Tile(NamedTuple):
    request: int  # whose page table is read
    first: int  # its first token: in q or, for a shared prefix, in `Work.sharers`
    tokens: int
    position: int  # of that token
    start: int  # the keys run from here to the end
    end: int


Item = tuple[int, ...]  # a Tile's fields, then (split, num_splits, partial); partial -1 is none


class Work(NamedTuple):
    """The items of up to three launches, each with the longest first, and what is to be merged."""

    shared: list[Item]  # a prefix, for the decodes of all the requests that share it
    tall: list[Item]  # requests with many new tokens
    short: list[Item]  # requests with few
    sharers: list[int]  # tokens of q, with each group's together
    partials: dict[int, int]  # how many each token has, if it has several


def balance_work(lengths: list[int], places: int, shortest: int) -> list[tuple[int, int, int]]:
    """Cut tiles into items that keep `places` workers evenly busy, and put them in order.

    Tile i has lengths[i] keys. A split of it counts as lengths[i] / num_splits keys. None may be
    longer than a worker's fair share of all the keys, or than `shortest` if that is more. Make
    the fewest splits that allow this, and at least one for each tile.
    Return every (tile, split, num_splits). A free worker takes the next, so list the longest
    first; equal ones may come in any order.
    Lengths [30, 100, 20], 3 places, shortest 16 -> [(1, 0, 2), (1, 1, 2), (0, 0, 1), (2, 0, 1)].
    """
    total = max(sum(lengths), shortest * places)
    counts = [max(-(-length * places // total), 1) for length in lengths]
    order = sorted(range(len(lengths)), key=lambda tile: -lengths[tile] / counts[tile])
    return [(tile, split, counts[tile]) for tile in order for split in range(counts[tile])]


def find_groups(tables: list[list[int]]) -> list[tuple[int, list[int]]]:
    """Choose the groups of requests that will read their shared pages together.

    Return a list of (pages, requests): these requests' tables, and no others, begin with the same
    `pages` entries. Such a group saves pages * (len(requests) - 1) reads. No request may be in two
    groups, and every group must save something. Save as many reads as possible.
    Tables may share thousands of pages, which is more than Python can recurse.
    Tables [[1, 2, 3, 4], [1, 2, 3, 5], [1, 6], [7]] -> [(3, [0, 1])], which saves 3.
    """

    def best(requests: list[int]) -> list[tuple[int, list[int]]]:
        # Whatever the first and the last in sorted order share, all between them share too.
        own = [tables[request] for request in requests]
        low, high = min(own), max(own)
        pages = next((index for index, page in enumerate(low) if page != high[index]), len(low))
        branches: dict[int, list[int]] = {}
        for request in requests:
            if len(tables[request]) > pages:
                branches.setdefault(tables[request][pages], []).append(request)
        apart = [group for branch in branches.values() if branch[1:] for group in best(branch)]
        saved = sum(length * (len(members) - 1) for length, members in apart)
        return [(pages, requests)] if pages * (len(requests) - 1) > saved else apart

    return best(list(range(len(tables)))) if tables else []


def shared_prefixes(
    tables: Sequence[list[int]], seq_lens: Sequence[int], query_lens: Sequence[int],
    page_size: int, least_saved: int, parts: Any,
) -> list[tuple[int, list[int]]]:  # fmt: skip
    """Return (tokens, requests) for groups of decodes, if they save reading so many tokens."""
    decodes = [r for r, new in enumerate(query_lens) if new == 1 and seq_lens[r] > SHARED_STEP]
    if len({tables[request][0] for request in decodes}) == len(decodes):
        return []
    groups = []
    for first in range(0, len(decodes), GROUPED_AT_ONCE):
        some = decodes[first : first + GROUPED_AT_ONCE]
        for pages, members in parts.find_groups([tables[request] for request in some]):
            requests = [some[member] for member in members]
            tokens = min(pages * page_size, *(seq_lens[request] - 1 for request in requests))
            if tokens >= SHARED_STEP:
                groups.append((tokens // SHARED_STEP * SHARED_STEP, requests))
    saved = sum(tokens * (len(requests) - 1) for tokens, requests in groups)
    return groups if saved >= least_saved else []


def list_work(
    seq_lens: Sequence[int], query_lens: Sequence[int], query_starts: Sequence[int],
    groups: list[tuple[int, list[int]]], tall: Limits, short: Limits, parts: Any,
    window: int | None = None,
) -> Work:  # fmt: skip
    """A request whose new tokens fit in one short tile goes there. `groups` share a prefix."""
    sharers: list[int] = []
    skipped: dict[int, int] = {}  # the keys that a request leaves to its group
    shared_tiles, tall_tiles, short_tiles = [], [], []
    for length, requests in groups:
        for first in range(0, len(requests), tall.tokens):
            count = min(tall.tokens, len(requests) - first)
            shared_tiles.append(Tile(requests[0], len(sharers) + first, count, length, 0, length))
        sharers += [query_starts[request] for request in requests]
        skipped |= dict.fromkeys(requests, length)
    for request, (end, new, at) in enumerate(zip(seq_lens, query_lens, query_starts, strict=True)):
        if 0 < new <= short.tokens:
            short_tiles.append(Tile(request, at, new, end - new, skipped.get(request, 0), end))
            continue
        for first in range(0, new, tall.tokens):
            count, position = min(tall.tokens, new - first), end - new + first
            tall_tiles.append(Tile(request, at + first, count, position, 0, position + count))

    if window:  # a tile's keys begin with the oldest that its first token sees
        for tiles in (tall_tiles, short_tiles):
            tiles[:] = [t._replace(start=max(t.position + 1 - window, 0)) for t in tiles]
    partials: dict[int, int] = {}

    def items(tiles: list[Tile], limits: Limits, order: list[int] | None = None) -> list[Item]:
        lengths = [max(tile.end - tile.start, 0) for tile in tiles]
        if not tiles:
            return []
        listed, counts, places = list[Item](), dict[int, int](), limits.places
        longest, total = max(lengths), sum(lengths)
        if longest * (fewer := ceil_div(3 * places, 4)) <= total:
            places = fewer  # tiles that nearly fill the GPU as they are gain less than a merge
        elif limits is short and 4 * total >= 3 * longest * len(tiles):
            # Tiles of about one length, as in a window, all end together. Rounding their splits
            # up would leave a few items for a second wave, with most of the GPU idle.
            places = max(places // len(tiles), 1) * total // longest
        for index, split, num_splits in parts.balance_work(lengths, places, limits.shortest):
            tile = tiles[index]
            earlier = 0 if order else partials.get(tile.first, 0)  # from a shared prefix
            alone = num_splits == 1 and not order and not earlier
            listed.append((*tile, split, num_splits, -1 if alone else earlier + split))
            if not alone and split == 0:
                own = range(tile.first, tile.first + tile.tokens)
                counts |= {order[token] if order else token: earlier + num_splits for token in own}
        partials.update(counts)
        return listed

    shared = items(shared_tiles, tall, sharers)
    return Work(shared, items(tall_tiles, tall), items(short_tiles, short), sharers, partials)


def most_work(work: Work, size: int, tall: Limits, short: Limits) -> tuple[int, int, int, int, int]:
    """Bound what `size` decodes can need, if like `work` they do or do not share and split.

    That is the shared, tall and short items, the merged tokens, and their partial results.
    """
    merges = size * bool(work.partials)
    own = size + short.places * bool(merges)
    if not work.shared:
        return 0, 0, own, merges, own * bool(merges)
    shared = size // 2 + ceil_div(size, tall.tokens) + tall.places
    return shared, 0, own, merges, own + size + min(tall.tokens, size) * tall.places
