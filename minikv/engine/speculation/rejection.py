"""Rejection sampling, which accepts more random guesses than matching does."""

from collections.abc import Callable, Sequence

from torch import Tensor

from ...kernels.sampling.reference import draw_token


def accept_by_rejection(
    parents: Sequence[int],
    tokens: Sequence[int],
    draft_odds: Sequence[Tensor],
    odds_after: Callable[[int], Tensor],
    uniform: Callable[[], float],
) -> tuple[list[int], list[int]]:
    """Return (path, emitted), as `accept_path` does. The tokens follow the model's own odds, p.

    Node i was drawn from q = draft_odds[i - 1], and is accepted with a chance of min(1, p / q).
    If it is not, p becomes what q fell short of, and the next sibling or a last draw takes that.
    """
    path = [0]
    while True:
        p = odds_after(path[-1])
        for child in (node for node, parent in enumerate(parents) if parent == path[-1]):
            q, token = draft_odds[child - 1], tokens[child]
            if uniform() * q[token] < p[token]:
                break
            p = (p - q).clamp(min=0)
            p /= p.sum()
        else:
            return path, [*(tokens[node] for node in path[1:]), int(draw_token(p, uniform()))]
        path.append(child)
