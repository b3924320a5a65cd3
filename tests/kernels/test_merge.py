import pytest
import torch

from minikv.kernels import merge_attention
from tests.oracle import DTYPES, assert_attention, dense_attention, randn, strided, unchanged

pytestmark = pytest.mark.usefixtures("backend")


def halves(device, dtype, scale=None):
    """Return attention over two parts of the keys, rounded to dtype, and over all of them."""
    q = randn(2, 50, 3, 24, device=device)
    k, v = (randn(2, 30, 3, 24, device=device, seed=seed) for seed in (1, 2))
    arguments = []
    for keys in (slice(0, 7), slice(7, 30)):
        part = dense_attention(q, k[:, keys], v[:, keys], scale=scale)
        arguments += [part.out.to(dtype), part.lse.float()]
    return arguments, dense_attention(q, k, v, scale=scale)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_two_parts_make_the_whole(device, dtype):
    arguments, whole = halves(device, dtype)
    with unchanged(*arguments):
        result = merge_attention(*arguments)
    assert result[0].dtype == dtype
    assert_attention(result, whole)


def test_lses_beyond_the_range_of_exp(device):
    arguments, whole = halves(device, torch.float32, scale=50.0)
    assert (arguments[1] - arguments[3]).abs().max() > 200
    assert_attention(merge_attention(*arguments), whole)


@pytest.mark.parametrize("index", [(), 1, (1, 4)], ids=["4 axes", "3 axes", "2 axes"])
def test_strided_inputs_with_any_leading_axes(device, index):
    arguments, whole = halves(device, torch.float16)
    result = merge_attention(*(strided(tensor[index]) for tensor in arguments))
    assert_attention(result, whole._make(field[index] for field in whole))
