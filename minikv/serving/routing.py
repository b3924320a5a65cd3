"""Which replica gets a request. The router knows what it sent where, but not what was evicted."""

from collections import deque
from collections.abc import Callable, Sequence

from ..kernels.batch import check_positive
from .trace import Arrival, renumbered

ROUTINGS = ("turn", "prefix")
MAX_REPLICAS = 256
WINDOW = 32  # a load is counted over the latest requests: this many for each replica
SLACK = 8


def choose_replica(matches: list[int], loads: list[int], slack: int) -> int:
    """Return the index of the replica that is to get a request.

    Replica i has been sent the first matches[i] blocks of the prompt before, and has loads[i]
    requests, not counting this one. It is allowed if that is at most `slack` above the least load.
    Among those allowed, reuse all that you can. Where that leaves a choice, keep the loads as even
    as you can, and then take the lowest index.
    Matches [9, 4, 0], loads [7, 5, 2], slack 3 -> 1.
    """
    most = min(loads) + slack
    allowed = [replica for replica, load in enumerate(loads) if load <= most]
    return min(allowed, key=lambda replica: (-matches[replica], loads[replica]))


def split_trace(
    trace: Sequence[Arrival], replicas: int, routing: str = "prefix", *, slack: int = SLACK,
    choose: Callable[[list[int], list[int], int], int] = choose_replica,
) -> list[list[Arrival]]:  # fmt: skip
    """Return each replica's requests, routed in "turn" or by "prefix", with blocks renumbered."""
    check_positive(replicas=replicas)
    if replicas > MAX_REPLICAS:
        raise ValueError(f"The limit is {MAX_REPLICAS} replicas, not {replicas:,}.")
    if routing not in ROUTINGS:
        raise ValueError(f"The routing must be {' or '.join(ROUTINGS)}, not {routing!r}.")
    trace = renumbered(trace)
    if routing == "turn" or replicas == 1:
        return [trace[first::replicas] for first in range(replicas)]
    shares: list[list[Arrival]] = [[] for _ in range(replicas)]
    sent: list[set[int]] = [set() for _ in range(replicas)]
    loads, latest = [0] * replicas, deque[int]()
    for arrival in trace:
        matches = [len(blocks.intersection(arrival.hash_ids)) for blocks in sent]
        latest.append(replica := choose(matches, loads.copy(), slack))
        shares[replica].append(arrival)
        sent[replica].update(arrival.hash_ids)
        loads[replica] += 1
        if len(latest) > WINDOW * replicas:
            loads[latest.popleft()] -= 1
    return shares
