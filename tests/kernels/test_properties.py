"""Seeded random batches, for the combinations that nobody thought to write down."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from minikv import kernels
from tests.oracle import Case, assert_attention, dense_attention, randn

# A GPU compiles each layout afresh, so it gets two of them and fewer examples.
ON_GPU = torch.cuda.is_available()
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=8 if ON_GPU else 12)
LAYOUTS = [
    {"dtype": torch.float16, "page_size": 5, "heads": 3, "kv_heads": 1, "width": 20},
    {"dtype": torch.float32, "page_size": 16, "heads": 4, "kv_heads": 2, "width": 32},
    {"dtype": torch.bfloat16, "page_size": 1, "heads": 1, "kv_heads": 1, "width": 7},
    {"dtype": torch.float32, "page_size": 200, "heads": 5, "kv_heads": 1, "width": 17},
][: 2 if ON_GPU else None]

histories = st.integers(0, 280) | st.sampled_from([15, 16, 63, 64, 127, 128, 255, 256])


@pytest.fixture(scope="module", params=["torch", "triton"])
def backend(request, device):
    """Hypothesis refuses fixtures that are made anew for each test."""
    if request.param == "triton" and (obstacle := kernels.runtime.triton_obstacle(device)):
        pytest.skip(obstacle)
    return request.param


@st.composite
def cases(draw, most_new):
    lengths = st.tuples(histories, st.integers(1, most_new) | st.integers(0, 1))
    return {
        "lengths": draw(st.lists(lengths, min_size=1, max_size=3)),
        "gap": draw(st.integers(0, 2)),
        "seed": draw(st.integers(0, 999)),
        **draw(st.sampled_from(LAYOUTS)),
    }


@SEEDED
@given(cases(most_new=140))
def test_fill_and_store(backend, device, drawn):
    case = Case(device=device, **drawn)
    with case.expecting_fill():
        kernels.fill_kv_cache(case.k, case.v, *case.caches, case.batch, backend=backend)
    with case.expecting_fill():
        kernels.store_kv(case.k, case.v, *case.caches, case.slots(), backend=backend)


@SEEDED
@given(cases(most_new=1), st.sampled_from([2, None, 3]))
def test_decode(backend, device, drawn, splits):
    case = Case(device=device, **drawn)
    arguments = (case.q, *case.caches, case.batch)
    result = kernels.decode_attention(*arguments, num_splits=splits, backend=backend)
    assert_attention(result, case.attention())


@SEEDED
@given(cases(most_new=60), st.sampled_from([True, False]))
def test_extend(backend, device, drawn, causal):
    case = Case(device=device, **drawn)
    arguments = (case.q, *case.caches, case.batch)
    result = kernels.extend_attention(*arguments, causal=causal, backend=backend)
    assert_attention(result, case.attention(causal=causal))


@SEEDED
@given(st.integers(1, 8), histories, histories)
def test_attention_in_two_parts_merges_into_the_whole(backend, device, queries, old, new):
    q = randn(1, queries, 2, 32, device=device)
    k = randn(1, old + new, 1, 32, device=device, seed=1)
    v = randn(1, old + new, 1, 16, device=device, seed=2)
    first = kernels.attention_with_lse(q, k[:, :old], v[:, :old], backend=backend)
    second = kernels.attention_with_lse(q, k[:, old:], v[:, old:], backend=backend)
    result = kernels.merge_attention(*first, *second, backend=backend)
    assert_attention(result, dense_attention(q, k, v))
