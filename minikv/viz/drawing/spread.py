"""Where the nodes of a tree go. Parents come before their children, so nothing recurses."""

from collections.abc import Sequence


def depths(parents: Sequence[int]) -> list[int]:
    found: list[int] = []
    for parent in parents:
        found.append(found[parent] + 1 if parent >= 0 else 0)
    return found


def spread(parents: Sequence[int], sizes: Sequence[float]) -> tuple[list[float], float]:
    """Give each subtree a stretch of its own. Return the nodes' centres, and the whole length."""
    below, spans = [0.0] * len(parents), list(sizes)
    for node in reversed(range(len(parents))):
        spans[node] = max(sizes[node], below[node])
        if node:
            below[parents[node]] += spans[node]
    centres, cursors = [spans[0] / 2], [(spans[0] - below[0]) / 2]
    for node in range(1, len(parents)):
        centres.append(cursors[parents[node]] + spans[node] / 2)
        cursors[parents[node]] += spans[node]
        cursors.append(centres[node] - below[node] / 2)
    return centres, spans[0]
