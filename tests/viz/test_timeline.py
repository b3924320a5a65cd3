import pytest

from minikv.course import Rig, sample_timelines
from minikv.streams import Timeline
from minikv.viz import draw_timeline


def traced(blocks, wait):
    rig = Rig(2, blocks)
    with rig.trace() as timeline:
        for index, block in enumerate(rig.blocks):
            buffer = rig.buffers[index % 2]
            buffer.stream.wait(rig.compute.record())
            buffer.copy_from(block)
            if wait:
                rig.compute.wait(buffer.stream.record())
            rig.attend(buffer)
    return timeline


def test_a_timeline_gives_its_source_its_numbers_and_its_races():
    alt = draw_timeline(traced(2, wait=True)).alt
    assert "simulated, of 140 µs" in alt and "compute 80 µs" in alt and "No race" in alt
    alt = draw_timeline(traced(5, wait=False)).alt
    assert 'Race: "attend to 0" (compute) reads buffer 0' in alt and "more races" in alt


def test_a_long_timeline_says_what_it_leaves_out():
    alt = draw_timeline(traced(1100, wait=True)).alt
    assert "Only the first 70,000 µs are drawn" in alt and "too many to draw" in alt


def test_an_empty_timeline_is_refused():
    with pytest.raises(ValueError, match="when its `with` block ends"):
        draw_timeline(Timeline("simulated"))


def test_the_shipped_trace_is_of_the_pass_that_the_simulator_runs():
    measured, simulated = sample_timelines()
    assert [s[:3] for s in measured.spans.values()] == [s[:3] for s in simulated.spans.values()]
    assert simulated.total_us == pytest.approx(measured.total_us, rel=0.2)
    assert "measured on NVIDIA" in draw_timeline(measured).alt
