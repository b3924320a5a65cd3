import random
from dataclasses import replace

import pytest
import torch

from minikv.kernels import copy_rows, make_row_table, runtime
from minikv.kernels.copy import launch
from minikv.kernels.copy.kernel import copy_rows_kernel
from minikv.kernels.copy.launch import launch_copy
from minikv.kernels.copy.reference import copy_rows_twin
from tests.kernels.draft_oracle import expecting_copy, random_bytes
from tests.oracle import refused, unchanged


@pytest.mark.parametrize("count", [1, 256, 600])
def test_an_overlapping_move_and_back(backend, device, count):
    tensors = [random_bytes(602, 1000, device, seed) for seed in range(2)]
    table, low, high = make_row_table(tensors), range(count), range(1, count + 1)
    for targets, sources in [(high, low), (low, high)]:
        with expecting_copy(tensors, targets, sources):
            copy_rows(table, targets, sources)


@pytest.mark.parametrize("count", [40, 300])
@pytest.mark.parametrize("odd_bytes", [16, 7])
def test_any_dtypes_and_row_sizes(backend, device, count, odd_bytes):
    """Random bits include NaNs, which must move unchanged."""
    tensors = [
        random_bytes(310, 2048, device).view(torch.bfloat16).view(310, 8, 128),
        random_bytes(310, 48, device).view(torch.float8_e4m3fn),
        random_bytes(310, 16, device).view(torch.uint64),
        random_bytes(310, odd_bytes, device),
    ]
    generator = random.Random(count)
    targets, sources = generator.sample(range(310), count), generator.choices(range(310), k=count)
    every_other = torch.tensor(targets, device=device).repeat_interleave(2)[::2]
    narrow = torch.tensor(sources, dtype=torch.int32, device=device)
    with expecting_copy(tensors, targets, sources), unchanged(every_other, narrow):
        copy_rows(make_row_table(tensors), every_other, narrow)


def test_tensors_at_odd_addresses_and_their_neighbours(backend, device):
    memory = random_bytes(1, 200, device)[0]
    tensors = [memory[3:67].view(4, 16), memory[100:104]]
    with (
        expecting_copy(tensors, [0, 3], [3, 0]),
        unchanged(memory[:3], memory[67:100], memory[104:]),
    ):
        copy_rows(make_row_table(tensors), [0, 3], [3, 0])


@pytest.mark.parametrize("scratch", [2 * 300 * 16, 1])
def test_buffers_take_turns_when_scratch_is_short(needs_triton, device, monkeypatch, scratch):
    monkeypatch.setattr(launch, "MAX_SCRATCH", scratch)
    tensors = [random_bytes(300, 16, device, seed) for seed in range(3)]
    with expecting_copy(tensors, range(300), range(299, -1, -1)):
        copy_rows(make_row_table(tensors), range(300), range(299, -1, -1), backend="triton")


def test_an_empty_list_moves_nothing(backend, device):
    tensor = random_bytes(4, 16, device)
    with unchanged(tensor):
        copy_rows(make_row_table([tensor]), [], [])


@pytest.mark.parametrize("good", [0, 2, 300])
@pytest.mark.parametrize("mover", ["twin", "kernel"])
def test_unchecked_pairs_out_of_range_are_skipped(request, device, mover, good):
    """Only a GPU's lists go unchecked, so this starts behind the check."""
    memory = random_bytes(303, 16, device)
    table = make_row_table([memory[1:-1]])
    targets = torch.tensor([-1, 301, 300, 300, *range(good)], device=device)
    sources = torch.tensor([0, 0, -1, 301, *range(1, good + 1)], device=device)
    with expecting_copy([memory], range(1, good + 1), range(2, good + 2)):
        if mover == "twin":
            copy_rows_twin(table.tensors, targets, sources)
        else:
            request.getfixturevalue("needs_triton")
            launch_copy(table.buffers, table.widest, targets, sources, copy_rows_kernel)


@pytest.mark.gpu
@pytest.mark.parametrize("count", [256, 600])
def test_a_graph_can_capture_the_copy_and_no_replay_races(backend, device, count):
    tensors = [random_bytes(count, 2048, device, seed) for seed in range(64)]
    table, targets = make_row_table(tensors), torch.arange(count, device=device)
    sources = targets.roll(1)
    copy_rows(table, targets, sources)  # compiles
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # waiting for the device would raise here
        copy_rows(table, targets, sources)
    with expecting_copy(tensors, range(count), targets.roll(20).tolist()):
        for _ in range(20):
            graph.replay()


@pytest.mark.parametrize(
    ("targets", "sources", "error", "words"),
    [
        ([0, 4], [1, 2], ValueError, "targets names row 4, which"),
        ([0, 1], [1, -1], ValueError, "sources names row -1, which"),
        ([0, 2, 2], [1, 1, 3], ValueError, "targets names row 2 more than once"),
        ([0, 1], [1], ValueError, "2 targets, but 1 sources"),
        ([0.0], [1], TypeError, "targets must hold int32 or int64"),
        ([0], [[1]], ValueError, "sources must have 1 dimension"),
        ([0], torch.tensor([1], device="meta"), ValueError, "sources must be on the CPU or on"),
    ],
)
def test_bad_lists_are_refused(device, targets, sources, error, words):
    tensor = random_bytes(4, 16, device)
    with refused(error, words, tensor):
        copy_rows(make_row_table([tensor]), targets, sources)


def test_bad_tables_are_refused():
    x = torch.zeros(4, 6)
    for tensors, error, words in [
        ([], ValueError, "at least one tensor"),
        ([x, None], TypeError, "Tensor 1 must be a tensor"),
        ([x, x.to("meta")], ValueError, "Tensor 1 is on meta"),
        ([x, torch.zeros(5, 6)], ValueError, "Tensor 1 has 5 rows, but tensor 0 has 4"),
        ([x[:, :3]], ValueError, "must be contiguous"),
        ([x[:, :0]], ValueError, "not empty, not [4, 0]"),
        ([x[0, 0]], ValueError, "must be [rows, ...]"),
        ([x[1:], x[:3]], ValueError, "share memory"),
    ]:
        with refused(error, words):
            make_row_table(tensors)
    with refused(TypeError, "table must come from make_row_table"):
        copy_rows([x], [0], [1])


@pytest.fixture
def guard(needs_triton):
    if not runtime.INTERPRETED:
        pytest.skip("needs Triton's interpreter")
    from minikv.course.checking import guard

    assert guard.install()
    return guard


def test_the_guard_follows_a_pointer_table(guard):
    memory = random_bytes(5, 16, "cpu")
    table = make_row_table([memory[:4]])
    with guard.recording() as log:
        copy_rows(table, [0], [3], backend="triton")
    assert log[-1].region.name == "buffers.pointers[0]"
    assert log[-1].offsets.tolist() == list(range(16))

    too_tall = replace(table, buffers=table.buffers._replace(num_rows=5))
    with (
        unchanged(memory),
        pytest.raises(Exception, match=r"store outside `buffers.pointers\[0\]`"),
    ):
        copy_rows(too_tall, [4], [0], backend="triton")


def test_the_guard_lets_raw_addresses_through(guard):
    tensor = random_bytes(4, 16, "cpu")
    table = make_row_table([tensor])
    del table.buffers.pointers.pointees
    with expecting_copy([tensor], [0], [3]):
        copy_rows(table, [0], [3], backend="triton")
