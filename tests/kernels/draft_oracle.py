"""Right answers for draft slots and row copies, found one slot at a time."""

import random
from contextlib import contextmanager

import torch

from tests.oracle import same_bits


class Round:
    """Deal shuffled slots to each branch in turn. The table is just wide enough; -1 is unused."""

    def __init__(self, seq_lens, branches, steps, page_size, whole_pages=True):
        supply = sum(seq_lens) + len(seq_lens) * branches * (steps + 2 * page_size)
        free = random.Random(0).sample(range(supply), supply)
        self.fresh, self.slots, self.sources, self.targets = [], [], [], []
        self.fresh_lens, self.pages, prefixes, rows = [], [], [], []
        for seq_len in seq_lens:
            prefix = [free.pop() for _ in range(seq_len)]
            row, tail = prefix.copy(), prefix[seq_len // page_size * page_size :]
            self.slots.append([])
            for branch in range(branches):
                for source in tail if branch else []:
                    row.append(free.pop())
                    self.sources.append(source)
                    self.targets.append(row[-1])
                self.slots[-1].append([free.pop() for _ in range(steps)])
                row += self.slots[-1][-1]
                while whole_pages and len(row) % page_size:
                    row.append(free.pop())
            self.fresh += row[seq_len:]
            self.fresh_lens.append(len(row) - seq_len)
            self.pages.append((len(row) // page_size - seq_len // page_size) // branches)
            prefixes.append(prefix)
            rows.append(row)
        width = max(map(len, rows))
        self.before = [row + [-1] * (width - len(row)) for row in prefixes]
        self.after = [row + [-1] * (width - len(row)) for row in rows]


def random_bytes(rows, row_bytes, device, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(256, (rows, row_bytes), generator=generator, dtype=torch.uint8).to(device)


@contextmanager
def expecting_copy(tensors, targets, sources):
    """Afterwards each target row must hold its source's old bytes, and all else its own."""
    before = [tensor.cpu().view(torch.uint8).reshape(len(tensor), -1).clone() for tensor in tensors]
    yield
    origins = dict(zip(targets, sources, strict=True))
    for index, (tensor, old) in enumerate(zip(tensors, before, strict=True)):
        wanted = old[[origins.get(row, row) for row in range(len(old))]]
        got = tensor.cpu().view(torch.uint8).reshape(old.shape)
        assert same_bits(got, wanted), f"tensor {index} is wrong"
