import pytest
import torch

from minikv.compat.sglang import (
    assign_draft_cache_locs,
    copy_all_layer_kv_cache_tiled,
    next_power_of_2,
)
from minikv.kernels import BackendError, runtime
from tests.kernels.draft_oracle import Round, expecting_copy, random_bytes
from tests.oracle import refused, unchanged


def draft_arguments(wanted, seq_lens, topk, steps, page_size, device, dtype=torch.int64):
    """The requests take the table's rows in reverse, and leave row 0 unused."""

    def tensor(values, dtype=torch.int32):
        return torch.tensor(values, dtype=dtype, device=device)

    width, copies = len(wanted.before[0]), len(wanted.sources)
    return {
        "req_pool_indices": tensor(range(len(seq_lens), 0, -1)),
        "req_to_token": tensor([[-1] * width, *reversed(wanted.before)]),
        "seq_lens": tensor(seq_lens),
        "extend_lens": tensor(wanted.fresh_lens),
        "num_new_pages_per_topk": tensor(wanted.pages),
        "out_cache_loc": tensor(wanted.fresh, dtype),
        "source_cache_loc": tensor([-1] * (copies + 1)),
        "target_cache_loc": tensor([-1] * (copies + 1)),
        "last_page_lens_cumsum": (tensor(seq_lens) % page_size).cumsum(0),
        "duplicate_cache_len": copies,
        "pool_len": width,
        "topk": topk,
        "speculative_num_steps": steps,
        "page_size": page_size,
        "bs_upper": next_power_of_2(len(seq_lens)),
        "iter_upper": next_power_of_2(steps + page_size),
    }


def assert_assigned(given, wanted):
    slots = torch.tensor(wanted.slots).flatten().tolist()
    assert given["out_cache_loc"].tolist() == slots + wanted.fresh[len(slots) :]
    assert given["req_to_token"].tolist() == [[-1] * given["pool_len"], *reversed(wanted.after)]


def test_next_power_of_2():
    assert list(map(next_power_of_2, [-3, 0, 1, 2, 3, 64, 65])) == [1, 1, 1, 2, 4, 64, 128]


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("seq_lens", [[8, 7, 5, 0, 2], [8, 4]], ids=["ragged", "aligned"])
def test_branches_get_their_own_pages(backend, device, seq_lens, dtype):
    wanted = Round(seq_lens, 3, 5, 4)
    given = draft_arguments(wanted, seq_lens, 3, 5, 4, device, dtype)
    assign_draft_cache_locs[(len(seq_lens),)](*given.values())
    assert_assigned(given, wanted)
    assert given["source_cache_loc"].tolist() == [*wanted.sources, -1]
    assert given["target_cache_loc"].tolist() == [*wanted.targets, -1]


@pytest.mark.parametrize(("topk", "page_size"), [(3, 1), (1, 4)])
def test_without_shared_pages_nothing_is_padded_or_copied(backend, device, topk, page_size):
    wanted = Round([6, 9], topk, 5, page_size, whole_pages=False)
    given = draft_arguments(wanted, [6, 9], topk, 5, page_size, device)
    unread = ["extend_lens", "num_new_pages_per_topk", "last_page_lens_cumsum"]
    given |= dict.fromkeys([*unread, "source_cache_loc", "target_cache_loc"])
    assign_draft_cache_locs[(2,)](**given)
    assert_assigned(given, wanted)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"extend_lens": torch.tensor([14, 14])}, ValueError, "need a row of 21 slots"),
        ({"num_new_pages_per_topk": torch.tensor([3, 2])}, ValueError, "need a row of 24 slots"),
        ({"pool_len": 64}, ValueError, "pool_len must be req_to_token's row width, 20"),
        ({"req_pool_indices": torch.tensor([1, 1])}, ValueError, "must name distinct rows"),
        ({"req_pool_indices": torch.tensor([1, 3])}, ValueError, "among req_to_token's 3"),
        ({"req_pool_indices": torch.tensor([1, -1])}, ValueError, "holds a negative number"),
        ({"seq_lens": torch.tensor([7])}, ValueError, "The grid has 2 requests, but seq_lens 1"),
        ({"out_cache_loc": torch.arange(26)}, ValueError, "out_cache_loc must hold 27 slots"),
        ({"target_cache_loc": torch.arange(4)}, ValueError, "target_cache_loc must hold 5 slots"),
        ({"source_cache_loc": None}, TypeError, "source_cache_loc must be a tensor"),
    ],
)
def test_a_bad_assignment_is_refused(device, change, error, words):
    given = draft_arguments(Round([7, 2], 2, 5, 4), [7, 2], 2, 5, 4, device) | change
    with refused(error, words, given["req_to_token"], given["out_cache_loc"]):
        assign_draft_cache_locs[(2,)](**given)


def raw_table(tensors):
    addresses, device = [tensor.data_ptr() for tensor in tensors], tensors[0].device
    return (
        torch.tensor(addresses, dtype=torch.uint64, device=device).view(2, -1),
        torch.tensor([tensor[0].nbytes for tensor in tensors], device=device),
    )


@pytest.mark.parametrize(("grid", "count"), [((4,), 0), ((4,), 5), ((4, 8), 300)], ids=str)
def test_whole_rows_move_as_if_from_a_snapshot(needs_triton, device, grid, count):
    tensors = [random_bytes(602, size, device, seed) for seed, size in enumerate([1000, 8] * 2)]
    sources = torch.arange(601, dtype=torch.int32, device=device)
    with expecting_copy(tensors, range(1, count + 1), range(count)), unchanged(sources):
        copy_all_layer_kv_cache_tiled[grid](
            *raw_table(tensors), sources + 1, sources, count, next_power_of_2(count), 128
        )


def test_a_bad_copy_is_refused(needs_triton, device):
    tensors = [random_bytes(4, 16, device, seed) for seed in range(2)]
    pointers, strides = raw_table(tensors)
    rows = torch.tensor([0, 1], device=device)

    def launch(grid=(2,), pointers=pointers, strides=strides, targets=rows, count=2):
        copy_all_layer_kv_cache_tiled[grid](pointers, strides, targets, rows + 1, count, 2, 128)

    for change, error, words in [
        ({"grid": 2}, TypeError, "The grid must be a tuple"),
        ({"grid": (3,)}, ValueError, "must list the grid's 3 buffers"),
        ({"pointers": pointers.view(torch.int64)}, TypeError, "data_ptrs must be uint64"),
        ({"strides": strides * 0}, ValueError, "a stride of at least 1 byte"),
        ({"targets": rows * 0}, ValueError, "row 0 more than once"),
        ({"targets": rows - 1}, ValueError, "names row -1"),
        ({"count": 3}, ValueError, "must hold 3 slots, but has 2"),
    ]:
        with refused(error, words, *tensors):
            launch(**change)


def test_without_triton_slots_are_assigned_but_addresses_are_refused(device, monkeypatch):
    monkeypatch.setattr(runtime, "HAVE_TRITON", False)
    wanted = Round([7, 2], 2, 5, 4)
    given = draft_arguments(wanted, [7, 2], 2, 5, 4, device)
    assign_draft_cache_locs[(2,)](**given)
    assert_assigned(given, wanted)

    tensors = [random_bytes(4, 16, device, seed) for seed in range(2)]
    rows = torch.tensor([0], device=device)
    with refused(BackendError, "Only Triton can follow raw addresses, but Triton is not", *tensors):
        copy_all_layer_kv_cache_tiled[(2,)](*raw_table(tensors), rows, rows + 1, 1, 1, 128)
