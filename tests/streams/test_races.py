import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from minikv.streams import CostModel, SimulatedStreams
from minikv.streams.races import ranges


def nothing():
    pass


def two():
    streams = SimulatedStreams()
    return streams, streams.stream("a"), streams.stream("b")


def test_a_race_names_both_sides_and_the_memory():
    streams, a, b = two()
    x = torch.zeros(4)
    streams.label("the buffer", x)
    a.load("fill", x, torch.ones(4))
    assert b.run("sum", x.sum, reads=x) == 4
    (race,) = streams.races
    assert race.text == (
        '"sum" (b) reads the buffer, but nothing makes it wait for "fill" (a), which writes it.'
    )


def test_a_race_is_found_even_when_the_timing_hides_it():
    streams, a, b = two()
    x = torch.zeros(4)
    a.run("write", nothing, writes=x, us=1)
    b.run("something long", nothing, us=10**6)
    b.run("read", nothing, reads=x)
    assert len(streams.races) == 1


def test_an_event_covers_only_what_was_queued_before_it():
    streams, a, b = two()
    early, late = torch.zeros(2, 4)
    a.run("early", nothing, writes=early)
    event = a.record()
    a.run("late", nothing, writes=late)
    b.wait(event)
    b.run("read", nothing, reads=[early, late])
    assert ['"late"' in race.text for race in streams.races] == [True]


def test_a_result_counts_as_written_and_freed_memory_is_forgotten():
    streams, a, b = two()
    for _ in range(50):
        for stream in (a, b):
            stream.run("make", lambda: torch.zeros(4))
    assert not streams.races
    b.run("read", nothing, reads=a.run("make", lambda: torch.zeros(4)))
    assert len(streams.races) == 1


def test_the_host_races_until_it_has_waited():
    streams, a, _ = two()
    x = torch.zeros(4)
    a.save("save", x, torch.ones(4))
    streams.on_host("too soon", reads=x)
    a.synchronize()
    streams.on_host("in time", reads=x)
    assert ["too soon" in race.text for race in streams.races] == [True]


def test_a_graph_is_ordered_against_all_else_but_not_within_itself():
    streams, a, b = two()
    x, y = torch.zeros(2, 4)
    b.run("before", nothing, writes=x)
    replay = streams.capture(lambda: a.run("inside", nothing, writes=x))
    replay()
    replay()
    b.run("after", nothing, writes=x)
    assert not streams.races
    streams.capture(lambda: [s.run("inside", nothing, writes=y) for s in (a, b)])()
    assert len(streams.races) == 1


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x[1],
        lambda x: x[:, 1],
        lambda x: x[:, 1:, ::2].permute(2, 0, 1),
        lambda x: x[0, 0].expand(3, 4),
        lambda x: x[:0],
    ],
)
def test_ranges_are_exactly_a_views_bytes(view):
    x = view(torch.arange(24, dtype=torch.int16).view(2, 3, 4))
    covered = {byte // 2 for start, end in ranges(x) for byte in range(start, end)}
    assert covered == set(x.flatten().tolist())


STREAM = st.integers(0, 2)
ACCESS = st.tuples(st.just("use"), STREAM, st.booleans(), st.integers(0, 5), st.integers(1, 3))
STEP = st.one_of(
    ACCESS, st.tuples(st.just("wait"), STREAM, STREAM), st.tuples(st.just("sync"), STREAM)
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(STEP, max_size=25), st.floats(0, 100))
def test_the_races_are_those_of_a_plain_search(steps, launch_us):
    streams = SimulatedStreams(CostModel(launch_us=launch_us))
    lanes, memory = [streams.stream(str(i)) for i in range(3)], torch.zeros(8)
    behind, uses = [set(), set(), set()], []
    for verb, lane, *rest in steps:
        if verb == "wait":
            lanes[lane].wait(lanes[rest[0]].record())
            behind[lane] |= behind[rest[0]]
        elif verb == "sync":
            lanes[lane].synchronize()
            behind = [known | behind[lane] for known in behind]
        else:
            writes, start, size = rest
            lanes[lane].run(
                "use", nothing, **{"writes" if writes else "reads": memory[start : start + size]}
            )
            uses.append((len(uses), writes, set(range(start, start + size)), set(behind[lane])))
            behind[lane].add(len(uses) - 1)
    expected = [
        (a[0], b[0])
        for a, b in itertools.combinations(uses, 2)
        if (a[1] or b[1]) and a[2] & b[2] and a[0] not in b[3]
    ]
    assert sorted(race[:2] for race in streams.races) == expected
