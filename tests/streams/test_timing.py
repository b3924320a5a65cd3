import json

import pytest
import torch

from minikv.streams import CostModel, SimulatedStreams, Timeline, streams_for
from tests.jitter import delay

MB = torch.zeros(250_000)
FREE = {"launch_us": 0, "copy_us": 0, "kernel_us": 0}


def nothing():
    pass


def times(timeline):
    return {span.name: (span.start, span.end) for span in timeline.spans.values()}


def test_each_direction_has_one_link_and_kernels_have_one_processor():
    streams = SimulatedStreams(CostModel(**FREE, load_rate=50, save_rate=25, flop_rate=1))
    with streams.trace() as timeline:
        for name in ("load a", "load b"):
            streams.stream(name).load(name, MB.clone(), MB)
        streams.stream("save").save("save", MB.clone(), MB)
        for name in ("kernel a", "kernel b"):
            streams.stream(name).run(name, nothing, flops=5e6)
    assert times(timeline) == {
        "load a": (0, 20),
        "load b": (20, 40),
        "save": (0, 40),
        "kernel a": (0, 5),
        "kernel b": (5, 10),
    }
    assert (timeline.total_us, timeline.overlap_us, timeline.idle_us("compute")) == (40, 10, 30)


def test_the_link_goes_to_whichever_copy_is_ready_first():
    streams = SimulatedStreams(CostModel(**FREE, handoff_us=3))
    a, b = streams.stream("a"), streams.stream("b")
    with streams.trace() as timeline:
        streams.main.run("kernel", nothing, us=100)
        a.wait(streams.main.record())
        a.load("queued first", MB.clone(), MB)
        b.load("ready first", MB.clone(), MB)
    assert times(timeline)["ready first"] == (0, 20)
    assert times(timeline)["queued first"] == (103, 123)
    assert timeline.waits == [(0, 1)]


def test_launches_bound_short_kernels_unless_they_are_a_graph():
    streams = SimulatedStreams(CostModel(launch_us=10))
    stream = streams.stream("a")

    def queue():
        for _ in range(20):
            stream.run("short", nothing, us=1)

    for action, expected in [(queue, 201), (streams.capture(queue), 30)]:
        start = streams.now_us
        action()
        streams.synchronize()
        assert streams.now_us - start == expected


def example(streams):
    a, b = streams.stream("a"), streams.stream("b")
    x = torch.zeros(8, device=streams.device)
    with streams.trace() as timeline:
        delay(streams, a, 3000)
        b.wait(a.record())
        b.run('a "{name}" <b>', x.neg_, writes=x)
        a.run("racer", x.neg_, writes=x)
    return timeline


def test_a_trace_shows_the_wait_and_says_where_it_is_from(device):
    timeline = example(streams_for(device))
    ((first, second),) = timeline.waits
    assert timeline.spans[second].start >= timeline.spans[first].end - 2 > 1000
    assert timeline.lanes == ["a", "b"]
    assert timeline.source.startswith("measured on " if device.type == "cuda" else "simulated")


def test_a_graph_replays_on_new_contents_in_order_with_eager_work(device):
    streams = streams_for(device)
    a, b = streams.stream("a"), streams.stream("b")
    x = torch.zeros(4, device=device)
    stale = a.record()

    def action():
        b.wait(stale)  # recorded outside the graph, which CUDA itself would refuse
        delay(streams, b, 2000)
        return b.run("double", lambda: 2 * x, reads=x)

    action()
    replay = streams.capture(action)
    for value in (3, 4):
        delay(streams, a, 2000)
        a.run("set", lambda value=value: x.fill_(value), writes=x)
        doubled = replay()
        copy = a.run("copy", doubled.clone, reads=doubled)
        a.synchronize()
        assert copy.tolist() == [2 * value] * 4
    assert not streams.races


def test_the_export_is_chromes_format_and_comes_back_whole(tmp_path):
    timeline = example(SimulatedStreams())
    timeline.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["ph"] for event in events] == list("MMXXXsfi")
    for flow in events[5:7]:
        assert any(
            span["tid"] == flow["tid"] and span["ts"] <= flow["ts"] <= span["ts"] + span["dur"]
            for span in events[2:5]
        )
    back = Timeline.load(tmp_path / "trace.json")
    assert (back.source, back.lanes, back.waits) == (
        timeline.source,
        timeline.lanes,
        timeline.waits,
    )
    assert back.races == timeline.races and back.total_us == pytest.approx(
        timeline.total_us, abs=1e-3
    )
    assert [span[:3] for span in back.spans.values()] == [s[:3] for s in timeline.spans.values()]


@pytest.mark.parametrize("text", ["", "[]", '{"traceEvents": []}'])
def test_another_file_is_refused_by_name(tmp_path, text):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(ValueError, match=r"other\.json is not a timeline"):
        Timeline.load(tmp_path / "other.json")


def test_bad_input_is_refused():
    streams = SimulatedStreams()
    stream = streams.stream("a")
    with pytest.raises(ValueError, match="load_rate must be above 0"):
        CostModel(load_rate=0)
    with pytest.raises(TypeError, match="from record"):
        stream.wait(streams.main)
    with pytest.raises(ValueError, match="another set of streams"):
        stream.wait(SimulatedStreams().main.record())
    with pytest.raises(ValueError, match="differ in shape"):
        stream.load("load", torch.zeros(4), torch.zeros(1))
    with pytest.raises(RuntimeError, match="while a graph"):
        streams.capture(stream.synchronize)()


def test_the_host_does_not_wait_for_a_graph_that_follows_its_event():
    streams = SimulatedStreams(CostModel(launch_us=0))
    replay = streams.capture(lambda: streams.main.run("step", nothing, us=100))
    replay()
    first = streams.main.record()
    replay()
    first.synchronize()
    assert streams.now_us == 100
