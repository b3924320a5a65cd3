import dataclasses

import pytest
import torch

from minikv.bench import passes
from minikv.bench.passes import PassShape, RingPass
from minikv.bench.results import WrongResultError
from minikv.bench.suites import run_suites
from minikv.offload import OffloadParts, ordering
from minikv.streams import CostModel, SimulatedStreams, streams_for


def test_without_a_gpu_the_row_says_that_it_is_simulated():
    (row,) = run_suites(["offload"], torch.device("cpu"))
    assert row["case"].endswith("(simulated)") and row["peer"] == "copies"
    assert row["peer_us"] < row["ours_us"] < 1.1 * row["peer_us"]


def test_a_pass_that_skips_a_block_is_not_timed(monkeypatch, device):
    def hasty(blocks, *rest):
        ordering.stream_blocks(blocks[1:], *rest)

    monkeypatch.setattr(passes, "OffloadParts", lambda: OffloadParts(stream_blocks=hasty))
    with pytest.raises(WrongResultError, match="minikv is off by"):
        RingPass(streams_for(device), PassShape(1, 4, 16, 3, 16)).verify()


def test_fitting_finds_the_rates_of_a_known_machine(monkeypatch):
    monkeypatch.setattr(passes, "HEADS", 1)
    monkeypatch.setattr(passes, "PassShape", lambda **sizes: PassShape(queries=4, **sizes))
    known = CostModel(load_rate=20, copy_us=3, flop_rate=0.1, kernel_us=8, handoff_us=4)
    fitted = passes.measure_costs(SimulatedStreams(known))
    expected = dataclasses.replace(known, launch_us=18)  # a launch is timed with one tiny kernel
    assert dataclasses.asdict(fitted) == pytest.approx(dataclasses.asdict(expected), rel=0.05)
