"""Every rung of the ladder is attention, and is timed under its own name."""

import pytest

from minikv.bench import ladder
from minikv.bench.report import recorded_results
from minikv.bench.results import WrongResultError
from minikv.bench.suites import run_suites
from minikv.bench.timing import Timing
from minikv.bench.workloads import Shape
from minikv.course.demos.ladder import draw_ladder
from tests.oracle import refused


@pytest.fixture(autouse=True)
def timed(monkeypatch):
    """The calls that were timed. The n-th is said to take n µs."""
    calls = []

    def time_call(call, device):
        calls.append(call)
        return Timing(len(calls), len(calls))

    monkeypatch.setattr(ladder, "SHAPES", [Shape(2, 1, 330, 4, 2, 32)])
    monkeypatch.setattr(ladder, "time_call", time_call)
    return calls


def test_each_lower_rung_is_a_peer_of_the_split_kernel(backend, device, timed):
    rows = list(run_suites(["ladder"], device))
    expected = [("gather", 1, 2), ("plain", 1, 3), ("grouped", 1, 4)]
    times = [(row["peer"], row["ours_us"], row["peer_us"]) for row in rows]
    assert times == (expected if backend == "triton" else expected[:1])
    (work,) = timed[0].args
    live = 2 * work.shape.total * 2 * 32 * work.q.element_size()
    assert rows[0]["bytes"] == 2 * live + 2 * work.q.nbytes


@pytest.mark.parametrize("rung", ["gather", "plain"])
def test_a_wrong_rung_is_refused(needs_triton, device, monkeypatch, timed, rung):
    right = getattr(ladder, rung)
    monkeypatch.setenv("MINIKV_BACKEND", "triton")
    monkeypatch.setattr(ladder, rung, lambda work: 1.05 * right(work))
    with refused(WrongResultError, f"The {rung} rung is off by"):
        list(run_suites(["ladder"], device))
    assert timed == []


def test_the_figure_shows_the_record_up_to_a_rung():
    rows = [row for row in recorded_results()["rows"] if row["suite"] == "ladder"]
    alt = draw_ladder("plain").alt
    assert rows[0]["machine"]["device"] in alt
    for row in rows:
        assert (f"{row['peer']} {row['peer_us']:,.0f} µs" in alt) == (row["peer"] != "grouped")
    assert "split" not in alt
    assert f"split {rows[0]['ours_us']:,.0f} µs" in draw_ladder("split").alt
    with refused(ValueError, "There is no rung 'top'; choose from gather, plain, grouped, split"):
        draw_ladder("top")
