"""Sliding windows in a plan, sinks, and the recurrence of linear attention."""

import pytest
import torch

from minikv.kernels import plan_attention
from minikv.kernels.recurrent.reference import convolve_chunk, delta_chunk, delta_step
from minikv.kernels.window.reference import add_sinks
from tests.oracle import Case, Expected, assert_attention, attention


def windowed(case, window, **scoring):
    """Each query alone, over just the keys that it sees."""
    results = []
    for r, new in enumerate(case.query_lens):
        for i in range(new):
            end = case.seq_lens[r] - new + i + 1
            seen = (x[r][max(end - window, 0) : end] for x in (case.keys, case.values))
            results.append(attention(case.q[case.starts[r] + i][None], *seen, **scoring))
    return Expected(*map(torch.cat, zip(*results, strict=True)))


@pytest.mark.parametrize(("window", "cap"), [(1, None), (7, 4.0), (300, None), (2**40, None)])
def test_pages_behind_the_window_are_not_read(device, backend, window, cap):
    case = Case([(700, 1), (0, 1), (330, 70), (290, 3)], device, heads=4, kv_heads=1, width=16)
    for r, new in enumerate(case.query_lens):
        if behind := [case.place(r, at) for at in range(case.seq_lens[r] - new + 1 - window)]:
            for cache in case.caches:
                cache[tuple(zip(*behind, strict=True))] = torch.nan
    plan = plan_attention(case.q, *case.caches, case.batch, window=window, logit_cap=cap)
    for _ in range(2):  # the second call repeats the launches
        assert_attention(plan(case.q, *case.caches), windowed(case, window, logit_cap=cap))


def test_the_work_does_not_grow_with_the_context(device):
    def keys_read(context):
        case = Case([(context, 1)], device, heads=1, kv_heads=1, width=16)
        work = plan_attention(case.q, *case.caches, case.batch, window=50).work
        return {end - start for _, _, _, _, start, end, *_ in work.short}

    assert keys_read(100) == keys_read(3000) == {50}


@pytest.mark.parametrize("window", [0, -1, 2.5])
def test_a_window_must_hold_a_key(device, window):
    case = Case([(3, 1)], device)
    with pytest.raises(ValueError, match="window must be a whole number of at least 1"):
        plan_attention(case.q, *case.caches, case.batch, window=window)


def test_a_sink_is_a_key_whose_value_is_zero():
    torch.manual_seed(0)
    scores, values, sinks = torch.randn(3, 4, 9), torch.randn(9, 5), torch.tensor([-200, 0, 2, 200])
    both = torch.cat([scores, sinks.expand(3, 4)[..., None]], dim=2).softmax(2)
    got = add_sinks(scores.softmax(2) @ values, scores.logsumexp(2), sinks)
    torch.testing.assert_close(got, both[..., :9] @ values)


@pytest.mark.parametrize("rate", [0.01, 30.0])
def test_a_chunk_is_its_steps(rate):
    torch.manual_seed(0)
    state, q, v = torch.randn(2, 3, 8, 5), torch.randn(2, 3, 64, 8), torch.randn(2, 3, 64, 5)
    k = torch.nn.functional.normalize(torch.randn(2, 3, 64, 8), dim=3)
    log_decay, beta, outs = -rate * torch.rand(2, 3, 64), torch.rand(2, 3, 64), []
    got = delta_chunk(state, q, k, v, log_decay, beta)
    for t in range(64):
        out, state = delta_step(state, *(x[:, :, t] for x in (q, k, v, log_decay.exp(), beta)))
        outs.append(out)
    torch.testing.assert_close(got, (torch.stack(outs, 2), state), atol=1e-4, rtol=1e-4)


def test_a_convolution_does_not_depend_on_its_chunks():
    torch.manual_seed(0)
    x, weights, tail, outs = torch.randn(2, 9, 3), torch.randn(4, 3), torch.zeros(2, 3, 3), []
    for piece in x.split([1, 5, 2, 1], dim=1):
        out, tail = convolve_chunk(tail, piece, weights)
        outs.append(out)
    wanted = torch.conv1d(x.mT, weights.T[:, None], padding=3, groups=3)[..., :9].mT
    torch.testing.assert_close(torch.cat(outs, 1), wanted)
