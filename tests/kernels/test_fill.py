"""fill_kv_cache and store_kv write the new tokens, bit for bit, and nothing else."""

import pytest
import torch

from minikv.kernels import fill_kv_cache, make_batch, store_kv
from tests.oracle import Case, same_bits, strided, unchanged

pytestmark = pytest.mark.usefixtures("backend")

# From mid-page, from a page's start, nothing new, up to a page's end, and more than one tile.
LENGTHS = [(5, 30), (48, 1), (7, 0), (0, 48), (20, 135)]
LAYOUTS = pytest.mark.parametrize(
    ("dtype", "page_size"),
    [(torch.float32, 1), (torch.float16, 3), (torch.bfloat16, 16), (torch.float32, 64)],
    ids=str,
)


@LAYOUTS
def test_fill(device, dtype, page_size):
    case = Case(LENGTHS, device, dtype, page_size=page_size, width=40, value_width=24, gap=2)
    with case.expecting_fill(), unchanged(case.k, case.v):
        assert fill_kv_cache(case.k, case.v, *case.caches, case.batch) is None


@LAYOUTS
def test_store(device, dtype, page_size):
    case = Case(LENGTHS, device, dtype, page_size=page_size, width=40, value_width=24, gap=2)
    with case.expecting_fill(), unchanged(case.k, case.v):
        assert store_kv(case.k, case.v, *case.caches, case.slots()) is None


def test_fill_one_token_a_request(device):
    case = Case([(0, 1), (15, 1), (16, 1), (9, 0)], device)
    with case.expecting_fill():
        fill_kv_cache(case.k, case.v, *case.caches, case.batch)


def test_fill_requests_listed_out_of_packing_order(device):
    case = Case([(3, 5), (17, 2), (0, 9)], device)
    lists = (case.seq_lens[::-1], 16, case.query_lens[::-1], case.starts[::-1])
    with case.expecting_fill():
        fill_kv_cache(case.k, case.v, *case.caches, make_batch(case.table.flip(0), *lists))


def test_store_reads_strided_slots(device):
    case = Case([(3, 5), (17, 2)], device)
    with case.expecting_fill():
        store_kv(case.k, case.v, *case.caches, case.slots().repeat_interleave(2)[::2])


@pytest.mark.parametrize("through", ["batch", "slots"])
def test_writes_follow_every_stride(device, through):
    case = Case([(5, 14), (0, 3)], device, page_size=3)
    caches = [strided(cache) for cache in case.caches]
    for _, page, row in case.new_tokens():
        caches[0][page, row] = caches[1][page, row] = 7
    write, where = (fill_kv_cache, case.batch) if through == "batch" else (store_kv, case.slots())
    write(strided(case.k), strided(case.v), *caches, where)
    assert same_bits(caches[0], case.k_cache)
    assert same_bits(caches[1], case.v_cache)
    assert caches[0]._base[..., 0].isnan().all()
