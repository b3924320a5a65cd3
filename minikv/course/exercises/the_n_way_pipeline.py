"""Lesson 16: the N-way pipeline."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

import torch

from ...offload import ordering, pieces
from ..checking.exercise import Case, Exercise, Mistake, Values
from ..checking.inputs import RandomInputs
from ..demos.streams import Rig
from .causes import the_n_way_pipeline as rules
from .causes import with_causes
from .shared.schedules import best_time, explainer, hold_up, in_order, observe_schedule, scenes
from .shared.solutions.speed import pass_time


def ring_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, blocks, buffers, passes, busy_us in [
        ("as many buffers as blocks", 3, 3, 1, 0),
        ("two buffers take turns", 6, 2, 1, 0),
        ("a single buffer", 3, 1, 1, 0),
        ("fewer blocks than buffers", 2, 4, 1, 0),
        ("no blocks", 0, 2, 1, 0),
        ("compute is busy at first", draws.integer(7, 10), 4, 1, draws.integer(200, 400)),
        ("a second pass over the same buffers", 4, 2, 2, 0),
    ]:
        deadline = best_time(passes * blocks, buffers, 40, 30, busy_us)
        args = {"blocks": blocks, "buffers": buffers, "passes": passes, "busy_us": busy_us}
        yield Case(f"{name} ({blocks} blocks, {buffers} buffers)", args | {"deadline_us": deadline})


def run_ring(
    answer: Any, blocks: int, buffers: int, passes: int, busy_us: float, deadline_us: float
) -> Values:
    rig = Rig(buffers, blocks + 1)

    def queue() -> None:
        for _ in range(passes):
            answer(
                rig.blocks[:blocks], list(rig.buffers), rig.compute, rig.attend, ordering.load_block
            )

    def before() -> None:
        if busy_us:
            rig.busy(rig.compute, busy_us)

    seen = observe_schedule(rig, deadline_us, before, queue)
    return seen | {"the blocks attended to": str(rig.attended)}


def ring_oracle(blocks: int, passes: int, deadline_us: float, **_: Any) -> Values:
    return in_order(deadline_us, **{"the blocks attended to": str(passes * list(range(blocks)))})


def time_cases(draws: RandomInputs) -> Iterator[Case]:
    late = draws.integer(5, 60)
    for sizes in [
        (6, 2, 40, 30),
        (6, 1, 40, 30),
        (late, 2, 10, 25),
        (late, 5, 40, 3),
        (1, 3, 7, 9),
        (late, 1, draws.integer(1, 99), draws.integer(1, 99)),
    ]:
        args = dict(zip(("blocks", "buffers", "copy_us", "attend_us"), sizes, strict=True))
        yield Case(", ".join(f"{name} {size}" for name, size in args.items()), args)


def split_cases(draws: RandomInputs) -> Iterator[Case]:
    for history, count, size in [
        (0, 8, 4),
        (0, 6, 4),
        (6, 7, 4),
        (5, 1, 4),
        (8, 4, 4),
        (3, 0, 4),
        (draws.integer(100, 999), draws.integer(40, 70), 16),
    ]:
        args = {"history": history, "count": count, "block_size": size}
        yield Case(f"history {history}, count {count}, block size {size}", args)


def run_split(answer: Any, history: int, count: int, block_size: int) -> Values:
    result = answer(history, count, block_size)
    if isinstance(result, list) and all(isinstance(piece, tuple | list) for piece in result):
        result = str([tuple(piece) for piece in result])
    return {"the list of pieces": result}


def split_oracle(history: int, count: int, block_size: int) -> Values:
    blocks = groupby(range(history, history + count), lambda position: position // block_size)
    runs = [(entry, list(positions)) for entry, positions in blocks]
    return {"the list of pieces": str([(e, run[0] % block_size, len(run)) for e, run in runs])}


PLAIN, FULL = "a tail that is not full", "the new tokens fill the tail"
SAVING, LOADING = "the tail buffer is still being saved", "the tail is still being loaded"
RELOADED = "the tail buffer is then loaded again, after waiting for tail.used"
CALLS = "attend_history, attend_tail, save_if_full, write"
LAYERS = {PLAIN: 170, FULL: 170, SAVING: 190, LOADING: 190, RELOADED: 200}


def run_layer(answer: Any, scene: str, deadline_us: float) -> Values:
    rig, calls = Rig(2, 2), []
    tail, (qkv, out) = rig.buffers[0], torch.zeros(2, 4)
    rig.streams.label("q, k or v", qkv)
    rig.streams.label("the output", out)

    def kernel(name: str, us: float, reads: list[torch.Tensor], writes: list[torch.Tensor]) -> None:
        rig.compute.run(name, lambda: None, reads, writes, us=us)

    def write() -> None:
        kernel("write", 10, [qkv], [tensor.fill_(7) for tensor in tail.tensors])

    def save_if_full() -> None:
        if scene == FULL:
            ordering.save_block(tail, rig.blocks[0], rig.compute, rig.offload)

    def attend_history() -> None:
        kernel("attend to the history", 120, [qkv], [out])

    def attend_tail() -> None:
        rig.attended.append(int(tail.tensors[0].max()))
        kernel("attend to the tail", 10, [qkv, *tail.tensors], [out])

    def noted(function: Callable[[], None]) -> Callable[[], None]:
        def call() -> None:
            calls.append(function.__name__)
            function()

        return call

    def before() -> None:
        hold_up(rig, rig.main, deadline_us - LAYERS[scene])
        rig.main.run("make q, k and v", lambda: None, writes=qkv, us=20)
        if scene == SAVING:
            ordering.save_block(tail, rig.blocks[1], rig.compute, rig.offload)
        if scene == LOADING:
            ordering.load_block(tail, rig.blocks[1])

    def after() -> None:
        rig.main.run("use the output", lambda: None, reads=out, us=10)
        if scene == RELOADED:
            ordering.load_block(tail, rig.blocks[1])

    work = ordering.LayerWork(*map(noted, (write, save_if_full, attend_history, attend_tail)))
    seen = observe_schedule(
        rig, deadline_us, before, lambda: answer(work, tail, rig.main, rig.compute), after
    )
    saved = scene != FULL or rig.blocks[0].tensors[0].max() == 7
    return seen | {
        "the functions called": ", ".join(sorted(calls)),
        "the tail, when attended to": "written" if rig.attended == [7] else "not written yet",
        "the tail, when saved": "written" if saved else "not written yet",
    }


def layer_oracle(deadline_us: float, **_: Any) -> Values:
    written = dict.fromkeys(["the tail, when attended to", "the tail, when saved"], "written")
    return in_order(deadline_us, **{"the functions called": CALLS}, **written)


USED = "        buffer.used = compute.record()\n"
AHEAD = "    for buffer, block in zip("

EXERCISES = [
    Exercise(
        solution=ordering.stream_blocks,
        lesson=16,
        cases=ring_cases,
        run=run_ring,
        oracle=ring_oracle,
        explain=explainer(ring_oracle),
        mistakes=(
            Mistake(
                "the wait for buffer.ready is missing, or comes before load_block has set it, so "
                "attention reads a buffer that is only half loaded.",
                {"        compute.wait(buffer.ready)\n": ""},
            ),
            Mistake(
                "buffer.used is not recorded on the compute stream between the attention and the "
                "next load into that buffer, so that load does not wait for the attention.",
                {USED: ""},
            ),
            Mistake(
                "it synchronises after a step. That is safe, but events alone are enough.",
                {USED: f"{USED}        compute.synchronize()\n"},
            ),
            Mistake(
                "it uses one buffer at a time, so loading and attending take turns. Send block i "
                "through buffer i % len(buffers).",
                {AHEAD: f"    buffers = buffers[:1]\n{AHEAD}"},
            ),
            Mistake(
                "it uses only two of the buffers. With all of them, more loads can finish while "
                "compute is busy.",
                {AHEAD: f"    buffers = buffers[:2]\n{AHEAD}"},
            ),
            Mistake(
                "buffer.used is recorded only when another load follows. The next pass needs it "
                "too.",
                {USED: "", "            load_block(": f"    {USED}            load_block("},
            ),
        ),
    ),
    Exercise(
        solution=pass_time,
        lesson=16,
        cases=time_cases,
        run=lambda answer, **args: {"the time": answer(*args.values())},
        oracle=lambda **args: {"the time": best_time(**args)},
        mistakes=(
            Mistake(
                "it leaves out the ends. Nothing overlaps the first load or the last attention.",
                {"copy_us + attend_us + (blocks - 1) *": "blocks *"},
            ),
            Mistake(
                "it takes the link to be the slower side. If attention is slower, that sets the "
                "pace.",
                {"max(copy_us, attend_us)": "copy_us"},
            ),
            Mistake(
                "with one buffer nothing overlaps: the next load must wait for the attention.",
                {"buffers == 1": "False"},
            ),
            Mistake(
                "the first block is counted twice. After it, blocks - 1 are left.",
                {"(blocks - 1) *": "blocks *"},
            ),
            Mistake("the faster side sets the pace. It is the slower.", {"max(": "min("}),
            Mistake(
                "it takes attention to be the slower side. If the link is, that sets the pace.",
                {"max(copy_us, attend_us)": "attend_us"},
            ),
            Mistake(
                "an attention is always added to the slower side's turns. If attention is the "
                "slower side, it is the first load that comes on top.",
                {"copy_us + attend_us + (blocks - 1) *": "attend_us + blocks *"},
            ),
        ),
    ),
    Exercise(
        solution=pieces.split_at_blocks,
        lesson=16,
        cases=split_cases,
        run=run_split,
        oracle=split_oracle,
        mistakes=(
            Mistake(
                "the last piece runs to the end of its block. It stops with the new tokens.",
                {"min(block_size - row, end - position)": "block_size - row"},
            ),
            Mistake(
                "the first piece takes a whole block's worth. Its block has only "
                "block_size - row rows left.",
                {"block_size - row": "block_size"},
            ),
            Mistake(
                "the new tokens are placed from position 0. They follow the history.",
                {"history, history + count": "0, count"},
            ),
        ),
    ),
    Exercise(
        solution=ordering.run_layer,
        lesson=16,
        cases=scenes(LAYERS, held_up=FULL),
        run=run_layer,
        oracle=layer_oracle,
        explain=explainer(layer_oracle),
        mistakes=(
            Mistake(
                "compute does not wait for main, where q, k and v are still being made.",
                {"    compute.wait(main.record())\n": ""},
            ),
            Mistake(
                "main does not wait for an event that was recorded on compute after the last "
                "attention, so the model goes on without the output.",
                {"    main.wait(tail.used)": ""},
            ),
            Mistake(
                "the write does not wait for tail.saved, so it lands on keys that have not "
                "reached the host yet.",
                {"    compute.wait(tail.saved)\n": ""},
            ),
            Mistake(
                "the write does not wait for tail.ready, so the load can land on the new keys.",
                {"    compute.wait(tail.ready)\n": ""},
            ),
            Mistake(
                "tail.used is not recorded after the last attention that reads the tail.",
                {"tail.used = compute": "done = compute", "wait(tail.used)": "wait(done)"},
            ),
            Mistake(
                "the history comes first, so the save waits behind it. Write and save before it.",
                {
                    "    work.attend_history()\n": "",
                    "    work.write": "    work.attend_history()\n    work.write",
                },
            ),
            Mistake(
                "the save is queued before the write, so it saves the old contents.",
                {
                    "    work.write()\n": "",
                    "    work.attend_h": "    work.write()\n    work.attend_h",
                },
            ),
            Mistake(
                "the save is queued after the attention, so it waits for that too. Queue it "
                "straight after the write.",
                {
                    "    work.save_if_full()\n": "",
                    "    tail.used =": "    work.save_if_full()\n    tail.used =",
                },
            ),
        ),
    ),
]
EXERCISES = with_causes(EXERCISES, rules)
