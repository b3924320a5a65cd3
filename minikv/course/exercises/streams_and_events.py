"""Lesson 15: streams and events. A copy takes 40 µs here, and attention 30."""

from collections.abc import Iterator
from typing import Any

from ...offload import ordering
from ...streams import Stream
from ..checking.exercise import Case, Exercise, Mistake, Values
from ..checking.inputs import RandomInputs
from ..demos.streams import Rig
from .causes import streams_and_events as rules
from .causes import with_causes
from .shared.schedules import best_time, explainer, hold_up, in_order, observe_schedule, scenes
from .shared.solutions.speed import load_and_attend


def overlap_cases(draws: RandomInputs) -> Iterator[Case]:
    for blocks, copy_us in [(1, 40), (3, 40), (draws.integer(4, 7), draws.integer(5, 30))]:
        args = {"blocks": blocks, "copy_us": copy_us}
        deadline = {"deadline_us": best_time(blocks, blocks, copy_us, 30)}
        yield Case(f"{blocks} block(s), {copy_us} µs to load and 30 to attend", args | deadline)


def run_overlap(answer: Any, blocks: int, copy_us: float, deadline_us: float) -> Values:
    rig = Rig(blocks, blocks, copy_us=copy_us)
    seen = observe_schedule(
        rig,
        deadline_us,
        lambda: None,
        lambda: answer(rig.blocks, rig.buffers, rig.compute, rig.attend),
    )
    return seen | {"the blocks attended to": str(rig.attended)}


def overlap_oracle(blocks: int, deadline_us: float, **_: Any) -> Values:
    return in_order(deadline_us, **{"the blocks attended to": str(list(range(blocks)))})


ALONE, GOES_ON = "the buffer is still being written", "compute goes on with other work"
REUSED = "the buffer is loaded again, after waiting for buffer.saved"
READ_BACK = "the block is loaded elsewhere, after waiting for block.saved"
SAVES = {ALONE: 70, GOES_ON: 130, REUSED: 110, READ_BACK: 110}


def run_save(answer: Any, scene: str, deadline_us: float) -> Values:
    rig = Rig(2, 2)
    buffer, block = rig.buffers[0], rig.blocks[0]
    after = {
        ALONE: lambda: None,
        GOES_ON: lambda: rig.busy(rig.compute, 100),
        REUSED: lambda: ordering.load_block(buffer, rig.blocks[1]),
        READ_BACK: lambda: ordering.load_block(rig.buffers[1], block),
    }[scene]

    def before() -> None:
        hold_up(rig, rig.compute, deadline_us - SAVES[scene])
        rig.write(buffer, 7)

    seen = observe_schedule(
        rig, deadline_us, before, lambda: answer(buffer, block, rig.compute, rig.offload), after
    )
    return seen | {"the number in the block": int(block.tensors[0].max())}


def save_oracle(deadline_us: float, **_: Any) -> Values:
    return in_order(deadline_us, **{"the number in the block": 7})


FRESH = "a fresh buffer, attended to after waiting for buffer.ready"
IN_USE, BEING_SAVED = "the buffer is still being attended to", "the buffer is still being saved"
UNSAVED = "the block is still being saved, from another buffer"
RELEASED = "the block gets a new owner, after waiting for block.loads"
SHARED = "another buffer's load of the same block is held up"
LOADS = {FRESH: 70, IN_USE: 110, BEING_SAVED: 110, UNSAVED: 140, RELEASED: 70, SHARED: 140}


def run_load(answer: Any, scene: str, deadline_us: float) -> Values:
    rig = Rig(2, 4)
    (buffer, other), block = rig.buffers, rig.blocks[3]

    def before() -> None:
        hold_up(rig, rig.compute, deadline_us - LOADS[scene])
        if scene == IN_USE:
            rig.write(buffer, 0, us=10)
            rig.attend(buffer)
            buffer.used = rig.compute.record()
        elif scene == BEING_SAVED:
            ordering.save_block(buffer, rig.blocks[0], rig.compute, rig.offload)
        elif scene == UNSAVED:
            rig.write(other, 3)
            ordering.save_block(other, block, rig.compute, rig.offload)
        elif scene == SHARED:
            rig.busy(other.stream, 100)
            ordering.load_block(other, block)

    def after() -> None:
        rig.compute.wait(buffer.ready)
        rig.attend(buffer)
        if scene in (RELEASED, SHARED):
            ordering.release_block(block)
            rig.streams.on_host("the new owner's write", writes=block.tensors)

    seen = observe_schedule(rig, deadline_us, before, lambda: answer(buffer, block), after)
    keys = "streams" if all(isinstance(key, Stream) for key in block.loads) else "something else"
    return seen | {"the number in the buffer": rig.attended[-1], "the keys of block.loads": keys}


def load_oracle(deadline_us: float, **_: Any) -> Values:
    return in_order(
        deadline_us, **{"the number in the buffer": 3, "the keys of block.loads": "streams"}
    )


LOADING, TWICE = "a load is queued", "two buffers have loads queued, the first held up"
SAVING, BEHIND = "a save is queued", "the load's stream has other work behind it"
RELEASES = {LOADING: 140, TWICE: 140, SAVING: 40, BEHIND: 140}


def run_release(answer: Any, scene: str, deadline_us: float) -> Values:
    rig = Rig(2, 1)
    (block,), (first, second) = rig.blocks, rig.buffers

    def before() -> None:
        hold_up(rig, rig.compute, deadline_us - RELEASES[scene])
        if scene == SAVING:
            ordering.save_block(first, block, rig.compute, rig.offload)
            return
        rig.busy(first.stream, 100)
        ordering.load_block(first, block)
        if scene == TWICE:
            ordering.load_block(second, block)
        if scene == BEHIND:
            rig.busy(first.stream, 200)

    def after() -> None:
        rig.streams.on_host("the new owner's write", writes=block.tensors)

    return observe_schedule(rig, deadline_us, before, lambda: answer(block), after, on_host=True)


def release_oracle(deadline_us: float, **_: Any) -> Values:
    return in_order(deadline_us)


WAIT = "compute.wait(buffer.stream.record())"
ONLY_MINE = " = buffer.stream.record()\n    block.loads = {buffer.stream: buffer.ready}"
COPY = "buffer.copy_from(block)"

EXERCISES = [
    Exercise(
        solution=load_and_attend,
        lesson=15,
        cases=overlap_cases,
        run=run_overlap,
        oracle=overlap_oracle,
        explain=explainer(overlap_oracle),
        mistakes=(
            Mistake(
                "compute does not wait for the load, or waits for an event that was recorded "
                "before the load was queued. Copy, then record, then wait.",
                {WAIT: "pass"},
            ),
            Mistake(
                "it synchronises. That makes the host wait, where only compute needs to.",
                {WAIT: "buffer.stream.synchronize()"},
            ),
            Mistake(
                "compute waits for all the loads before it attends to any. Put each wait just "
                "before its own attend.",
                {"        attend(buffer)": "    for buffer in buffers:\n        attend(buffer)"},
            ),
            Mistake(
                "each load waits for the attention before it, so nothing overlaps. A fresh "
                "buffer has nothing to wait for.",
                {COPY: f"buffer.stream.wait(compute.record())\n        {COPY}"},
            ),
        ),
    ),
    Exercise(
        solution=ordering.save_block,
        lesson=15,
        cases=scenes(SAVES, held_up=REUSED),
        run=run_save,
        oracle=save_oracle,
        explain=explainer(save_oracle),
        mistakes=(
            Mistake(
                "the offload stream does not wait for the write. No stored event covers that, so "
                "record a new one on compute, and make offload wait for it.",
                {"    offload.wait(compute.record())\n": ""},
            ),
            Mistake(
                "the save is on the compute stream, or compute waits for it. That is safe, but it "
                "holds up kernels that do not need it.",
                {"(block, offload)": "(block, compute)", "offload.record()": "compute.record()"},
            ),
            Mistake(
                "buffer.saved does not mark the end of the save. Record it on offload, after the "
                "copy.",
                {"buffer.saved = ": "buffer.saved = compute.record()\n    "},
            ),
            Mistake(
                "block.saved does not mark the end of the save. It is the same event as "
                "buffer.saved.",
                {" = block.saved": ""},
            ),
            Mistake(
                "it synchronises, which stops the host. Only the offload stream needs to wait.",
                {"offload.wait(compute.record())": "compute.synchronize()"},
            ),
        ),
    ),
    Exercise(
        solution=ordering.load_block,
        lesson=15,
        cases=scenes(LOADS, held_up=IN_USE),
        run=run_load,
        oracle=load_oracle,
        explain=explainer(load_oracle),
        mistakes=(
            Mistake(
                "the load does not wait for buffer.used, so it overwrites keys that are still "
                "being read.",
                {"    buffer.stream.wait(buffer.used)\n": ""},
            ),
            Mistake(
                "the load does not wait for buffer.saved, so it overwrites keys that have not "
                "reached the host yet.",
                {"    buffer.stream.wait(buffer.saved)\n": ""},
            ),
            Mistake(
                "the load does not wait for block.saved, so it reads a block that is still "
                "being written.",
                {"    buffer.stream.wait(block.saved)\n": ""},
            ),
            Mistake(
                "buffer.ready does not mark the end of the load. Record it after the copy.",
                {"buffer.ready = block": "block"},
            ),
            Mistake(
                "the load's event is not in block.loads, so nobody knows that the block is being "
                "read.",
                {" = block.loads[buffer.stream]": ""},
            ),
            Mistake(
                "it replaces the dict, and so forgets the other streams' loads. Set one entry.",
                {" = block.loads[buffer.stream] = buffer.stream.record()": ONLY_MINE},
            ),
            Mistake(
                "it waits for the block's other loads. Two reads of the same memory are no race.",
                {COPY: f"for x in block.loads.values(): buffer.stream.wait(x)\n    {COPY}"},
            ),
        ),
    ),
    Exercise(
        solution=ordering.release_block,
        lesson=15,
        cases=scenes(RELEASES, held_up=SAVING),
        run=run_release,
        oracle=release_oracle,
        explain=explainer(release_oracle),
        mistakes=(
            Mistake(
                "the host does not wait for the loads. A stream's wait would not help here: the "
                "host itself must stop, with event.synchronize().",
                {"loaded.synchronize()": "pass"},
            ),
            Mistake(
                "it waits for only one load. They are on different streams, so the last to be "
                "queued need not be the last to finish.",
                {"block.loads.values()": "list(block.loads.values())[-1:]"},
            ),
            Mistake(
                "the host does not wait for block.saved. A late save would overwrite the new "
                "owner's keys.",
                {"    block.saved.synchronize()\n": ""},
            ),
            Mistake(
                "it waits for whole streams, and so for all that was queued after the load. Wait "
                "for the events, block.loads.values(); looping over the dict gives its streams.",
                {"block.loads.values()": "block.loads"},
            ),
        ),
    ),
]
EXERCISES = with_causes(EXERCISES, rules)
