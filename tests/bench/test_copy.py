import pytest

from minikv.bench import copy
from minikv.bench.suites import WrongResultError, run_suites
from minikv.bench.timing import Timing
from tests.oracle import refused


@pytest.fixture
def timed(monkeypatch):
    """The calls that were timed. The n-th is said to take n µs, or 10 n eagerly."""
    calls = []

    def time_call(call, device):
        calls.append(call)
        return Timing(len(calls), 10 * len(calls))

    monkeypatch.setattr(copy, "time_call", time_call)
    return calls


def test_the_row_sets_one_launch_beside_torch_indexing(backend, device, timed):
    (row,) = run_suites(["copy"], device)
    assert (row["suite"], row["peer"], row["backend"]) == ("copy", "torch indexing", backend)
    assert [call.__name__ for call in timed] == ["ours", "layer_by_layer"]
    assert (row["ours_us"], row["peer_us"]) == (1, 2)
    layers, rows, itemsize = (32, 256, 2) if device.type == "cuda" else (4, 16, 4)
    assert row["case"] == f"{layers} layers x {rows} rows of 8 x 128"
    assert row["bytes"] == 2 * (2 * layers * rows * 8 * 128 * itemsize)


def test_a_copy_that_ignores_overlap_is_not_timed(device, monkeypatch, timed):
    def last_row_first(table, targets, sources):
        for target, source in zip(targets.tolist()[::-1], sources.tolist()[::-1], strict=True):
            for tensor in table.tensors:
                tensor[target] = tensor[source]

    monkeypatch.setattr(copy, "copy_rows", last_row_first)
    with refused(WrongResultError, "minikv moved the rows wrongly"):
        list(run_suites(["copy"], device))
    assert timed == []
