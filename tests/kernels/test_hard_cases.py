"""Kinds of fault that production engines have shipped."""

import math

import pytest
import torch

from minikv.kernels import (
    decode_attention,
    extend_attention,
    fill_kv_cache,
    make_batch,
    merge_attention,
    store_kv,
)
from tests.oracle import Case, assert_attention, attention, randn, refused, same_bits, strided

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.gpu
@pytest.mark.parametrize("page_size", [1, 16])
def test_offsets_beyond_32_bits_do_not_wrap(device, page_size):
    """The last 16 slots of a buffer of just over 2**31 elements, through int32 indices."""
    if torch.cuda.mem_get_info()[0] < 10 * 2**30:
        pytest.skip("needs 10 GiB of free GPU memory")
    options = {"device": device, "dtype": torch.float16}
    slots = 2**31 // (8 * 128) + 16
    pages = slots // page_size
    caches = [torch.zeros(pages, page_size, 8, 128, **options) for _ in range(2)]
    q, k, v = (randn(16, 8, 128, seed=seed, **options) for seed in range(3))
    table = torch.arange(pages - 16 // page_size, pages, device=device).int()[None]
    prompt = make_batch(table, [16], page_size, [16])

    def assert_holds(*wanted):
        for cache, new in zip(caches, wanted, strict=True):
            rows = cache.flatten(0, 1)
            assert torch.equal(rows[-16:], new)
            assert rows[:-16].amax() == rows[:-16].amin() == 0

    store_kv(v, k, *caches, torch.arange(slots - 16, slots, device=device).int())
    assert_holds(v, k)
    fill_kv_cache(k, v, *caches, prompt)
    assert_holds(k, v)
    assert_attention(extend_attention(q, *caches, prompt), attention(q, k, v, causal=True))
    result = decode_attention(q[-1:], *caches, make_batch(table, [16], page_size))
    assert_attention(result, attention(q[-1:], k, v))


def test_a_full_table_works_and_one_token_more_is_refused(device):
    case = Case([(31, 1)], device)
    table = case.table[:, :2]
    batch = make_batch(table, [32], 16)
    for attend in (decode_attention, extend_attention):
        assert_attention(attend(case.q, *case.caches, batch), case.attention())
    with case.expecting_fill():
        fill_kv_cache(case.k, case.v, *case.caches, batch)
    with refused(ValueError, "33 tokens, but its 2 table entries of 16 tokens hold only 32"):
        make_batch(table, [33], 16)


def test_slot_minus_one_is_skipped_not_used_as_an_index(device):
    storage = randn(2, 3, 16, 2, 32, device=device)  # a guard page on either side
    k, v = randn(2, 3, 2, 32, device=device, seed=1)
    wanted = storage.clone()
    wanted[0, 1, 2], wanted[1, 1, 2] = k[0], v[0]
    store_kv(k, v, storage[0, 1:2], storage[1, 1:2], torch.tensor([2, -1, -1], device=device))
    assert torch.equal(storage, wanted)


def test_a_stale_tail_is_not_multiplied_by_zero(device):
    case = Case([(0, 9)], device, page_size=8)
    caches = [torch.full_like(cache, math.nan) for cache in case.caches]
    fill_kv_cache(case.k, case.v, *caches, case.batch)
    assert_attention(extend_attention(case.q, *caches, case.batch), case.attention())
    result = decode_attention(case.q[8:], *caches, make_batch(case.table, [9], 8))
    assert_attention(result, attention(case.q[8:], case.k, case.v))


@pytest.mark.parametrize(
    ("attend", "options"),
    [
        (decode_attention, {"num_splits": 1}),
        (decode_attention, {"num_splits": 2}),
        (extend_attention, {"causal": True}),
        (extend_attention, {"causal": False}),
    ],
)
def test_no_keys_give_zero_and_minus_infinity(device, attend, options):
    case = Case([(5, 0), (0, 0), (3, 0)], device, heads=2, kv_heads=1)
    q = randn(3, 2, 32, device=device)
    out, lse = attend(q, *case.caches, make_batch(case.table, [5, 0, 3], 16), **options)
    assert (out[1] == 0).all() and (lse[1] == -math.inf).all()
    for r in (0, 2):
        expected = attention(q[r : r + 1], case.keys[r], case.values[r])
        assert_attention((out[r : r + 1], lse[r : r + 1]), expected)


def test_empty_is_the_identity_of_the_merge(device):
    state = (randn(5, 3, 24, device=device), 50 * randn(5, 3, device=device, seed=1))
    empty = (torch.zeros_like(state[0]), torch.full_like(state[1], -math.inf))
    for a, b, wanted in [(state, empty, state), (empty, state, state), (empty, empty, empty)]:
        torch.testing.assert_close(merge_attention(*a, *b), wanted, rtol=0, atol=0)


def test_an_empty_batch_does_nothing(device):
    case = Case([], device)
    with case.expecting_fill():
        fill_kv_cache(case.k, case.v, *case.caches, case.batch)
        store_kv(case.k, case.v, *case.caches, case.slots())
    for attend in (decode_attention, extend_attention):
        state = attend(case.q, *case.caches, make_batch([], [], 16, device=device))
        for out, lse in (state, merge_attention(*state, *state)):
            assert (out.shape, lse.shape) == ((0, 4, 32), (0, 4))


def test_awkward_widths_and_head_counts_in_one_process(device):
    for width, heads, kv_heads in [(40, 9, 3), (80, 14, 2), (96, 48, 1)]:
        sizes = {"width": width, "heads": heads, "kv_heads": kv_heads}
        step = Case([(37, 1)], device, torch.float16, **sizes)
        assert_attention(decode_attention(step.q, *step.caches, step.batch), step.attention())
        case = Case([(13, 5)], device, torch.float16, **sizes)
        assert_attention(extend_attention(case.q, *case.caches, case.batch), case.attention())
        with case.expecting_fill():
            fill_kv_cache(case.k, case.v, *case.caches, case.batch)


@pytest.mark.parametrize(("attend", "new"), [(decode_attention, 1), (extend_attention, 4)])
def test_awkward_strided_views(device, attend, new):
    case = Case([(20, new), (3, new)], device, page_size=3)
    result = attend(strided(case.q), *map(strided, case.caches), case.batch)
    assert_attention(result, case.attention())


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_awkward_index_types(device, dtype):
    case = Case([(20, 3), (3, 1)], device)
    table = case.table.to(dtype).T.contiguous().T
    seq_lens, *queries = (
        torch.tensor(values, dtype=dtype, device=device).repeat_interleave(2)[::2]
        for values in (case.seq_lens, case.query_lens, case.starts)
    )
    batch = make_batch(table, seq_lens, 16, *queries)
    assert same_bits(batch.block_table, case.table)
    assert_attention(extend_attention(case.q, *case.caches, batch), case.attention())
    with case.expecting_fill():
        fill_kv_cache(case.k, case.v, *case.caches, batch)
    with case.expecting_fill():
        store_kv(case.k, case.v, *case.caches, case.slots(dtype))
