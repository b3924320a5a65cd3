"""One prompt on its way through the scheduler."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

from torch import Tensor

Sample = Callable[[Tensor], int]


@dataclass(eq=False, repr=False)
class Request:
    number: int
    ids: list[int]  # the prompt, and then each token as it is generated
    prompt_len: int
    max_new_tokens: int
    sampler: Sample
    arrived: float
    state: Literal["waiting", "running", "finished", "cancelled"] = "waiting"
    row: int = -1  # its number in the page table, while it runs
    times: list[float] = field(default_factory=list)  # when each new token came
    reused: int = 0  # tokens of its prompt that the prefix cache, or its parent, had
    preemptions: int = 0
    forks: list["Request"] = field(default_factory=list)

    @property
    def tokens(self) -> list[int]:
        """The new tokens so far."""
        return self.ids[self.prompt_len :]

    @property
    def first_token_s(self) -> float | None:
        """The time to first token: from its arrival, so waiting counts."""
        return self.times[0] - self.arrived if self.times else None

    @property
    def gaps_s(self) -> list[float]:
        """The inter-token latencies: the time from each new token to the next."""
        return [later - earlier for earlier, later in pairwise(self.times)]

    def __repr__(self) -> str:
        return (
            f"<Request {self.number}: {self.state}, {self.prompt_len} + {len(self.tokens)} tokens>"
        )


class Tick(NamedTuple):
    """One step of a scheduler, for drawing. Requests are known by their numbers."""

    prefill: dict[int, int]  # tokens fed in this step
    decode: tuple[int, ...]
    waiting: tuple[int, ...]
    preempted: tuple[int, ...]  # in this step; they are among the waiting
    pages: dict[int, int]  # of every running request after the step; a shared page counts once
    idle_pages: int  # held only by the prefix tree
    num_pages: int
