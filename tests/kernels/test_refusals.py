"""Bad arguments get one sentence, before anything is written."""

import inspect
import math

import pytest
import torch

from minikv import kernels
from minikv.kernels import make_batch, validate
from tests.oracle import Case, randn, refused, unchanged

FILL, STORE = [kernels.fill_kv_cache], [kernels.store_kv]
DECODE, DENSE = [kernels.decode_attention], [kernels.attention_with_lse]
MERGE = [kernels.merge_attention]
WRITES, ATTENDS = FILL + STORE, [*DECODE, kernels.extend_attention]
PAGED = FILL + ATTENDS


def batch_of(*arguments):
    return lambda batch: make_batch(*arguments, device=batch.seq_lens.device)


# Operations, the argument, how to spoil it, the error, and words from its message.
SPOILED = [
    (WRITES, "k", lambda k: k[0], ValueError, "k must be [tokens, kv_heads, key_width], not"),
    (WRITES, "k", lambda k: k.tolist(), TypeError, "k must be a tensor, not list"),
    (WRITES, "k", lambda k: k.double(), TypeError, "float16 or bfloat16, not torch.float64"),
    (WRITES, "v", lambda v: v[:1], ValueError, "v has tokens = 1, but k has 2"),
    (WRITES, "v", lambda v: v[..., :8], ValueError, "v_cache has value_width = 32, but v has 8"),
    (WRITES + ATTENDS, "v_cache", lambda c: c.half(), TypeError, "v_cache is torch.float16, but"),
    (WRITES + ATTENDS, "v_cache", lambda c: c.to("meta"), ValueError, "v_cache is on meta, but"),
    (WRITES + ATTENDS, "v_cache", lambda c: c[1:], ValueError, "pages = 4, but k_cache has 5"),
    (WRITES + ATTENDS, "k_cache", lambda c: c[0], ValueError, "k_cache must be [pages, page_size"),
    (PAGED, "batch", lambda b: b.block_table, TypeError, "batch must come from make_batch"),
    (PAGED, "batch", batch_of([[0]], [3], 8), ValueError, "page size 8, but the cache 16"),
    (PAGED, "batch", batch_of([[5]], [3], 16), ValueError, "uses page 5 of a cache of 5 pages"),
    (PAGED, "batch", batch_of([[2**32]], [3], 16), ValueError, "uses page 4294967296 of a cache"),
    (PAGED, "batch", batch_of([[0]], [3], 16, [1], [2]), ValueError, "needs 3 tokens, but"),
    (PAGED, "batch", lambda _: make_batch([[0]], [3], 16, device="meta"), ValueError, "on meta"),
    (FILL, "batch", batch_of([[0]], [1], 16, [2]), ValueError, "seq_lens includes the new"),
    (DECODE, "batch", batch_of([[0]], [3], 16, [2]), ValueError, "one new token a request, not 2"),
    (STORE, "slots", lambda s: s.tolist(), TypeError, "slots must be a tensor, not list"),
    (STORE, "slots", lambda s: s.float(), TypeError, "slots must be int32 or int64"),
    (STORE, "slots", lambda s: s[:1], ValueError, "slots must be [2], one for each token"),
    (STORE, "slots", lambda s: s.to("meta"), ValueError, "slots is on meta"),
    (ATTENDS + DENSE, "q", lambda q: q[..., :3, :], ValueError, "3 query heads cannot be shared"),
    (ATTENDS + DENSE, "q", lambda q: q[..., :0, :], ValueError, "q has heads = 0"),
    (ATTENDS + DENSE, "q", lambda q: q[..., :8], ValueError, "key_width = 32, but q has 8"),
    (ATTENDS + DENSE, "scale", lambda _: math.nan, ValueError, "scale must be a finite number"),
    (ATTENDS + DENSE, "scale", lambda _: "1", ValueError, "a finite number, not '1'"),
    (ATTENDS + DENSE, "logit_cap", lambda _: "1", ValueError, "a positive number or None, not '1'"),
    (ATTENDS + DENSE, "logit_cap", lambda _: 0, ValueError, "logit_cap must be a positive number"),
    (DECODE, "num_splits", lambda _: 0, ValueError, "num_splits must be from 1 to 64, not 0"),
    (DECODE, "num_splits", lambda _: 65, ValueError, "num_splits must be from 1 to 64, not 65"),
    (DECODE, "num_splits", lambda _: 1.5, ValueError, "num_splits must be from 1 to 64, not 1.5"),
    (DENSE, "v", lambda v: v[:, :1], ValueError, "v has keys = 1, but k has 2"),
    (MERGE, "out_a", lambda o: o.tolist(), TypeError, "out_a must be a tensor, not list"),
    (MERGE, "out_b", lambda o: o[:1], ValueError, "out_b has axis 0 = 1, but out_a has 2"),
    (MERGE, "lse_a", lambda lse: lse.T, ValueError, "lse_a must be [2, 4], not [4, 2]"),
    (MERGE, "lse_a", lambda _: None, TypeError, "lse_a must be a tensor, not NoneType"),
    (MERGE, "lse_b", lambda lse: lse.half(), TypeError, "lse_b must be float32"),
    (MERGE, "lse_b", lambda lse: lse.to("meta"), ValueError, "lse_b is on meta"),
    (PAGED + STORE + DENSE + MERGE, "backend", lambda _: "cuda", ValueError, "not 'cuda'"),
]


@pytest.fixture
def case(device):
    case = Case([(20, 1), (3, 1)], device)
    case.k, case.v = case.k + 1, case.v + 1  # so that a write would show
    return case


def good_arguments(operation, case):
    known = {**vars(case), "slots": case.slots(), "out_a": case.q, "out_b": case.q}
    known |= dict.fromkeys(["lse_a", "lse_b"], case.q[..., 0])
    if operation in DENSE:
        known |= {name: known[name][None] for name in "qkv"}
    return {name: known[name] for name in inspect.signature(operation).parameters if name in known}


@pytest.mark.parametrize(
    ("operations", "name", "spoil", "error", "words"), SPOILED, ids=[row[-1] for row in SPOILED]
)
def test_a_bad_argument(backend, case, operations, name, spoil, error, words):
    for operation in operations:
        arguments = good_arguments(operation, case)
        arguments[name] = spoil(arguments.get(name))
        with refused(error, words, *case.storage):
            operation(**arguments)


def test_a_slot_beyond_the_cache_is_refused_on_a_cpu_and_skipped_on_a_gpu(backend, device, case):
    slots = torch.tensor([80, 81], device=device)
    outside = refused(ValueError, "Slot 81 is outside a cache of 80 slots", *case.storage)
    with outside if device.type == "cpu" else unchanged(*case.storage):
        kernels.store_kv(case.k, case.v, *case.caches, slots)


def test_bfloat16_on_a_card_without_it(device, monkeypatch):
    monkeypatch.setattr(validate, "has_bfloat16", lambda device: False)
    x = randn(1, 2, 2, 16, device=device, dtype=torch.bfloat16)
    with refused(TypeError, "This GPU has no bfloat16; use float16"):
        kernels.attention_with_lse(x, x, x)
