"""One prompt on its way through the engine."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from itertools import pairwise
from typing import Literal

from torch import Tensor

from .sampling import Sampler

Sample = Callable[[Tensor], int]
FinishReason = Literal["stop", "length", "cancelled", "error"]
SALT_UNIT = 2**20  # a salt is a multiple of this, which is above any token id


@dataclass(eq=False, repr=False)
class Request:
    """`ids` is the truth about a request. Its pages can always be computed again from those."""

    number: int  # its request_id in a Step
    ids: list[int]  # the prompt, and then each token as it is generated
    prompt_len: int
    max_new_tokens: int
    sampler: Sample
    arrived: float
    state: Literal["waiting", "running", "finished", "cancelled", "failed"] = "waiting"
    row: int = -1  # its number in the page table, while it runs
    times: list[float] = field(default_factory=list)  # when each new token came
    reused: int = 0  # tokens of its prompt that the prefix cache, or its parent, had
    preemptions: int = 0
    forks: list["Request"] = field(default_factory=list)
    _: KW_ONLY
    prefix_cache: bool = True  # whether it uses the prefix cache, and adds to it
    salt: int = 0  # it shares prefixes only with requests that have the same
    speculate: bool = True
    ignore_stop_tokens: bool = False
    run_ahead: bool = False  # its reader wants only the whole, so the loop may run a step ahead
    draws_at_once: int = 1  # more is quicker, but only right if nothing else uses its generator
    num_logprobs: int | None = None  # if set, record `logprobs`, and this many `top_logprobs`
    scores: list[float] | None = None  # if a list, it gets the prompt's log-probabilities
    top_scores: list[dict[int, float]] = field(default_factory=list)  # as `top_logprobs`
    logprobs: list[float] = field(default_factory=list)  # of each new token
    top_logprobs: list[dict[int, float]] = field(default_factory=list)  # of the likeliest there
    finish_reason: FinishReason | None = None
    error: Exception | None = None  # why it has failed
    num_computed_tokens: int = 0  # those whose keys and values are known to have been written
    num_placeholders: int = 0  # tokens that a step is picking, and that the host has yet to see
    num_steps_in_flight: int = 0  # scheduled with a chunk of it, and not yet through `update`
    prefilling: bool = True  # it has gained no token since it was last admitted
    pending_forks: list["Request"] = field(
        default_factory=list
    )  # forks that come with its first token
    draws: list[float] = field(default_factory=list)  # the random number behind each new token
    _salted: list[int] = field(default_factory=list, init=False)  # `keys`, as far as it was read

    @property
    def tokens(self) -> list[int]:
        """The new tokens so far."""
        return self.ids[self.prompt_len :]

    @property
    def keys(self) -> list[int]:
        """Its tokens as the prefix cache knows them. Changing the first changes every prefix."""
        if not self.salt:
            return self.ids
        keys = self._salted
        keys[len(self.ids) :] = self.ids[len(keys) :]  # it catches up, or is cut back
        keys[0] = self.ids[0] + self.salt
        return keys

    @property
    def done(self) -> bool:
        """Has it ended, for whatever reason?"""
        return self.finish_reason is not None

    @property
    def remaining(self) -> int:
        """The most tokens that are still to be picked."""
        return self.prompt_len + self.max_new_tokens - len(self.ids) - self.num_placeholders

    @property
    def first_token_s(self) -> float | None:
        """The time to first token: from its arrival, so waiting counts."""
        return self.times[0] - self.arrived if self.times else None

    @property
    def gaps_s(self) -> list[float]:
        """The inter-token latencies: the time from each new token to the next."""
        return [later - earlier for earlier, later in pairwise(self.times)]

    def next_draws(self, count: int) -> list[float]:
        """Return the next tokens' random numbers. A step that is taken again gets the same ones."""
        first = len(self.ids) - self.prompt_len + self.num_placeholders
        self.draws += [0.0] * (first - len(self.draws))  # for tokens that took none
        if (missing := first + count - len(self.draws)) > 0:
            assert isinstance(self.sampler, Sampler)
            self.sampler.draw(max(missing, self.draws_at_once), into=self.draws)
        return self.draws[first : first + count]

    def __repr__(self) -> str:
        return (
            f"<Request {self.number}: {self.state}, {self.prompt_len} + {len(self.tokens)} tokens>"
        )
