"""The oracle is right by hand, and its comparisons can fail."""

import math

import pytest
import torch

from tests.oracle import DTYPES, Case, assert_attention, attention, same_bits


def test_attention_worked_by_hand():
    q = torch.ones(2, 1, 1)
    k = torch.tensor([0.0, math.log(3)]).view(2, 1, 1)
    v = torch.tensor([2.0, 6.0]).view(2, 1, 1)
    expected = attention(q, k, v, causal=True)
    assert expected.out.flatten().tolist() == pytest.approx([2, 5])
    assert expected.lse.flatten().tolist() == pytest.approx([0, math.log(4)])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_one_lost_key_in_a_hundred_is_noticed(dtype):
    case = Case([(99, 1)], "cpu", dtype)
    right, wrong = case.attention(), attention(case.q, case.keys[0][1:], case.values[0][1:])
    assert_attention((right.out.to(dtype), right.lse.float()), right)
    with pytest.raises(AssertionError, match="out"):
        assert_attention((wrong.out.to(dtype), right.lse.float()), right)
    with pytest.raises(AssertionError, match="lse"):
        assert_attention((right.out.to(dtype), wrong.lse.float()), right)
    with pytest.raises(AssertionError, match="is nan"):
        assert_attention((right.out.to(dtype) * math.nan, right.lse.float()), right)


def test_a_fill_that_does_nothing_is_noticed():
    with pytest.raises(AssertionError, match="k_cache"), Case([(3, 1)], "cpu").expecting_fill():
        pass
    assert same_bits(torch.tensor([math.nan]), torch.tensor([math.nan]))
