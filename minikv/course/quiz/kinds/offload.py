"""Lessons 16 and 17: the ring, and the host tier."""

from functools import partial
from random import Random

import torch

from ....cache import PageAllocator
from ....kernels.transfer.reference import layout_strides, merge_runs
from ....offload.connector import TieredTable
from ....offload.moves import queue_moves
from ....offload.ordering import load_block, stream_blocks
from ....offload.pieces import split_at_blocks
from ....streams import SimulatedStreams, Span, Timeline
from ....viz import draw_timeline
from ...demos.streams import Rig
from ...exercises.shared.solutions.speed import load_and_attend, pass_time
from ..programs import BYTE_A_MICROSECOND
from ..question import Part, Question, Table, kind
from ..wording import added, products, series

AXES = {
    "layer_first": ["layer", "page", "row"],
    "page_first": ["page", "row", "layer"],
    "page_first_direct": ["page", "layer", "row"],
}


def _ring(blocks: int, buffers: int, copy: int, attend: int) -> str:
    return (
        f"A pass brings {blocks} blocks through a ring of {buffers} buffers, which take turns. "
        f"Blocks are numbered from 0. A load takes {copy} µs and an attention {attend} µs. The "
        "link carries one load at a time, and compute runs one attention at a time, both in the "
        "blocks' order and as early as they may, from time 0. An attention waits for its load."
    )


def _spans(timeline: Timeline, of: str) -> list[Span]:
    return sorted((s for s in timeline.spans.values() if s.kind == of), key=lambda s: s.start)


def _schedule(timeline: Timeline, buffers: int, last: int) -> Table:
    pairs = zip(_spans(timeline, "load")[: last + 1], _spans(timeline, "compute"), strict=False)
    return Table(
        ["block", "buffer", "load", "attention"],
        (
            [block, block % buffers, *(f"{span.start:.0f} to {span.end:.0f}" for span in pair)]
            for block, pair in enumerate(pairs)
        ),
    )


@kind(16, "Time a pass")
def time_pass(random: Random) -> Question:
    blocks, buffers, block = random.randint(7, 20), random.randint(2, 3), random.randint(4, 5)
    copy, attend = random.sample(range(15, 85, 5), 2)
    rig = Rig(buffers, block + 1, copy_us=copy, attend_us=attend)
    with rig.trace() as timeline:
        stream_blocks(rig.blocks, rig.buffers, rig.compute, rig.attend, load_block)
    total, alone = (pass_time(blocks, n, copy, attend) for n in (buffers, 1))
    return Question(
        [
            _ring(blocks, buffers, copy, attend),
            "A load waits for the attention that last used its buffer.",
        ],
        [
            Part(
                f"When does block {block}'s load start?",
                round(_spans(timeline, "load")[-1].start),
                "µs",
            ),
            Part("How long does the whole pass take?", total, "µs"),
            Part("How long would it take with a single buffer?", alone, "µs"),
        ],
        [
            "A load starts when the link is free, and the attention that last read its buffer has "
            "ended.",
            _schedule(timeline, buffers, block),
            "The first block takes a load and an attention, and each further one adds only the "
            f"slower of the two: {copy + attend} + {blocks - 1} × {max(copy, attend)} = {total:,}. "
            f"With one buffer nothing overlaps: {blocks} × {copy + attend} = {alone:,}.",
        ],
        answer_figure=partial(draw_timeline, timeline),
    )


@kind(16, "A ring that lacks a wait")
def ring_overrun(random: Random) -> Question | None:
    buffers, copy = random.randint(2, 4), random.randrange(20, 70, 5)
    attend = copy + random.randrange(5, 50, 5)
    rig = Rig(buffers, 8, copy_us=copy, attend_us=attend)
    with rig.trace() as timeline:
        load_and_attend(rig.blocks, (rig.buffers * 4)[:8], rig.compute, rig.attend)
    starts = [round(span.start) for span in _spans(timeline, "load")]
    ends = [round(span.end) for span in _spans(timeline, "compute")]
    block = next((i for i in range(buffers, 8) if starts[i] <= ends[i - buffers]), None)
    if block is None or starts[block] == ends[block - buffers]:
        return None
    victim = block - buffers
    return Question(
        [
            _ring(8, buffers, copy, attend),
            "By mistake, nothing makes a load wait for the attention that last used its buffer. A "
            "load does harm if it starts before that attention has ended.",
        ],
        [
            Part("Which is the first block whose load does harm?", block),
            Part("When does that load start?", starts[block], "µs"),
            Part("Until when should it have waited?", ends[victim], "µs"),
        ],
        [
            f"The loads run back to back, one every {copy} µs, and gain {attend - copy} µs on the "
            "attentions with each block.",
            _schedule(timeline, buffers, block),
            f"Block {block} starts to land in buffer {block % buffers} at {starts[block]} µs, but "
            f"block {victim} is needed there until {ends[victim]}. That is a write after a read.",
        ],
    )


@kind(16, "Cut at the blocks' edges")
def cut_pieces(random: Random) -> Question:
    size = random.choice([8, 16, 32])
    history = size * random.randint(1, 6) + random.randrange(1, size)
    new = random.randint(size + 2, 3 * size - 1)
    pieces = split_at_blocks(history, new, size)
    entries, (entry, row, first) = [piece[0] for piece in pieces], pieces[0]
    return Question(
        [
            f"An offloaded request has a history of {history} tokens, in blocks of {size}, and "
            f"gains {new} new tokens. They are cut into the fewest pieces that each lie in one "
            "block. A piece is (entry, row, tokens): its block's place in the page table and its "
            "first row there, both from 0, and its length.",
            "A piece's own block is the tail, and is on the device. In each layer, each piece "
            "loads every earlier block from the host.",
        ],
        [
            Part("What are the pieces?", pieces),
            Part("How many loads do they make between them, in one layer?", sum(entries)),
        ],
        [
            f"The first new token has position {history} = {entry} × {size} + {row}. Its block has "
            f"room for {first} more, which leaves {new - first}. Each later piece starts a block, "
            f"and ends when that is full or the tokens run out: {pieces}.",
            f"Entry n has n full blocks before it, so that is {added(entries)} = {sum(entries)}.",
        ],
    )


@kind(17, "Two tiers")
def two_tiers(random: Random) -> Question | None:
    sizes = dict(zip("ABC", random.sample(range(2, 8), 3), strict=True))
    room = random.randint(max(sizes.values()) + 1, sum(sizes.values()) - 1)
    turns = ["A", "B", "C", *random.choice(["AB", "AC", "BA"])]
    talks = {name: [ord(name)] * pages for name, pages in sizes.items()}
    table, rows, saved, loaded = TieredTable(room, 1, PageAllocator(20)), [], [], []
    for name in turns:
        request = table.start(talks[name])
        table.extend({request: sizes[name] - table.seq_lens[request]})
        table.publish(request, talks[name])
        moves = table.take_moves()
        table.release(request)
        held = [table.tree.peek(tokens)[0] for tokens in talks.values()]
        saved.append(len(moves.saves))
        loaded.append(len(moves.loads))
        rows.append((name, loaded[-1], saved[-1], held))
    if not loaded[3]:
        return None
    return Question(
        [
            f"The device has {room} pages, and the host has plenty. Three conversations share "
            f"nothing, and never grow: A has {sizes['A']} full pages, B has {sizes['B']} and C has "
            f"{sizes['C']}. From empty pools, they run one at a time in the order "
            f"{', '.join(turns)}. A first turn computes its pages.",
            "A turn needs all its pages on the device, and they stay there afterwards. To make "
            "room, it evicts as few as it can, from the end of the least recently used other "
            "conversation. An evicted page is saved unless the host has it already. A page that is "
            "loaded stays on the host too.",
        ],
        [
            Part("How many pages are loaded in each of the five turns?", loaded),
            Part("How many pages are saved in each?", saved),
            Part("How many pages of A, B and C are on the device at the end?", held),
        ],
        [
            "A returning conversation keeps what it still has on the device, and loads the rest. "
            "Evicting a page for the second time costs no save.",
            Table(["turn", "loaded", "saved", "A, B and C on the device"], rows),
        ],
    )


@kind(17, "Where the bytes lie")
def layout_offset(random: Random) -> Question:
    layout, row_bytes = random.choice(list(AXES)), random.choice([10, 20, 100])
    layers, pages, size = random.randint(3, 6), random.randint(7, 12), random.choice([2, 4, 8])
    place = [random.randrange(1, length) for length in (layers, pages, size)]
    strides = layout_strides(layout, layers, pages, size, row_bytes)
    offset = sum(index * stride for index, stride in zip(place, strides, strict=True))
    slow, middle, fast = AXES[layout]
    by_axis = dict(zip(AXES["layer_first"], strides, strict=True))
    return Question(
        [
            f"A host pool has {layers} layers and {pages} pages of {size} rows, and a row takes "
            f"{row_bytes} bytes. Its layout is {layout}: in memory the {slow} changes slowest, "
            f"then the {middle}, and the {fast} fastest. Everything is counted from 0."
        ],
        [
            Part("What are the strides of a layer, a page and a row, in bytes?", strides),
            Part("At which byte does layer {}, page {}, row {} start?".format(*place), offset),
        ],
        [
            f"A stride is the size of all that one step jumps over. The next {fast} is {row_bytes} "
            f"bytes on. The next {middle} is {by_axis[middle] // row_bytes} times as far, "
            f"{by_axis[middle]:,}, and the next {slow} {by_axis[slow] // by_axis[middle]} times "
            f"that, {by_axis[slow]:,}.",
            f"The offset is {products(place, strides)} = {offset:,}.",
        ],
    )


@kind(17, "Fewer copies")
def runs(random: Random) -> Question | None:
    pairs, target, source = [], random.randint(0, 5), random.randint(5, 20)
    for length in random.sample([1, 2, 2, 3], 4):
        pairs += [(target + step, source + step) for step in range(length)]
        target += length + random.choice([0, 0, 2])
        source = random.choice([source + length, random.randint(0, 30)])
    targets, sources = map(list, zip(*random.sample(pairs, 8), strict=True))
    merged = merge_runs(targets, sources)
    if len(set(sources)) < 8 or len(merged) < 3:
        return None
    return Question(
        [
            "A transfer has eight pairs of pages, in which each target is to receive its source.",
            Table(["target", *targets], [["source", *sources]]),
            "A run takes consecutive pages to consecutive pages, both rising, and is written as "
            "(first target, first source, count).",
        ],
        [Part("What are the fewest runs that cover it, in order of target?", merged)],
        [
            f"Sorted by target, the pairs are {series(pairs)}.",
            "A run goes on only while the target and the source both rise by exactly 1. So new "
            f"runs start at the targets {series(run[0] for run in merged)}, and {len(merged)} "
            "copies do the work of 8.",
        ],
    )


@kind(17, "Load layer by layer")
def layered_load(random: Random) -> Question:
    layers, save = random.randint(4, 8), random.randrange(40, 200, 10)
    copy, compute = random.sample(range(15, 75, 5), 2)
    streams = SimulatedStreams(BYTE_A_MICROSECOND)
    main, link, pool = streams.main, streams.stream("link"), torch.zeros(200, dtype=torch.uint8)
    parts = torch.zeros(layers, copy, dtype=torch.uint8)
    with streams.trace() as timeline:
        events = queue_moves(
            lambda: link.save("save", pool[:save].clone(), pool[:save]),
            lambda n: link.load(f"load {n}", parts[n], parts[n].clone()),
            layers,
            main,
            link,
        )
        for n, arrived in enumerate(events):
            main.wait(arrived)
            main.run(f"layer {n}", lambda: None, reads=parts[n], us=compute)
    layer, total = random.randint(2, 3), round(timeline.total_us)
    start, slower = round(_spans(timeline, "compute")[layer].start), max(copy, compute)
    return Question(
        [
            f"A step restores a conversation in a model of {layers} layers, numbered from 0. From "
            f"time 0, the link first saves the evicted pages, in {save} µs. Then it loads the "
            f"layers in order, in {copy} µs each. The model runs its layers in order, in {compute} "
            "µs each, and starts each as soon as its load and the layer before it have ended."
        ],
        [
            Part(f"When does the model start layer {layer}?", start, "µs"),
            Part("When does the step end?", total, "µs"),
        ],
        [
            f"Nothing overlaps the save, so layer 0 starts at {save} + {copy} = {save + copy} µs. "
            "A later layer needs both its load and the layer before it, so the slower side sets "
            f"the pace, of {slower} µs a layer. Layer {layer} starts at {save + copy} + {layer} × "
            f"{slower} = {start}.",
            f"The step ends at {save + copy} + {layers - 1} × {slower} + {compute} = {total}.",
        ],
        answer_figure=partial(draw_timeline, timeline),
    )
