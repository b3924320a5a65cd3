"""Nothing is timed unless its result is right."""

import json
import math

import pytest
import torch

from minikv.bench import peers, suites, timing
from minikv.bench.machine import describe_machine
from minikv.bench.suites import WrongResultError, run_suites
from minikv.bench.timing import Timing
from minikv.bench.workloads import SHAPES, Shape, make_workload
from minikv.kernels.attention import ops as attention_ops
from minikv.kernels.store import launch as store
from tests.oracle import assert_out, attention, refused

SMALL = {
    "fill": [Shape(2, 80, 320, 2, 1, 32)],
    "decode": [Shape(2, 1, 330, 2, 1, 32)],
    "extend": [Shape(2, 80, 330, 2, 1, 32)],
}


@pytest.fixture(autouse=True)
def small_and_without_flashinfer(monkeypatch):
    monkeypatch.setattr(suites, "SHAPES", SMALL)
    monkeypatch.setattr(peers, "have_flashinfer", lambda device: False)


@pytest.fixture
def timed(monkeypatch):
    """The calls that were timed. The n-th is said to take n µs, or 10 n eagerly."""
    calls = []

    def time_call(call, device):
        calls.append(call)
        return Timing(len(calls), 10 * len(calls))

    monkeypatch.setattr(suites, "time_call", time_call)
    return calls


def test_a_real_run_makes_the_documented_json(device):
    record = {"machine": describe_machine(device), "rows": list(run_suites([*SMALL], device))}
    assert json.loads(json.dumps(record, allow_nan=False)) == record
    assert record["machine"]["torch"] == torch.__version__
    assert ("CPU" in record["machine"]["device"]) == (device.type == "cpu")
    assert [(row["suite"], row["peer"]) for row in record["rows"]] == [
        ("fill", "torch indexing"),
        ("fill", "plain copy"),
        ("decode", "torch SDPA, unpaged"),
        ("extend", "torch SDPA, unpaged"),
    ]
    for row in record["rows"]:
        assert row["case"].startswith("2 x ") and row["case"].endswith("heads 2/1, width 32")
        for field in ("ours_us", "peer_us", "ours_eager_us", "peer_eager_us"):
            assert 0 < row[field] < math.inf


def test_each_time_goes_in_its_own_field(backend, device, timed):
    rows = list(run_suites(["decode", "fill", "decode"], device))
    times = [(r["ours_us"], r["peer_us"], r["ours_eager_us"], r["peer_eager_us"]) for r in rows]
    assert times == [(1, 2, 10, 20), (3, 4, 30, 40), (3, 5, 30, 50)]
    assert {row["backend"] for row in rows} == {backend}


def test_an_unknown_suite_stops_the_run_before_it_starts(device, timed):
    with refused(ValueError, "There is no suite 'prefill'; choose from fill, decode, extend"):
        list(run_suites(["fill", "prefill"], device))
    assert timed == []


@pytest.mark.parametrize(
    ("suite", "written", "factor"),
    [("fill", 3, 1.05), ("decode", 4, 1.05), ("extend", 4, 1.05), ("extend", 4, math.nan)],
)
def test_a_wrong_kernel_is_refused(
    needs_triton, device, monkeypatch, timed, suite, written, factor
):
    """`written` is the place, among the launch's arguments, of a tensor that it writes."""
    ops = store if suite == "fill" else attention_ops
    launch = getattr(ops, f"launch_{suite}")

    def wrong_in_one_place(*arguments, **options):
        launch(*arguments, **options)
        arguments[written][-1, -1] *= factor

    monkeypatch.setenv("MINIKV_BACKEND", "triton")
    monkeypatch.setattr(ops, f"launch_{suite}", wrong_in_one_place)
    with refused(WrongResultError, "minikv "):
        list(run_suites([suite], device))
    assert timed == []


def test_a_peer_that_is_wrong_or_idle_is_refused(device, monkeypatch, timed):
    monkeypatch.setattr(peers, "causal_lower_right", lambda *_: None)
    with refused(WrongResultError, "torch SDPA, unpaged is off by"):
        list(run_suites(["extend"], device))
    monkeypatch.setattr(peers, "fill_peers", lambda work: {"an idler": lambda: None})
    with refused(WrongResultError, "an idler filled the cache wrongly"):
        list(run_suites(["fill"], device))
    assert timed == []


@pytest.mark.parametrize("suite", ["decode", "extend"])
def test_what_is_timed_is_attention_over_the_workload(device, timed, suite):
    list(run_suites([suite], device))
    shape = SMALL[suite][0] if device.type == "cuda" else SMALL[suite][0].shrunk()
    work = make_workload(shape, device)
    pages = work.batch.block_table[-1].long()
    k, v = (cache[pages].flatten(0, 1)[: shape.total] for cache in (work.k_cache, work.v_cache))
    assert_out(timed[0]()[-shape.new :], attention(work.q[-shape.new :], k, v, causal=True))


def test_the_work_done_counts_only_visible_keys():
    work = make_workload(Shape(2, 3, 5, 4, 2, 8), torch.device("cpu"))
    pairs, vector = 2 * (3 + 4 + 5), 8 * 4
    assert suites._work_done("extend", work) == {
        "bytes": (2 * 2 * 5 * 2 + 2 * 2 * 3 * 4) * vector,  # K and V, then q and the output
        "flops": pairs * 4 * 2 * (2 * 8),  # each head takes two products of width 8
    }


def test_shrinking_for_a_cpu_keeps_cases_apart_and_of_their_kind():
    for suite, shapes in SHAPES.items():
        shrunk = [shape.shrunk() for shape in shapes]
        assert len(set(map(str, shrunk))) == len(shapes), suite
        assert [shape.new > 1 for shape in shrunk] == [shape.new > 1 for shape in shapes], suite


def test_a_time_is_the_median_after_warming_up(monkeypatch):
    seconds, clock = iter([9.0] + [2.0, 50.0] + [2.0] * 100), [0.0]

    def call():
        clock[0] += next(seconds)

    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])
    assert timing.time_call(call, torch.device("cpu")) == (2e6, 2e6)
