"""A request's tokens."""

from collections.abc import Iterable
from itertools import count

_ids = count()


class Sequence:
    """A manager's `allocate` fills in `block_table`, and sets `block_size` to its own."""

    block_size = 256

    def __init__(self, token_ids: Iterable[int], sampling_params: object = None) -> None:
        self.token_ids = list(token_ids)
        if not self.token_ids:
            raise ValueError("A sequence needs at least one token.")
        self.seq_id = next(_ids)
        self.sampling_params = sampling_params
        self.num_cached_tokens = 0
        self.block_table: list[int] = []

    def __len__(self) -> int:
        return len(self.token_ids)

    @property
    def num_blocks(self) -> int:
        return -(-len(self) // self.block_size)

    def block(self, i: int) -> list[int]:
        if not 0 <= i < self.num_blocks:
            raise IndexError(f"A sequence of {self.num_blocks} blocks has no block {i}.")
        return self.token_ids[i * self.block_size : (i + 1) * self.block_size]

    def append_token(self, token_id: int) -> None:
        self.token_ids.append(token_id)
