"""Live objects and arguments for the figures of sharing, scheduling and drafting."""

from minikv import viz
from minikv.cache import CachingTable, PageTable
from minikv.engine.drafts import compaction_moves, tree_mask
from minikv.engine.scheduler import Scheduler

PARENTS = [-1, 0, 0, 1, 1, 2, 2, 5, 5]
LABELS = ["The", " cat", " dog", " sat", "\n", " ran", "$x^$", " extraordinarily", "漢"]
TEXTS = ["the cat sat on it", "the cat ran off", "the dog sat down", "a bird"]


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


CASES = {
    "schedule": lambda: viz.draw_schedule(
        ticks(12, 4, 12, [(10, 14), (18, 12), (6, 16), (9, 8), (5, 6)])
    ),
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
