"""Right answers that owe nothing to minikv's own code, and awkward inputs to ask about.

Attention is dense and in float64. A cache is written one token at a time.
"""

import math
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from torch import Tensor

from minikv.kernels import make_batch

ROOT = Path(__file__).parent.parent
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
EPS32 = torch.finfo(torch.float32).eps


class Expected(NamedTuple):
    """A result, and the two magnitudes that bound how far rounding can move it."""

    out: Tensor  # [tokens, heads, width]
    lse: Tensor  # [tokens, heads]
    size: Tensor  # [tokens, heads]: the largest entry of the softmax-weighted sum of |value|
    reach: Tensor  # [tokens, heads]: the largest sum of |term| in a score


def attention(q, k, v, *, scale=None, logit_cap=None, causal=False):
    """One request. q: [queries, heads, width]. k, v: [keys, kv_heads, width]."""
    queries, heads, width = q.shape
    keys, kv_heads, _ = k.shape
    owner = [head // (heads // kv_heads) for head in range(heads)]
    q, k, v = q.double(), k.double()[:, owner], v.double()[:, owner]
    scale = 1 / math.sqrt(width) if scale is None else scale
    scores = scale * torch.einsum("ihd,jhd->ihj", q, k)
    terms = abs(scale) * torch.einsum("ihd,jhd->ihj", q.abs(), k.abs())
    if logit_cap is not None:
        scores, terms = logit_cap * torch.tanh(scores / logit_cap), terms + logit_cap
    if causal:
        for i in range(queries):
            scores[i, :, max(i + 1 + keys - queries, 0) :] = -math.inf
    weights = scores.softmax(-1).nan_to_num(0.0)  # NaN where no key is visible
    return Expected(
        torch.einsum("ihj,jhd->ihd", weights, v),
        scores.logsumexp(-1),
        torch.einsum("ihj,jhd->ihd", weights, v.abs()).amax(-1),
        terms.amax(-1) if keys else q.new_zeros(queries, heads),
    )


def dense_attention(q, k, v, **scoring):
    """`attention` with a leading axis of requests."""
    results = [attention(*request, **scoring) for request in zip(q, k, v, strict=True)]
    return Expected(*map(torch.stack, zip(*results, strict=True)))


def assert_out(out, expected, roundings=2):
    """Allow float32 arithmetic, and `roundings` to out's dtype: the weights', then the output's.

    A rounding moves the output by at most eps / 2 of `size`. An error of d in the scores moves it
    by at most 2 * d of `size`.
    """
    assert out.shape == expected.out.shape
    relative = roundings * torch.finfo(out.dtype).eps / 2 + 2 * _score_error(expected)
    _assert_within("out", out, expected.out, (relative * expected.size)[..., None])


def assert_attention(result, expected, roundings=2):
    out, lse = result
    assert_out(out, expected, roundings)
    assert (lse.dtype, lse.shape) == (torch.float32, expected.lse.shape)
    _assert_within("lse", lse, expected.lse, _score_error(expected))


def _score_error(expected):
    """Sixteen float32 steps in a dot product, and as many in the softmax. TF32 would need 4,096."""
    return 16 * EPS32 * (expected.reach + 1)


def _assert_within(name, got, wanted, bound):
    wrong = ~((got == wanted) | ((got.double() - wanted).abs() <= bound))  # NaN counts as wrong
    if wrong.any():
        at = tuple(wrong.nonzero()[0].tolist())
        raise AssertionError(
            f"{int(wrong.sum())} of {wrong.numel()} entries are wrong. {name}{list(at)} is "
            f"{float(got[at])}, not {float(wanted[at])} ± {float(bound.expand_as(got)[at]):.2g}."
        )


def same_bits(a, b):
    """Like torch.equal, but NaN equals NaN."""
    raw_a, raw_b = (torch.empty_like(x.flatten()).copy_(x.flatten()) for x in (a, b))
    alike = (a.shape, a.dtype) == (b.shape, b.dtype)
    return alike and torch.equal(raw_a.view(torch.uint8), raw_b.view(torch.uint8))


def randn(*shape, device, dtype=torch.float32, seed=0):
    """The same numbers on every device."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(device, dtype)


def strided(tensor):
    """Return an equal tensor whose axes lie in reverse order in memory, with NaN in between."""
    backwards = list(reversed(range(tensor.dim())))
    storage = tensor.new_full([*reversed(tensor.shape), 2], math.nan)
    return storage[..., 1].permute(backwards).copy_(tensor)


class Case:
    """Requests of `lengths` = [(history, new), ...], with random values on shuffled pages.

    The caches hold every token. All else is NaN: the tails of last pages, two spare pages, the
    guard page at each end of `storage`, and the `gap` rows before each request in q, k and v.
    """

    def __init__(
        self,
        lengths,
        device,
        dtype=torch.float32,
        *,
        page_size=16,
        heads=4,
        kv_heads=2,
        width=32,
        value_width=None,
        gap=0,
        seed=0,
    ):
        generator = torch.Generator().manual_seed(seed)
        widths = (width, value_width or width)
        self.device, self.page_size = device, page_size
        self.seq_lens = [history + new for history, new in lengths]
        self.query_lens = [new for _, new in lengths]
        self.starts = [sum(self.query_lens[:r]) + gap * (r + 1) for r in range(len(lengths))]

        counts = [math.ceil(seq_len / page_size) for seq_len in self.seq_lens]
        free = torch.randperm(sum(counts) + 2, generator=generator).tolist()
        self.pages = [[free.pop() for _ in range(count)] for count in counts]
        columns = max([*counts, 2]) | 1  # Triton would compile again for 1 or a multiple of 16
        rows = [pages + [-1] * (columns - len(pages)) for pages in self.pages]
        self.table = torch.tensor(rows, dtype=torch.int32, device=device).reshape(-1, columns)
        self.batch = make_batch(self.table, self.seq_lens, page_size, self.query_lens, self.starts)

        def draw(*shape):
            return torch.randn(shape, generator=generator).to(dtype)

        def pack(pieces, *shape):
            packed = torch.full((sum(self.query_lens) + gap * len(lengths), *shape), math.nan)
            for start, new, piece in zip(self.starts, self.query_lens, pieces, strict=True):
                packed[start : start + new] = piece[len(piece) - new :]
            return packed.to(device, dtype)

        keys, values = ([draw(n, kv_heads, w) for n in self.seq_lens] for w in widths)
        self.q = pack([draw(n, heads, width) for n in self.query_lens], heads, width)
        self.k, self.v = pack(keys, kv_heads, widths[0]), pack(values, kv_heads, widths[1])
        self.keys, self.values = ([x.to(device) for x in xs] for xs in (keys, values))

        self.storage = []
        for tokens, w in zip((keys, values), widths, strict=True):
            storage = torch.full((sum(counts) + 4, page_size, kv_heads, w), math.nan, dtype=dtype)
            for request, vectors in enumerate(tokens):
                for position, vector in enumerate(vectors):
                    storage[1:-1][self.place(request, position)] = vector
            self.storage.append(storage.to(device))
        self.k_cache, self.v_cache = self.caches = [storage[1:-1] for storage in self.storage]

    def place(self, request, position):
        """Return a token's (page, row)."""
        return self.pages[request][position // self.page_size], position % self.page_size

    def new_tokens(self):
        """Yield each new token's (index in q, k and v, page, row)."""
        for request, new in enumerate(self.query_lens):
            for i in range(new):
                position = self.seq_lens[request] - new + i
                yield self.starts[request] + i, *self.place(request, position)

    def slots(self, dtype=torch.int64):
        """Return the slot of each row of k and v; -1 for the gaps."""
        slots = [-1] * len(self.k)
        for token, page, row in self.new_tokens():
            slots[token] = page * self.page_size + row
        return torch.tensor(slots, dtype=dtype, device=self.device)

    def attention(self, *, causal=True, **scoring):
        """Return the expected attention. A row of q that is in no request sees no key."""
        whole = attention(self.q.nan_to_num(), self.k[:0], self.v[:0])
        for r, (start, new) in enumerate(zip(self.starts, self.query_lens, strict=True)):
            q = self.q[start : start + new]
            part = attention(q, self.keys[r], self.values[r], causal=causal, **scoring)
            for field, piece in zip(whole, part, strict=True):
                field[start : start + new] = piece
        return whole

    @contextmanager
    def expecting_fill(self):
        """Scramble the storage; afterwards, only the new tokens' slots may have changed."""
        wanted = []
        for seed, (storage, new) in enumerate(zip(self.storage, (self.k, self.v), strict=True)):
            storage.copy_(randn(*storage.shape, device=self.device, seed=1000 + seed))
            wanted.append(storage.clone())
            for token, page, row in self.new_tokens():
                wanted[-1][1 + page, row] = new[token]
        yield
        assert same_bits(self.storage[0], wanted[0]), "k_cache is wrong"
        assert same_bits(self.storage[1], wanted[1]), "v_cache is wrong"


@contextmanager
def unchanged(*tensors):
    before = [tensor.clone() for tensor in tensors]
    yield
    for index, (old, new) in enumerate(zip(before, tensors, strict=True)):
        assert same_bits(old, new), f"tensor {index} was written to"


@contextmanager
def refused(error, words, *tensors):
    """Expect an `error` whose message is one sentence that holds `words`, and no write."""
    with unchanged(*tensors), pytest.raises(error, match=re.escape(words)) as caught:
        yield
    message = caught.value.args[0]
    assert message.endswith(".") and "\n" not in message, message
    assert not re.search(r"\w\. [A-Z]", message), message


def run_python(*arguments, **environment):
    """Run a new Python that sees no GPU, and return what it prints."""
    inherited = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    process = subprocess.run(
        [sys.executable, *arguments],
        env={**inherited, "CUDA_VISIBLE_DEVICES": "", **environment},
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout
