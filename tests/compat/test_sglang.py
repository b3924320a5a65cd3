import math
from itertools import accumulate

import pytest
import torch

from minikv.compat.sglang import (
    decode_attention_fwd,
    extend_attention_fwd,
    redundant_attention,
    should_use_tensor_core,
)
from tests.oracle import DTYPES, Case, assert_out, attention, randn, refused, unchanged

UNWRITTEN = 7.0
LENGTHS = [(140, 9), (0, 5), (6, 0), (1, 1)]


def indices(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def table_arguments(case):
    """Requests take the table's rows backwards, after a row that belongs to nobody."""
    return {
        "k_buffer": case.k_cache[:, 0],
        "v_buffer": case.v_cache[:, 0],
        "req_to_token": torch.cat([torch.full_like(case.table[:1], -1), case.table.flip(0)]),
        "b_req_idx": indices(range(len(case.table), 0, -1), case.device),
        "b_start_loc": indices([0, *accumulate(case.seq_lens)][:-1], case.device),
        "b_seq_len": indices(case.seq_lens, case.device),
    }


def output_for(case):
    return case.q.new_full((*case.q.shape[:2], case.v.shape[2]), UNWRITTEN)


# These three return a function's arguments in SGLang's order, so that positions are tested too.


def extend_arguments(case):
    new = {"q_extend": case.q, "k_extend": case.k, "v_extend": case.v, "o_extend": output_for(case)}
    return {
        **new,
        **table_arguments(case),
        "b_start_loc": None,
        "b_seq_len_prefix": None,
        "b_start_loc_extend": indices(case.starts, case.device),
        "b_seq_len_extend": indices(case.query_lens, case.device),
        "max_len_in_batch": max(case.seq_lens),
        "max_len_extend": max(case.query_lens),
    }


def redundant_arguments(case):
    given = extend_arguments(case)
    given["b_seq_len_prefix"] = given["b_seq_len"] - given.pop("b_seq_len_extend")
    del given["b_start_loc_extend"], given["max_len_extend"]
    return given | {
        "k_extend": case.k * math.nan,
        "v_extend": case.v * math.nan,
        "k_buffer": torch.cat(case.keys),
        "v_buffer": torch.cat(case.values),
        "b_start_loc": table_arguments(case)["b_start_loc"],
    }


def decode_arguments(case):
    table = table_arguments(case)
    buffers = {name: table.pop(name) for name in ("k_buffer", "v_buffer")}
    hints = {"max_len_in_batch": 1, "other_kv_index": -5, "total_num_tokens": 0}  # all misleading
    return {"q": case.q, **buffers, "o": output_for(case), **table, **hints}


@pytest.mark.parametrize(
    ("dtype", "lengths", "options", "scoring"),
    [
        *((dtype, LENGTHS, (), {}) for dtype in DTYPES),
        (torch.float32, [(0, 4), (0, 2)], (), {}),
        (torch.float32, [(9, 4)], (0.4, 2.0), {"scale": 0.4, "logit_cap": 2.0}),
        (torch.float32, [(9, 4)], (None, 0), {}),
    ],
    ids=[*map(str, DTYPES), "no prefix", "scale and cap", "a cap of zero"],
)
def test_extend(backend, device, dtype, lengths, options, scoring):
    case = Case(lengths, device, dtype, page_size=1, value_width=24, gap=1)
    for _, page, row in case.new_tokens():  # these must come from k_extend and v_extend
        case.k_cache[page, row] = case.v_cache[page, row] = math.nan
    given = extend_arguments(case)
    with unchanged(case.q, case.k, case.v, *case.storage):
        assert extend_attention_fwd(*given.values(), *options) is None
    out, gaps = given["o_extend"], case.slots() < 0
    assert (out[gaps] == UNWRITTEN).all()
    out[gaps] = 0
    assert_out(out, case.attention(**scoring), roundings=3)  # the merge of two parts rounds too


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_redundant_attention(backend, device, dtype):
    case = Case(LENGTHS, device, dtype, page_size=1, value_width=24)
    given = redundant_arguments(case)
    with unchanged(given["k_buffer"], given["v_buffer"]):
        assert redundant_attention(*given.values()) is None
    assert_out(given["o_extend"], case.attention())


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_decode(backend, device, dtype):
    case = Case([(140, 1), (0, 1), (6, 1)], device, dtype, page_size=1, value_width=24)
    given = decode_arguments(case)
    with unchanged(case.q, *case.storage):
        assert decode_attention_fwd(*given.values()) is None
    assert_out(given["o"], case.attention())


def test_decode_of_no_tokens_is_zero(backend, device):
    case = Case([(0, 0), (4, 1)], device, page_size=1)
    case.q = randn(2, 4, 32, device=device)
    given = decode_arguments(case)
    decode_attention_fwd(**given)
    assert (given["o"][0] == 0).all()
    assert_out(given["o"][1:], attention(case.q[1:], case.keys[1], case.values[1]))


EXTEND = [(extend_attention_fwd, extend_arguments)]
DECODE = [(decode_attention_fwd, decode_arguments)]
REDUNDANT = [(redundant_attention, redundant_arguments)]
ALL = EXTEND + DECODE + REDUNDANT

SPOILED = [
    (ALL, "k_buffer", lambda k: k[:, None], ValueError, "k_buffer must be [slots, kv_heads"),
    (ALL, "v_buffer", lambda v: v.half(), TypeError, "v_buffer is torch.float16, but"),
    (ALL, "v_buffer", lambda v: v.to("meta"), ValueError, "v_buffer is on meta, but"),
    (ALL, "b_seq_len", lambda n: n.float(), TypeError, "b_seq_len must hold int32 or int64"),
    (EXTEND + REDUNDANT, "o_extend", lambda o: o[:1], ValueError, "tokens = 1, but q has 2"),
    (EXTEND + REDUNDANT, "b_seq_len", lambda n: n[:1], ValueError, "one entry for each request"),
    (EXTEND + DECODE, "b_req_idx", lambda i: i + 1, ValueError, "one of req_to_token's 3 rows"),
    (EXTEND + DECODE, "b_req_idx", lambda i: -i, ValueError, "one of req_to_token's 3 rows"),
    (EXTEND + DECODE, "b_req_idx", lambda i: i[:1], ValueError, "describes 1 requests"),
    (EXTEND + DECODE, "req_to_token", lambda t: t[0], ValueError, "must be [rows, tokens]"),
    (EXTEND + DECODE, "req_to_token", lambda _: None, TypeError, "req_to_token must be a tensor"),
    (EXTEND + DECODE, "req_to_token", lambda t: t[:, :4], ValueError, "hold only 4"),
    (EXTEND + DECODE, "req_to_token", lambda t: t + 99, ValueError, "of a cache of 12 pages"),
    (EXTEND, "k_extend", lambda k: k[:, :1], ValueError, "kv_heads = 2, but k_extend has 1"),
    (EXTEND, "b_seq_len_extend", lambda n: n + 9, ValueError, "b_seq_len_extend cannot exceed"),
    (EXTEND, "b_start_loc_extend", lambda s: s + 1, ValueError, "needs 3 tokens, but q has 2"),
    (DECODE, "b_seq_len", lambda n: n[:1], ValueError, "q holds 2 requests, but b_seq_len 1"),
    (DECODE, "o", lambda o: o.half(), TypeError, "o is torch.float16, but q is"),
    (REDUNDANT, "b_start_loc", lambda s: s + 1, ValueError, "page 10 of a cache of 10 pages"),
    (REDUNDANT, "b_seq_len_prefix", lambda n: n + 2, ValueError, "from 0 to b_seq_len"),
    (REDUNDANT, "b_seq_len_prefix", lambda n: -n, ValueError, "from 0 to b_seq_len"),
]


@pytest.mark.parametrize(
    ("functions", "name", "spoil", "error", "words"), SPOILED, ids=[row[-1] for row in SPOILED]
)
def test_a_refusal_leaves_the_output_alone(backend, device, functions, name, spoil, error, words):
    case = Case([(5, 1), (3, 1)], device, page_size=1)
    for function, arguments in functions:
        given = arguments(case)
        given[name] = spoil(given[name])
        with refused(error, words, given.get("o", given.get("o_extend"))):
            function(**given)


@pytest.mark.parametrize(
    ("dtype", "heads", "wanted"),
    [
        (torch.float8_e4m3fn, 8, True),
        (torch.float8_e5m2, 8, True),
        (torch.float16, 32, True),
        (torch.bfloat16, 32, True),
        (torch.float16, 24, False),
        (torch.float32, 64, False),
    ],
    ids=str,
)
def test_should_use_tensor_core(dtype, heads, wanted):
    assert should_use_tensor_core(dtype, heads, 8) is wanted


def test_should_use_tensor_core_refuses_no_heads():
    with refused(ValueError, "num_kv_heads must be a whole number of at least 1, not 0"):
        should_use_tensor_core(torch.float16, 8, 0)
