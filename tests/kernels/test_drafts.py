import math
import random

import pytest
import torch

from minikv.kernels import (
    assign_draft_slots,
    branch_layout,
    copy_rows,
    decode_attention,
    make_batch,
    make_row_table,
    store_kv,
)
from tests.kernels.draft_oracle import Round
from tests.oracle import assert_attention, attention, randn, refused, unchanged


def assert_round(device, seq_lens, branches, steps, page_size, dtype=torch.int32):
    wanted = Round(seq_lens, branches, steps, page_size)
    table = torch.tensor(wanted.before, dtype=dtype, device=device)
    fresh = torch.tensor(wanted.fresh, device=device)
    with unchanged(fresh):
        result = assign_draft_slots(table, seq_lens, fresh, branches, steps, page_size)
    assert table.tolist() == wanted.after
    assert [x.tolist() for x in result] == [wanted.slots, wanted.sources, wanted.targets]
    assert {(x.dtype, x.device) for x in result} == {(torch.int64, table.device)}


def test_a_branch_takes_the_fewest_whole_pages():
    for page_size in (1, 3, 4, 16):
        for seq_len in range(20):
            for branches, steps in [(1, 1), (1, 5), (3, 4), (4, 17)]:
                wanted = Round([seq_len], branches, steps, page_size)
                layout = branch_layout(seq_len, branches, steps, page_size)
                assert layout == (wanted.pages[0] * page_size, len(wanted.fresh))


def test_a_worked_example(backend, device):
    table = torch.tensor([[*range(4, 11), *[0] * 13]], dtype=torch.int32, device=device)
    slots, sources, targets = assign_draft_slots(table, [7], range(11, 24), 2, 5, 4)
    assert slots.tolist() == [[[11, 12, 13, 14, 15], [19, 20, 21, 22, 23]]]
    assert (sources.tolist(), targets.tolist()) == ([8, 9, 10], [16, 17, 18])
    assert table.tolist() == [list(range(4, 24))]


@pytest.mark.parametrize(
    ("branches", "steps", "page_size"), [(3, 2, 1), (1, 5, 4), (1, 1, 1), (2, 20, 3), (3, 2, 64)]
)
def test_one_layout_serves_every_shape(backend, device, branches, steps, page_size):
    assert_round(device, [7, 0, 63, 12], branches, steps, page_size, torch.int64)


def test_page_aligned_prefixes_are_compacted_though_nothing_is_copied(backend, device):
    assert_round(device, [8, 4, 0], 3, 5, 4)


def test_many_requests_do_not_race(backend, device):
    """A GPU gets more programs than it can run at once."""
    requests = 3000 if device.type == "cuda" else 30
    assert_round(device, random.Random(0).choices(range(24), k=requests), 3, 5, 4)


def test_no_requests(backend, device):
    table = torch.zeros(0, 8, dtype=torch.int32, device=device)
    assert [x.shape for x in assign_draft_slots(table, [], [], 2, 3, 4)] == [(0, 2, 3), (0,), (0,)]


def test_a_table_that_is_a_view_changes_in_place(backend, device):
    wanted = Round([7, 2], 2, 5, 4)
    memory = torch.full((2, len(wanted.before[0]), 2), -7, dtype=torch.int32, device=device)
    memory[..., 0] = torch.tensor(wanted.before)
    slots, _, _ = assign_draft_slots(memory[..., 0], [7, 2], wanted.fresh, 2, 5, 4)
    assert (memory[..., 0].tolist(), slots.tolist()) == (wanted.after, wanted.slots)
    assert (memory[..., 1] == -7).all()


def test_each_branch_attends_through_its_own_copy_of_the_last_page(backend, device):
    """The pool is NaN, so a last page that was shared and not copied spoils a branch."""
    caches = torch.full((2, 12, 4, 1, 32), math.nan, device=device)
    prefix_slots = torch.tensor([20, 21, 22, 23, 8, 9], device=device)
    prefix, drafts = randn(2, 6, 1, 32, device=device), randn(2, 3, 3, 1, 32, device=device, seed=1)
    store_kv(*prefix, *caches, prefix_slots)
    table = torch.zeros(1, 28, dtype=torch.int32, device=device)
    table[0, :6] = prefix_slots
    fresh = [10, 11] + [4 * page + row for page in (7, 0, 11, 3, 9) for row in range(4)]

    slots, sources, targets = assign_draft_slots(table, [6], fresh, 3, 3, 4)
    copy_rows(make_row_table(caches.flatten(1, 2)), targets, sources)
    store_kv(*drafts.flatten(1, 2), *caches, slots.flatten())

    q = randn(3, 2, 32, device=device, seed=2)
    batch = make_batch([[5, 2, 7], [5, 0, 11], [5, 3, 9]], [9] * 3, 4, device=device)
    out, lse = decode_attention(q, *caches, batch)
    for branch in range(3):
        expected = attention(q[branch, None], *torch.cat([prefix, drafts[:, branch]], dim=1))
        assert_attention((out[branch, None], lse[branch, None]), expected)


def test_branches_that_outgrow_the_row_are_refused(backend, device):
    table = torch.zeros(2, 128, dtype=torch.int32, device=device)
    with refused(ValueError, "Request 1 and its 4 branches need a row of 160 slots", table):
        assign_draft_slots(table, [4, 100], range(1, 121), 4, 3, 16)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"fresh": range(12)}, ValueError, "need 13 fresh slots, not 12"),
        ({"fresh": range(14)}, ValueError, "need 13 fresh slots, not 14"),
        ({"fresh": range(-1, 12)}, ValueError, "negative slot, -1"),
        ({"fresh": torch.ones(13)}, TypeError, "fresh must hold int32 or int64"),
        ({"seq_lens": [7, 7]}, ValueError, "1 requests, but seq_lens 2"),
        ({"seq_lens": [-1]}, ValueError, "seq_lens holds a negative number"),
        ({"branches": 0}, ValueError, "branches must be a whole number"),
        ({"token_table": torch.ones(1, 20)}, TypeError, "token_table must be int32 or int64"),
        ({"token_table": torch.arange(20)}, ValueError, "must be [requests, row_width]"),
        ({"backend": "cuda"}, ValueError, "backend must be"),
    ],
)
def test_refusals(device, change, error, words):
    table = torch.zeros(1, 20, dtype=torch.int32, device=device)
    good = {"token_table": table, "seq_lens": [7], "fresh": range(13), "branches": 2}
    with refused(error, words, table):
        assign_draft_slots(**good | change, steps=5, page_size=4)
