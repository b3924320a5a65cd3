from itertools import accumulate

import pytest
import torch

from minikv.compat.flashinfer import BatchDecodeWithPagedKVCacheWrapper as Decode
from minikv.compat.flashinfer import BatchPrefillWithPagedKVCacheWrapper as Prefill
from tests.oracle import Case, assert_out, attention, randn, refused, unchanged

LENGTHS = {Decode: [(15, 1), (32, 1), (0, 1)], Prefill: [(13, 3), (7, 0), (0, 5), (30, 4)]}
both_wrappers = pytest.mark.parametrize("kind", [Decode, Prefill], ids=["decode", "prefill"])


def plan(kind, case):
    """Return begin_forward's arguments, in FlashInfer's order."""
    lists = {
        "qo_indptr": [0, *accumulate(case.query_lens)],
        "kv_indptr": [0, *accumulate(map(len, case.pages))],
        "kv_indices": [page for pages in case.pages for page in pages],
        "kv_last_page_len": [(seq_len - 1) % case.page_size + 1 for seq_len in case.seq_lens],
    }
    if kind is Decode:
        del lists["qo_indptr"]
    return {
        **{name: torch.tensor(values, device=case.device).int() for name, values in lists.items()},
        "num_qo_heads": case.q.shape[1],
        "num_kv_heads": case.k.shape[1],
        "head_dim": case.q.shape[2],
        "page_size": case.page_size,
    }


def workspace(device):
    return torch.empty(16, dtype=torch.uint8, device=device)


def planned(kind, case, *options):
    wrapper = kind(workspace(case.device), *options)
    wrapper.begin_forward(*plan(kind, case).values())
    return wrapper


@both_wrappers
@pytest.mark.parametrize(
    ("layout", "page_size", "dtype", "arrange"),
    [
        ("NHD", 16, torch.float16, lambda k, v: torch.stack([k, v], 1)),
        ("NHD", 16, torch.float32, lambda k, v: (k, v)),
        ("HND", 3, torch.float16, lambda k, v: torch.stack([k, v], 1).transpose(2, 3).contiguous()),
        ("HND", 2, torch.bfloat16, lambda k, v: (k.transpose(1, 2), v.transpose(1, 2))),
        ("NHD", 1, torch.float16, lambda k, v: torch.stack([k, v], 1)[:, :, 0]),
        ("HND", 1, torch.float16, lambda k, v: (k[:, 0], v[:, 0])),
    ],
    ids=["NHD", "NHD pair", "HND", "HND pair, square", "no page axis", "pair, no page axis"],
)
def test_every_form_of_kv_data(backend, device, kind, layout, page_size, dtype, arrange):
    case = Case(LENGTHS[kind], device, dtype, page_size=page_size)
    with unchanged(case.q, *case.storage):
        out = planned(kind, case, layout).forward(case.q, arrange(*case.caches))
    assert out.dtype == dtype
    assert_out(out, case.attention())


def test_prefill_without_the_causal_mask(backend, device):
    case = Case(LENGTHS[Prefill], device)
    out = planned(Prefill, case).forward(case.q, case.caches, causal=False)
    assert_out(out, case.attention(causal=False))


@both_wrappers
def test_a_plan_serves_many_calls_until_another_replaces_it(backend, device, kind):
    case = Case([(20, 1)], device)
    wrapper = planned(kind, case)
    first = wrapper.forward(case.q, case.caches)
    wrapper.end_forward()
    second = wrapper.forward(-case.q, case.caches)
    assert_out(first, case.attention())
    assert_out(second, case.attention(scale=-(32**-0.5)))
    other = Case([(3, 1), (5, 1)], device, heads=3, kv_heads=1)
    wrapper.begin_forward(**plan(kind, other))
    assert_out(wrapper.forward(other.q, other.caches), other.attention())


@pytest.mark.parametrize("data_type", ["float16", torch.float16], ids=repr)
def test_decode_hints_and_a_request_with_no_pages(backend, device, data_type):
    case = Case([(0, 0), (20, 1)], device, torch.float16)
    q = randn(2, 4, 32, device=device, dtype=torch.float16)
    wrapper = Decode(workspace(device), "NHD", use_tensor_cores=True)
    wrapper.begin_forward(*plan(Decode, case).values(), "NONE", data_type)
    out = wrapper.forward(q, case.caches)
    assert (out[0] == 0).all()
    assert_out(out[1:], attention(q[1:], case.keys[1], case.values[1]))


@both_wrappers
def test_only_end_forward_is_legal_before_a_plan(device, kind):
    case, wrapper = Case([(3, 1)], device), kind(workspace(device))
    wrapper.end_forward()
    with refused(RuntimeError, "Call begin_forward before forward"):
        wrapper.forward(case.q, case.caches)


@both_wrappers
def test_bad_construction(device, kind):
    with refused(ValueError, "kv_layout must be 'NHD' or 'HND', not 'DHN'"):
        kind(workspace(device), "DHN")
    with refused(TypeError, "workspace must be a tensor, not NoneType"):
        kind(None)


@pytest.mark.parametrize(
    ("kind", "name", "value", "error", "words"),
    [
        (Decode, "num_qo_heads", 3, ValueError, "3 query heads cannot be shared among 2"),
        (Decode, "num_kv_heads", 0, ValueError, "num_kv_heads must be a whole number"),
        (Prefill, "head_dim", -1, ValueError, "head_dim must be a whole number"),
        (Prefill, "page_size", 0, ValueError, "page_size must be a whole number"),
        (Decode, "kv_indptr", [0, 2], ValueError, "kv_indptr needs 3 entries for 2 requests"),
        (Decode, "kv_indptr", [0, 3, 2], ValueError, "kv_indptr must not be negative or decrease"),
        (Decode, "kv_indptr", [0, 2, 4], ValueError, "beyond the 3 entries of kv_indices"),
        (Decode, "kv_indices", [0.0, 1.0, 2.0], TypeError, "kv_indices must hold int32 or int64"),
        (Decode, "kv_indices", [0, -1, 2], ValueError, "page -1, which is negative"),
        (Decode, "kv_last_page_len", [0, 4], ValueError, "from 1 to the page size, 16"),
        (Prefill, "kv_last_page_len", [5, 17], ValueError, "from 1 to the page size, 16"),
        (Prefill, "qo_indptr", [0, 2], ValueError, "qo_indptr needs 3 entries"),
        (Prefill, "qo_indptr", [-1, 1, 2], ValueError, "qo_indptr must not be negative"),
        (Decode, "pos_encoding_mode", "ALIBI", ValueError, "'ALIBI' is not implemented"),
        (Decode, "data_type", "int8", TypeError, "float16 or bfloat16, not 'int8'"),
    ],
)
def test_a_refused_plan_leaves_the_old_one(device, kind, name, value, error, words):
    case = Case([(20, 1), (3, 1)], device)
    wrapper = planned(kind, case)
    value = torch.tensor(value, device=device) if isinstance(value, list) else value
    with refused(error, words):
        wrapper.begin_forward(**plan(kind, case) | {name: value})
    assert_out(wrapper.forward(case.q, case.caches), case.attention())


@both_wrappers
@pytest.mark.parametrize(
    ("spoil", "error", "words"),
    [
        (lambda q, kv: (q[:1], kv), ValueError, "q is [1, 4, 32], but the plan is for [2, 4, 32]"),
        (lambda q, kv: (None, kv), TypeError, "q must be a tensor, not NoneType"),
        (lambda q, kv: (q.half(), kv), TypeError, "but q is torch.float16"),
        (lambda q, kv: (q, kv.to("meta")), ValueError, "is on meta, but q"),
        (lambda q, kv: (q, kv[:, :1]), ValueError, "kv_data must be [pages, 2, ...]"),
        (lambda q, kv: (q, kv[..., :1, :]), ValueError, "kv_data has 1 heads, but the plan 2"),
        (lambda q, kv: (q, kv[:, :, :8]), ValueError, "page size 16, but the cache 8"),
        (lambda q, kv: (q, kv[:2]), ValueError, "of a cache of 2 pages"),
        (lambda q, kv: (q, (kv, kv)), ValueError, "K and V must each have 3 or 4 axes"),
        (lambda q, kv: (q, (kv[:, 0],)), TypeError, "a tensor or a (K, V) pair"),
        (lambda q, kv: (q, None), TypeError, "a tensor or a (K, V) pair"),
        (lambda q, kv: (q, (kv[:, 0], None)), TypeError, "Each of K and V must be a tensor"),
    ],
)
def test_tensors_that_do_not_fit_the_plan(backend, device, kind, spoil, error, words):
    case = Case([(20, 1), (3, 1)], device)
    wrapper = planned(kind, case)
    with refused(error, words):
        wrapper.forward(*spoil(case.q, torch.stack(case.caches, 1)))
