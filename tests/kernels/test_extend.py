import pytest
import torch

from minikv.kernels import extend_attention, make_batch
from minikv.kernels.attention import reference
from tests.oracle import Case, assert_attention, attention, unchanged


@pytest.mark.parametrize(
    ("dtype", "page_size", "causal"),
    [
        (torch.float32, 1, True),
        (torch.float16, 3, True),
        (torch.bfloat16, 16, True),
        (torch.float32, 64, False),
        (torch.float16, 16, False),
    ],
    ids=str,
)
def test_ragged_requests_with_gaps(backend, device, dtype, page_size, causal):
    """Groups of three, so that one token's heads straddle two tiles of rows."""
    lengths = [(250, 50), (0, 7), (9, 0), (128, 1)]
    case = Case(lengths, device, dtype, page_size=page_size, heads=6, gap=2)
    with unchanged(case.q, *case.storage):
        result = extend_attention(case.q, *case.caches, case.batch, causal=causal)
    assert result[0].dtype == dtype
    assert_attention(result, case.attention(causal=causal))


def test_a_long_prompt_with_no_history(backend, device):
    case = Case([(0, 300)], device, heads=1, kv_heads=1)
    assert_attention(extend_attention(case.q, *case.caches, case.batch), case.attention())


def test_histories_around_the_edge_of_a_tile(backend, device):
    """The first query decides which tiles may go unmasked."""
    case = Case([(126, 2), (127, 2), (128, 2), (254, 3)], device, heads=1, kv_heads=1)
    assert_attention(extend_attention(case.q, *case.caches, case.batch), case.attention())


@pytest.mark.parametrize(
    "scoring",
    [{"logit_cap": 2.0}, {"scale": 0.4, "logit_cap": 30, "causal": False}, {"scale": -0.3}],
    ids=str,
)
def test_scale_and_cap(backend, device, scoring):
    case = Case([(130, 9)], device, heads=1, kv_heads=1)
    result = extend_attention(case.q, *case.caches, case.batch, **scoring)
    assert_attention(result, case.attention(**scoring))


@pytest.mark.parametrize(("width", "value_width"), [(24, 48), (576, 512)])
def test_values_of_another_width(backend, device, width, value_width):
    sizes = {"heads": 4, "kv_heads": 1, "width": width, "value_width": value_width}
    case = Case([(130, 20), (0, 3)], device, torch.float16, **sizes)
    assert_attention(extend_attention(case.q, *case.caches, case.batch), case.attention())


def test_requests_may_share_pages_and_tables_may_end_in_rubbish(backend, device):
    case = Case([(30, 10)], device, heads=1, kv_heads=1)
    table = [case.pages[0], [*case.pages[0][:2], 2**31 - 1]]
    batch = make_batch(table, [40, 32], 16, [4, 6], [6, 0], device=device)
    out, lse = extend_attention(case.q, *case.caches, batch)
    for rows, seq_len in [(slice(6, 10), 40), (slice(0, 6), 32)]:
        keys, values = case.keys[0][:seq_len], case.values[0][:seq_len]
        assert_attention((out[rows], lse[rows]), attention(case.q[rows], keys, values, causal=True))


@pytest.mark.parametrize("causal", [True, False])
def test_the_twin_takes_a_long_prompt_in_pieces(device, monkeypatch, causal):
    monkeypatch.setattr(reference, "MAX_SCORES", 1000)
    case = Case([(20, 31), (0, 17), (300, 2)], device)
    result = extend_attention(case.q, *case.caches, case.batch, causal=causal, backend="torch")
    assert_attention(result, case.attention(causal=causal))
