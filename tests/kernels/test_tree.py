import math
import random

import pytest
import torch

from minikv.kernels import make_batch, tree_attention
from minikv.kernels.attention import reference
from minikv.kernels.attention.steps import tree_step
from minikv.kernels.runtime import tl, triton
from tests.oracle import Case, assert_attention, attention, refused, unchanged


def random_tree(size, device, seed=0):
    """Return the mask in which each node sees itself and its ancestors."""
    choose = random.Random(seed).randrange
    mask = torch.eye(size, dtype=torch.bool)
    for node in range(1, size):
        mask[node] |= mask[choose(node)]
    return mask.to(device)


def expected_attention(case, mask, **scoring):
    """Attend from each node alone, over just the keys that it may see."""
    whole = attention(case.q.nan_to_num(), case.k[:0], case.v[:0])
    for start, keys, values in zip(case.starts, case.keys, case.values, strict=True):
        for node, row in enumerate(mask):
            seen = torch.cat([row.new_ones(len(keys) - len(mask)), row])
            part = attention(case.q[start + node, None], keys[seen], values[seen], **scoring)
            for field, piece in zip(whole, part, strict=True):
                field[start + node] = piece[0]
    return whole


@pytest.mark.parametrize(
    ("dtype", "page_size", "size", "histories", "heads", "width"),
    [
        (torch.float32, 4, 7, [0, 121, 125, 127, 128, 255], 1, 32),
        (torch.float16, 1, 23, [120, 3], 3, 64),  # one node's heads straddle two tiles of rows
        (torch.bfloat16, 16, 16, [250], 4, 128),
        (torch.float32, 16, 140, [125], 1, 32),  # the tree covers a whole tile of keys
        (torch.float32, 4, 1, [0, 127, 128], 1, 32),
    ],
    ids=str,
)
def test_random_trees_across_tile_edges(
    backend, device, dtype, page_size, size, histories, heads, width
):
    sizes = {"page_size": page_size, "heads": heads, "kv_heads": 1, "width": width}
    case = Case([(history, size) for history in histories], device, dtype, gap=1, **sizes)
    mask = random_tree(size, device)
    with unchanged(case.q, mask, *case.storage):
        result = tree_attention(case.q, *case.caches, case.batch, mask)
    assert_attention(result, expected_attention(case, mask))


def test_a_chain_is_causal_attention(backend, device):
    case = Case([(9, 5)], device)
    chain = torch.ones(5, 5, dtype=torch.bool, device=device).tril()
    result = tree_attention(case.q, *case.caches, case.batch, chain, scale=0.3)
    assert_attention(result, case.attention(scale=0.3))


def test_a_mask_need_not_be_contiguous(backend, device):
    case, mask = Case([(9, 6)], device), random_tree(6, device)
    result = tree_attention(case.q, *case.caches, case.batch, mask.T.contiguous().T)
    assert_attention(result, expected_attention(case, mask))


def test_the_twin_takes_a_large_tree_in_pieces(device, monkeypatch):
    monkeypatch.setattr(reference, "MAX_SCORES", 1000)
    case, mask = Case([(20, 31)], device), random_tree(31, device)
    result = tree_attention(case.q, *case.caches, case.batch, mask, backend="torch")
    assert_attention(result, expected_attention(case, mask))


@triton.jit
def call_tree_step(mask, out, size, history):
    rows, columns = tl.arange(0, 4), tl.arange(0, 8)
    visible = tree_step(mask, size, rows, columns, history)
    tl.store(out + rows[:, None] * 8 + columns[None, :], visible.to(tl.int32))


def test_the_step_reads_nothing_for_padding_or_missing_positions(needs_triton, device):
    """The matrix lies among True, so a read outside it would show."""
    memory = torch.ones(64, dtype=torch.bool, device=device)
    memory[16:25] = torch.tensor([1, 0, 0, 1, 1, 0, 1, 0, 1])
    out = torch.empty(4, 8, dtype=torch.int32, device=device)
    call_tree_step[(1,)](memory[16:25], out, 3, 2)
    assert out.tolist() == [
        [1, 1, 1, 0, 0, 0, 0, 0],
        [1, 1, 1, 1, 0, 0, 0, 0],
        [1, 1, 1, 0, 1, 0, 0, 0],
        [1, 1, 0, 0, 0, 0, 0, 0],
    ]


def test_refusals(device):
    case, mask = Case([(5, 3), (2, 3)], device), random_tree(3, device)

    def attend(mask=mask, batch=case.batch, **options):
        tree_attention(case.q, *case.caches, batch, mask, **options)

    with refused(TypeError, "mask must be a tensor"):
        attend(mask.tolist())
    with refused(TypeError, "mask must be bool"):
        attend(mask.int())
    with refused(ValueError, "mask must be [size, size], not [2, 3]"):
        attend(mask[:2])
    with refused(ValueError, "mask is on meta"):
        attend(mask.to("meta"))
    with refused(ValueError, "scale must be a finite number"):
        attend(scale=math.nan)
    for new in ([3, 2], [4, 2]):
        with refused(ValueError, "every request must have 3"):
            attend(batch=make_batch(case.table, [8, 5], 16, new))
    with refused(ValueError, "more new tokens than tokens"):
        attend(batch=make_batch(case.table, [8, 2], 16, [3, 3]))


def test_a_mask_that_looks_ahead_is_refused_on_the_host():
    case = Case([(5, 3)], torch.device("cpu"))
    with refused(ValueError, "parents must precede children"):
        tree_attention(case.q, *case.caches, case.batch, torch.ones(3, 3, dtype=torch.bool))


@pytest.mark.gpu
def test_a_mask_that_looks_ahead_is_cut_on_a_gpu(backend, device):
    case, mask = Case([(9, 5)], device), torch.ones(5, 5, dtype=torch.bool, device=device)
    assert_attention(tree_attention(case.q, *case.caches, case.batch, mask), case.attention())
