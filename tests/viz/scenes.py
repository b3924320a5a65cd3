"""Live objects and arguments for the figures of sharing, scheduling, drafting and storing."""

import torch

from minikv import viz
from minikv.cache import CachingTable, PageAllocator, PageTable, TieredTable
from minikv.engine.scheduler import Scheduler
from minikv.engine.speculation.trees import compaction_moves, tree_mask

PARENTS = [-1, 0, 0, 1, 1, 2, 2, 5, 5]
LABELS = ["The", " cat", " dog", " sat", "\n", " ran", "$x^$", " extraordinarily", "漢"]
TEXTS = ["the cat sat on it", "the cat ran off", "the dog sat down", "a bird"]
LONG = "a very long $x^$ name " * 12
SIZES = {"MHA, 128 heads": 81920, "GQA, 8 KV heads": 5120, "MLA": 1152, "MLA, FP8 row": 656}
ERRORS = {
    "float16": (128, 2e-4), "bfloat16": (128, 1.7e-3), "e4m3, no scale": (64, 0.027),
    "e4m3, scaled": (68, 0.025), "int8, scaled": (68, 0.007), "e5m2": (64, 0.05),
}  # fmt: skip
KERNELS = [  # (bytes, flops, microseconds): five decodes, then five extends
    (3.304e8, 3.298e8, 88), (1.342e8, 5.369e8, 43), (1.075e9, 4.295e9, 249),
    (1.078e9, 4.295e9, 262), (5.371e8, 4.295e9, 135), (5.453e8, 3.43e10, 137),
    (9.554e8, 2.468e11, 610), (4.362e8, 5.842e11, 1080), (3.355e8, 5.499e11, 1010),
    (3.02e8, 9e11, 1520),
]  # fmt: skip
RIVALS = {"minikv": KERNELS, "FlashInfer": [(b, f, 0.98 * us) for b, f, us in KERNELS]}
CHATS = {name: [ord(name)] * length for name, length in {"A": 12, "B": 13, "C": 8}.items()}
LONGER = {name: [0] * 4 + tokens + [1] * 4 for name, tokens in CHATS.items()}


def ticks(num_pages, page_size, budget, jobs):
    scheduler = Scheduler(CachingTable(num_pages, page_size), token_budget=budget, record=True)
    for number, (prompt_len, new_tokens) in enumerate(jobs):
        scheduler.add([number] * prompt_len, new_tokens)
    while scheduler.busy:
        plan = scheduler.plan()
        scheduler.table.extend({request.row: n for request, n in plan.items()})
        for request in plan:
            if not scheduler.pending(request):
                scheduler.emit(request, [0])
    return scheduler.ticks


def cached(num_pages, page_size, texts, running=()):
    table = CachingTable(num_pages, page_size)
    for text in texts:
        tokens = [ord(letter) for letter in text]
        request = table.start(tokens)
        table.extend({request: len(tokens) - table.seq_lens[request]})
        table.publish(request, tokens)
        if request not in running:
            table.release(request)
    return table


def forked(num_pages, page_size, seq_len, forks):
    table = PageTable(num_pages, page_size)
    table.extend({table.add(): seq_len})
    table.extend({[table.fork(0) for _ in range(forks)][-1]: 3})
    return table


def draft_tree(parents, **options):
    labels = [LABELS[node % len(LABELS)] for node in range(len(parents))]
    return viz.draw_draft_tree(parents, labels, mask=tree_mask(parents), **options)


def branches(seq_len, page_size, count, steps):
    full, partial = divmod(seq_len, page_size)
    each = -(-(partial + steps) // page_size)
    pages = list(range(1, 1 + full + count * each))
    starts = [pages[full + k * each] * page_size for k in range(count)]
    slots = [[start + partial + step for step in range(steps)] for start in starts]
    sources = [starts[0] + row for _ in starts[1:] for row in range(partial)]
    targets = [start + row for start in starts[1:] for row in range(partial)]
    return viz.draw_branches(pages, seq_len, page_size, slots, sources, targets)


def compaction(history, page_size, nodes, path):
    pages = list(range(-(-(history + nodes) // page_size), 0, -1))
    moves = compaction_moves(pages, history, path, page_size)
    return viz.draw_compaction(pages, history, page_size, nodes, path, *moves)


def bars(values, xlabel="bytes per token", title="What a token costs"):
    return viz.draw_bars(values, xlabel=xlabel, title=title)


def points(values, **options):
    return viz.draw_points(values, xlabel="bytes", ylabel="error", title="Formats", **options)


def roofline(series, bandwidth=4.2e12, rate=8e14, title="An H200"):
    return viz.draw_roofline(bandwidth, rate, series, title=title)


def keys_then_scales(page_size, width):
    page = torch.zeros(3, page_size * (width + 4), dtype=torch.uint8)[1]
    keys, scales = page.split([page_size * width, page_size * 4])
    keys = keys.view(torch.float8_e4m3fn).view(page_size, width)
    return page, {"keys": keys, "scales": scales.view(torch.float32)}


def interleaved(page_size, names=("codes", "scales", "rotary")):
    page = torch.zeros(page_size, 656, dtype=torch.uint8)
    dtypes = torch.float8_e4m3fn, torch.float32, torch.bfloat16
    parts = page.split([512, 16, 128], dim=1)
    return page, {n: part.view(d) for n, part, d in zip(names, parts, dtypes, strict=False)}


def selection(seq_len, top, page_size, needle=None, boost=0):
    scores = torch.randn(seq_len, generator=torch.Generator().manual_seed(0))
    scores[needle or 0] += boost
    return viz.draw_selection(scores, scores.topk(top).indices, page_size=page_size, needle=needle)


def step(page_size, lengths):
    scheduler = Scheduler(CachingTable(400, page_size), token_budget=max(sum(lengths) * 2 // 3, 1))
    for length in lengths:
        scheduler.add([1] * length, 4)
    scheduler.schedule()
    return viz.draw_step(scheduler.schedule(ahead=True), page_size)


def tiered(num_pages, host_pages, turns, chats=CHATS):
    """The last turn is still running, and its moves are pending."""
    table = TieredTable(num_pages, 4, PageAllocator(host_pages))
    for name in turns:
        for request in list(table.pages):
            table.release(request)
        table.take_moves()
        request = table.start(chats[name])
        table.extend({request: len(chats[name]) - table.seq_lens[request]})
        table.publish(request, chats[name])
    return table


def shared_tiers():
    chats = {f"{LONG}{i}": [0] * 8 + [i] * 30 for i in range(7)}
    return viz.draw_tiers(tiered(24, 24, [*chats, f"{LONG}3"], chats), chats, title=LONG)


CASES = {
    "bars": lambda: bars(SIZES),
    "bars-awkward": lambda: bars({LONG: 123456789012, "漢\n": 0, "": 1e-7}, LONG, LONG),
    "bars-zero": lambda: bars({"none": 0}),
    "points": lambda: points(ERRORS, log_y=True),
    "points-linear": lambda: points(ERRORS),
    "points-piled": lambda: points({f"{i} {LONG[: 5 * i]}": (1, 1 + i / 999) for i in range(6)}),
    "roofline": lambda: roofline(RIVALS),
    "roofline-t4": lambda: roofline(
        {"your kernels": [(1e9, 4e9, 4200), (5e8, 3e10, 5000), (3e8, 5e11, 31000)]}, 2.7e11, 4e13
    ),
    "roofline-piled": lambda: roofline({LONG[: 70 * i]: KERNELS for i in range(4)}, title=LONG),
    "roofline-short-slope": lambda: roofline({"a": [(1, 1e15, 1e6)]}),
    "roofline-short-flat": lambda: roofline({"a": [(1e15, 1, 1e9)]}),
    "roofline-wrong-units": lambda: roofline(RIVALS, 4.2, 800),
    "bytes": lambda: viz.draw_page_bytes(*keys_then_scales(4, 16)),
    "bytes-token": lambda: viz.draw_page_bytes(*keys_then_scales(4, 16), token=2),
    "bytes-real": lambda: viz.draw_page_bytes(*keys_then_scales(64, 128), token=37),
    "bytes-real-all": lambda: viz.draw_page_bytes(*keys_then_scales(64, 128)),
    "bytes-rows-all": lambda: viz.draw_page_bytes(*interleaved(4)),
    "bytes-rows": lambda: viz.draw_page_bytes(*interleaved(4), token=1),
    "bytes-awkward": lambda: viz.draw_page_bytes(*interleaved(64, [LONG, "漢"]), token=63),
    "selection": lambda: selection(16, 4, 4, needle=5, boost=3),
    "selection-missed": lambda: selection(250, 16, 16, needle=249, boost=-2),
    "selection-large": lambda: selection(4096, 64, 64, needle=1234, boost=5),
    "selection-of-1": lambda: selection(4096, 2048, 1, needle=0),
    "selection-none": lambda: selection(16, 0, 64),
    "tiers": lambda: viz.draw_tiers(tiered(6, 10, "ABCA"), CHATS),
    "tiers-small": lambda: viz.draw_tiers(tiered(4, 8, "ABCB"), CHATS, title="B returns"),
    "tiers-wide": lambda: viz.draw_tiers(tiered(8, 12, "ABCAB", LONGER), LONGER),
    "tiers-shared": shared_tiers,
    "journey": lambda: viz.draw_journey([viz.Moment("decode", 2, 3, ["shared", "loaded"])] * 16),
    "journey-large": lambda: viz.draw_journey([viz.Moment("waiting", 0, 12, ["host"] * 24)] * 60),
    "schedule": lambda: viz.draw_schedule(
        ticks(12, 4, 12, [(10, 14), (18, 12), (6, 16), (9, 8), (5, 6)])
    ),
    "step": lambda: step(4, [9, 3, 14]),
    "step-of-1": lambda: step(1, [40, 3]),
    "step-large": lambda: step(16, [300] * 20),
    "step-empty": lambda: step(4, []),
    "schedule-one": lambda: viz.draw_schedule(ticks(1, 4, 8, [(3, 1)])),
    "schedule-large": lambda: viz.draw_schedule(ticks(200, 16, 512, [(300, 20)] * 26)),
    "table-forked": lambda: viz.draw_table(forked(8, 4, 10, 2)),
    "table-cached": lambda: viz.draw_table(cached(12, 4, TEXTS, [1, 2])),
    "tree": lambda: viz.draw_tree(cached(12, 4, TEXTS, [1, 2]), decode=chr),
    "tree-numbers": lambda: viz.draw_tree(cached(20, 2, TEXTS, [1])),
    "tree-words": lambda: viz.draw_tree(cached(12, 3, TEXTS[1:]), decode=lambda t: LABELS[t % 9]),
    "tree-wide": lambda: viz.draw_tree(cached(140, 16, [c * 100 for c in "abcdefghijklmn"], [3])),
    "tree-empty": lambda: viz.draw_tree(CachingTable(4, 2)),
    "draft": lambda: draft_tree(PARENTS, path=[0, 2, 5], last=" home"),
    "draft-chain": lambda: draft_tree(list(range(-1, 12)), path=range(13), last="!"),
    "draft-large": lambda: draft_tree([-1, *(node // 3 for node in range(59))]),
    "draft-root": lambda: draft_tree([-1], path=[0], last=" "),
    "branches": lambda: branches(6, 4, 3, 3),
    "branches-of-1": lambda: branches(6, 1, 3, 3),
    "branches-one": lambda: branches(6, 4, 1, 3),
    "branches-aligned": lambda: branches(8, 4, 3, 3),
    "branches-large": lambda: branches(1003, 4, 12, 3),
    "compaction": lambda: compaction(6, 4, 9, [0, 2, 5, 8]),
    "compaction-of-1": lambda: compaction(6, 1, 13, [0, 2, 5, 12]),
    "compaction-large": lambda: compaction(2001, 8, 23, list(range(0, 22, 2))),
}
