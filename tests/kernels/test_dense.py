"""attention_with_lse: attention over tensors that are not paged."""

import math

import pytest
import torch

from minikv.kernels import attention_with_lse
from tests.oracle import DTYPES, assert_attention, dense_attention, randn, strided

pytestmark = pytest.mark.usefixtures("backend")


def draw(device, queries, keys, dtype=torch.float32, requests=2, kv_heads=1):
    shapes = [(queries, 2 * kv_heads, 32), (keys, kv_heads, 32), (keys, kv_heads, 16)]
    return [
        randn(requests, *shape, device=device, dtype=dtype, seed=seed)
        for seed, shape in enumerate(shapes)
    ]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_query_sees_every_key_by_default(device, dtype):
    qkv = draw(device, 5, 140, dtype, kv_heads=2)
    result = attention_with_lse(*qkv)
    assert result[0].dtype == dtype
    assert_attention(result, dense_attention(*qkv))


@pytest.mark.parametrize(("queries", "keys"), [(70, 70), (7, 270), (1, 1), (1, 600), (200, 3)])
def test_causal_is_aligned_bottom_right(device, queries, keys):
    qkv = draw(device, queries, keys)
    assert_attention(attention_with_lse(*qkv, causal=True), dense_attention(*qkv, causal=True))


def test_queries_before_the_first_key_see_nothing(device):
    q, k, v = draw(device, 7, 3)
    out, lse = attention_with_lse(q, k, v, causal=True)
    assert (out[:, :4] == 0).all() and (lse[:, :4] == -math.inf).all()
    torch.testing.assert_close(out[:, 4], v[:, 0].expand(-1, 2, -1))


@pytest.mark.parametrize(("queries", "causal"), [(1, False), (5, False), (5, True)])
def test_no_keys(device, queries, causal):
    out, lse = attention_with_lse(*draw(device, queries, 0), causal=causal)
    assert torch.equal(out, out.new_zeros(2, queries, 2, 16))
    assert torch.equal(lse, lse.new_full((2, queries, 2), -math.inf))


@pytest.mark.parametrize(("requests", "queries"), [(0, 5), (0, 1), (2, 0)])
def test_no_queries(device, requests, queries):
    out, lse = attention_with_lse(*draw(device, queries, 9, requests=requests))
    assert (out.shape, lse.shape) == ((requests, queries, 2, 16), (requests, queries, 2))


@pytest.mark.parametrize("queries", [1, 6])
def test_strides_scale_and_cap(device, queries):
    qkv = draw(device, queries, 21, torch.float16, kv_heads=2)
    scoring = {"scale": 0.5, "logit_cap": 3.0, "causal": True}
    result = attention_with_lse(*map(strided, qkv), **scoring)
    assert_attention(result, dense_attention(*qkv, **scoring))


def test_keys_broadcast_over_requests(device):
    q, k, v = draw(device, 5, 21)
    k, v = k[:1].expand_as(k), v[:1].expand_as(v)
    assert_attention(attention_with_lse(q, k, v), dense_attention(q, k, v))
