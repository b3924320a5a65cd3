import pytest
import torch

from minikv.compat.lmdeploy import fill_kv_cache
from tests.oracle import Case, refused, unchanged

pytestmark = pytest.mark.usefixtures("backend")


def arguments(case, index_type=torch.int64):
    def indices(values):
        return torch.tensor(values, dtype=index_type, device=case.device)

    return {
        "k_states": case.k,
        "v_states": case.v,
        "k_caches": case.k_cache,
        "v_caches": case.v_cache,
        "q_start_loc": indices(case.starts),
        "q_seq_length": indices(case.query_lens),
        "kv_seq_length": indices(case.seq_lens),
        "max_q_seq_length": max(case.query_lens),
        "block_offsets": case.table.to(index_type),
    }


@pytest.mark.parametrize(
    ("dtype", "index_type"),
    [(torch.float32, torch.int64), (torch.float16, torch.int32), (torch.bfloat16, torch.int64)],
    ids=str,
)
def test_only_the_new_tokens_are_written(device, dtype, index_type):
    """One request starts a block, one has nothing new, and one exactly fills its table row."""
    lengths = [(16, 1), (5, 30), (7, 0), (47, 1)]
    case = Case(lengths, device, dtype, kv_heads=3, width=40, value_width=24, gap=2)
    with case.expecting_fill(), unchanged(case.k, case.v):
        assert fill_kv_cache(*arguments(case, index_type).values()) is None


def test_too_small_a_maximum_drops_no_token(device):
    case = Case([(3, 140)], device)
    with case.expecting_fill():
        fill_kv_cache(**arguments(case) | {"max_q_seq_length": 1})


@pytest.mark.parametrize(
    ("name", "spoil", "error", "words"),
    [
        ("k_caches", lambda c: c[0], ValueError, "k_caches must be [blocks, block_size, heads"),
        ("k_caches", lambda _: None, TypeError, "k_caches must be a tensor, not NoneType"),
        ("v_states", lambda v: v.half(), TypeError, "is torch.float16, but"),
        ("v_caches", lambda c: c.to("meta"), ValueError, "is on meta, but"),
        ("kv_seq_length", lambda n: n + 40, ValueError, "63 tokens, but its 3 table entries"),
        ("kv_seq_length", lambda n: n * 0, ValueError, "more new tokens than tokens"),
        ("q_start_loc", lambda s: s + 1, ValueError, "needs 6 tokens, but"),
        ("q_seq_length", lambda n: n.float(), TypeError, "must hold int32 or int64"),
        ("block_offsets", lambda t: t + 9, ValueError, "of a cache of 5 pages"),
    ],
)
def test_refusals(device, name, spoil, error, words):
    case = Case([(20, 3), (3, 2)], device)
    case.k, case.v = case.k + 1, case.v + 1  # so that a write would show
    good = arguments(case)
    with refused(error, words, *case.storage):
        fill_kv_cache(**good | {name: spoil(good[name])})
