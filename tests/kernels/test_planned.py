"""Planned attention: the list of work, and the kernels that follow it."""

import random
from itertools import accumulate

import pytest
import torch

from minikv.kernels import (
    Fp8Cache,
    KernelParts,
    extend_attention,
    make_batch,
    plan_attention,
    tuning,
)
from minikv.kernels.planned.work import list_work, most_work, shared_prefixes
from minikv.kernels.tuning import Limits
from tests.oracle import DTYPES, Case, assert_attention, strided

MIXED = [(700, 1), (0, 1), (30, 70), (9, 0), (290, 3), (5, 1)]


def planned(case, **options):
    plan = plan_attention(case.q, *case.caches, case.batch, **options)
    return plan, plan(case.q, *case.caches)


def share(case, groups):
    """Give each group's requests the first one's leading pages, and spoil those that they had."""
    for tokens, (first, *others) in groups:
        pages = tokens // case.page_size
        for request in others:
            for cache, vectors in zip(case.caches, (case.keys, case.values), strict=True):
                cache[case.pages[request][:pages]] = torch.nan
                vectors[request][:tokens] = vectors[first][:tokens]
            case.table[request, :pages] = case.table[first, :pages]
    case.batch = make_batch(case.table, case.seq_lens, case.page_size, case.query_lens, case.starts)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_mixed_batch(device, backend, dtype):
    case = Case(MIXED, device, dtype)
    plan, result = planned(case)
    assert plan.work.tall and plan.work.short and plan.work.partials
    assert_attention(result, case.attention())


@pytest.mark.parametrize(
    ("heads", "kv_heads", "width", "page_size"), [(9, 3, 40, 3), (1, 1, 16, 1), (130, 1, 16, 64)]
)
def test_awkward_shapes_gaps_and_strides(device, backend, heads, kv_heads, width, page_size):
    sizes = {"heads": heads, "kv_heads": kv_heads, "width": width, "page_size": page_size}
    case = Case([(300, 1), (3, 45 if heads < 99 else 2), (0, 2)], device, gap=1, **sizes)
    case.q = strided(case.q)
    scoring = {"scale": 0.3, "logit_cap": 5.0}
    assert_attention(planned(case, **scoring)[1], case.attention(**scoring))


def test_a_late_chunk_and_a_long_decode_are_split(device, backend):
    case = Case([(2500, 40), (2400, 1)], device, heads=2, kv_heads=1, width=16)
    plan, result = planned(case)
    assert len(plan.work.tall) > 1 and len(plan.work.short) > 1
    assert_attention(result, case.attention())


@pytest.mark.parametrize(("requests", "splits"), [(1, 32), (7, 9), (24, 2), (33, 2), (40, 1)])
def test_full_windows_are_split_to_fit_in_one_wave(requests, splits):
    seq_lens, limits = range(5000, 5000 + requests), (Limits(32, 33, 1024), Limits(1, 66, 128))
    work = list_work(seq_lens, [1] * requests, range(requests), [], *limits, KernelParts(), 4096)
    assert len(work.short) == requests * splits <= 66


def test_what_is_not_split_is_not_merged(device, backend):
    case = Case([(20, 1), (30, 1), (0, 50)], device)
    plan, result = planned(case)
    assert plan.work.partials == {}
    assert_attention(result, case.attention())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_groups_that_share_a_prefix_read_it_once(device, backend, dtype, monkeypatch):
    lengths = [(300, 1), (140, 1), (50, 1), (256, 1), (3100, 40), (129, 1), (400, 1)]
    case = Case(lengths, device, dtype, width=128)
    share(case, [(256, [0, 3, 4, 6]), (128, [1, 5])])
    monkeypatch.setattr(tuning, "least_saved", lambda _: 10**6)
    assert not planned(case)[0].work.shared
    monkeypatch.setattr(tuning, "least_saved", lambda _: 1)
    assert not planned(case, cascade=False)[0].work.shared
    plan, result = planned(case)
    assert sorted(plan.work.sharers) == [case.starts[r] for r in (0, 1, 3, 5, 6)]
    assert_attention(result, case.attention())


def test_one_plan_serves_every_layer(device, backend):
    first = Case(MIXED, device)
    plan, result = planned(first)
    later = [2 * first.q, first.k_cache.neg(), first.v_cache + 1]
    expected = extend_attention(*later, first.batch, backend="torch")
    torch.testing.assert_close(plan(*later), expected, atol=1e-4, rtol=1e-4)
    assert_attention(result, first.attention())
    with pytest.raises(ValueError, match="The plan is for heads 4/2, not 2/2"):
        plan(first.q[:, :2], *first.caches)


def test_an_fp8_cache_and_an_empty_batch(device, backend):
    case = Case(MIXED, device)
    scales = torch.rand(case.k_cache.shape[:3], device=device)
    caches = [Fp8Cache(cache.to(torch.float8_e4m3fn), scales) for cache in case.caches]
    result = plan_attention(case.q, *caches, case.batch)(case.q, *caches)
    expected = extend_attention(case.q, *caches, case.batch, backend="torch")
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=1e-4)
    assert planned(Case([], device))[1][0].shape == (0, 4, 32)


@pytest.mark.parametrize("seed", range(60))
def test_any_decodes_fit_the_room_that_a_graph_has(seed):
    rng, parts = random.Random(seed), KernelParts()
    size = 2 ** rng.randint(0, 8)
    prefixes = [
        [rng.random() for _ in range(rng.randint(0, 90))] for _ in range(rng.randint(1, size))
    ]
    tables = [rng.choice(prefixes) + [rng.random()] * rng.choice([1, 2, 300]) for _ in range(size)]
    seq_lens, ones = [16 * len(table) for table in tables], [1] * size
    tall, short = (Limits(tokens, rng.randint(1, 70), 128) for tokens in (rng.randint(1, 128), 1))
    groups = shared_prefixes(tables, seq_lens, ones, 16, 1, parts)
    work = list_work(seq_lens, ones, [0, *accumulate(ones[1:])], groups, tall, short, parts)
    used = *map(len, (*work[:3], work.partials)), sum(work.partials.values())
    assert all(map(int.__le__, used, most_work(work, size, tall, short)))
