import pytest
import torch

from minikv.kernels import decode_attention, make_batch
from tests.oracle import Case, assert_attention, unchanged

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize(
    ("dtype", "page_size"),
    [(torch.float32, 1), (torch.float16, 3), (torch.bfloat16, 16), (torch.float32, 64)],
    ids=str,
)
def test_ragged_requests(device, dtype, page_size):
    case = Case([(0, 1), (127, 1), (530, 1)], device, dtype, page_size=page_size)
    with unchanged(case.q, *case.storage):
        result = decode_attention(case.q, *case.caches, case.batch)
    assert result[0].dtype == dtype
    assert_attention(result, case.attention())


@pytest.mark.parametrize("num_splits", [1, 3, 17])
def test_any_number_of_splits_gives_the_same(device, num_splits):
    """Most splits of the short request are empty, and with 17 so are some of the long one's."""
    case = Case([(400, 1), (2, 1)], device, heads=2, kv_heads=1)
    result = decode_attention(case.q, *case.caches, case.batch, num_splits=num_splits)
    assert_attention(result, case.attention())


@pytest.mark.parametrize("num_splits", [1, 2])
@pytest.mark.parametrize("gap", [0, 1])
def test_requests_with_no_new_token_write_nothing(device, num_splits, gap):
    """An idle request starts at the same row as its neighbour, or just past the end of q."""
    case = Case([(140, 1), (20, 0), (6, 1), (9, 0)], device, heads=2, kv_heads=1, gap=gap)
    result = decode_attention(case.q, *case.caches, case.batch, num_splits=num_splits)
    assert_attention(result, case.attention())


def test_an_idle_request_may_start_on_an_earlier_ones_row(device):
    case = Case([(140, 1), (20, 0)], device, heads=2, kv_heads=1)
    batch = make_batch(case.table, case.seq_lens, 16, [1, 0], [0, 0])
    result = decode_attention(case.q, *case.caches, batch, num_splits=2)
    assert_attention(result, case.attention())


@pytest.mark.parametrize(
    "scoring", [{"scale": 0.4, "logit_cap": 2.0}, {"scale": -0.3}, {"scale": 0}], ids=str
)
def test_scale_and_cap(device, scoring):
    case = Case([(70, 1), (3, 1)], device, heads=2, kv_heads=1)
    result = decode_attention(case.q, *case.caches, case.batch, **scoring)
    assert_attention(result, case.attention(**scoring))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_scores_beyond_the_range_of_exp(device, dtype):
    case = Case([(300, 1)], device, dtype, heads=2, kv_heads=1)
    expected = case.attention(scale=20.0)
    assert expected.lse.min() > 100
    result = decode_attention(case.q, *case.caches, case.batch, scale=20.0, num_splits=2)
    assert_attention(result, expected)


@pytest.mark.parametrize(("width", "value_width"), [(24, 48), (576, 512)])
def test_values_of_another_width(device, width, value_width):
    sizes = {"heads": 4, "kv_heads": 1, "width": width, "value_width": value_width}
    case = Case([(150, 1), (4, 1)], device, torch.float16, **sizes)
    result = decode_attention(case.q, *case.caches, case.batch, num_splits=2)
    assert_attention(result, case.attention())


def test_a_group_taller_than_one_tile(device):
    case = Case([(20, 1)], device, torch.float16, heads=142, kv_heads=2)
    assert_attention(decode_attention(case.q, *case.caches, case.batch), case.attention())
