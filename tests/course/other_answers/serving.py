"""A second right answer to each exercise of lessons 08 to 11."""

import math

import torch

from minikv.cache import Node
from minikv.course import tl, triton


def share_budget(pending, budget):
    out = [0] * len(pending)
    for r in sorted(range(len(pending)), key=lambda r: pending[r] != 1):
        out[r] = min(pending[r], budget)
        budget -= out[r]
    return out


def pages_needed(seq_lens, pending, page_size):

    return sum(
        (
            math.ceil((s + p) / page_size) - math.ceil(s / page_size)
            for s, p in zip(seq_lens, pending, strict=False)
        )
    )


def count_admitted(waiting, budget, free_pages):
    n = 0
    for tokens, pages in waiting:
        if budget <= 0 or pages > free_pages:
            break
        budget -= tokens
        free_pages -= pages
        n += 1
    return n


def make_room(running, waiting, fits, free):
    while not fits():
        r = running.pop()
        free(r)
        waiting.appendleft(r)


def chain_hashes(tokens, page_size):
    out, h = ([], None)
    for i in range(len(tokens) // page_size):
        h = hash((h, tuple(tokens[i * page_size : (i + 1) * page_size])))
        out.append(h)
    return out


def match_prefix(root, labels):
    node, used, pages, i = (root, 0, [], 0)
    while i < len(labels) and labels[i] in node.children:
        node = node.children[labels[i]]
        used = 0
        while used < len(node.labels) and i < len(labels) and (node.labels[used] == labels[i]):
            used += 1
            i += 1
        pages += node.pages[:used]
        if used < len(node.labels):
            break
    return (node, used, pages)


def split_node(node, used):
    upper = Node(node.labels[:used], node.pages[:used], node.parent, locks=node.locks)
    node.parent.children[node.labels[0]] = upper
    node.labels, node.pages = (node.labels[used:], node.pages[used:])
    upper.children[node.labels[0]] = node
    node.parent = upper
    return upper


def evict_pages(idle, count):
    taken = []
    while idle and len(taken) < count:
        node = next(iter(idle))
        label = node.labels.pop()
        taken.append(node.pages.pop())
        if not node.pages:
            del idle[node]
            del node.parent.children[label]
    return taken


def copy_on_write(page_table, seq_len, page_size, counts, allocator):
    if seq_len % page_size == 0:
        return None
    old = page_table[-1]
    if counts[old] == 1:
        return None
    new = allocator.allocate(1)[0]
    page_table[-1] = new
    counts[old] -= 1
    counts[new] = 1
    return (old, new)


def accept_chain(drafted, predicted, history):
    n = 0
    while n < len(drafted) and drafted[n] == predicted[n]:
        n += 1
    return ([*drafted[:n], predicted[n]], history + 1 + n)


def tree_mask(parents):
    mask = torch.zeros(len(parents), len(parents), dtype=torch.bool)
    for i in range(len(parents)):
        j = i
        while j != -1:
            mask[i, j] = True
            j = parents[j]
    return mask


@triton.jit
def tree_step(mask, size, tokens, positions, history):
    i = tokens[:, None]
    j = positions[None, :] - history
    ok = (i < size) & (j >= 0) & (j < size)
    m = tl.load(mask + i * size + j, mask=ok, other=False)
    return (j < 0) | m


def accept_path(parents, tokens, choose):
    path, emitted = ([0], [])
    while True:
        t = choose(path[-1])
        emitted.append(t)
        kids = [i for i, p in enumerate(parents) if p == path[-1] and tokens[i] == t]
        if not kids:
            return (path, emitted)
        path.append(kids[0])


def branch_layout(seq_len, branches, steps, page_size):
    tail = seq_len % page_size
    span = (tail + steps + page_size - 1) // page_size * page_size
    return (span, branches * span - tail)


def draft_slots_twin(row, seq_len, span, branches, steps, page_size):
    tail = seq_len % page_size
    m = row[seq_len - tail :][: branches * span].reshape(branches, span)
    return (m[:, tail : tail + steps], m[0, :tail].repeat(branches - 1), m[1:, :tail].flatten())


@triton.jit
def draft_slots_step(
    row, seq_len, span, branch, index, STEPS: tl.constexpr, PAGE_SIZE: tl.constexpr
):
    tail = seq_len % PAGE_SIZE
    first = row + seq_len - tail
    start = first + branch * span
    slots = tl.load(start + tail + index, mask=index < STEPS, other=-1)
    copy = (index < tail) & (branch > 0)
    sources = tl.load(first + index, mask=copy, other=-1)
    targets = tl.load(start + index, mask=copy, other=-1)
    return (slots, sources, targets)


@triton.jit
def copy_rows_kernel(buffers, targets, sources, count, ROWS: tl.constexpr, TILE: tl.constexpr):
    b = tl.program_id(0)
    data = tl.load(buffers.pointers + b).to(tl.pointer_type(tl.uint8))
    width = tl.load(buffers.row_bytes + b)
    i = tl.arange(0, ROWS)
    t = tl.load(targets + i, mask=i < count, other=-1)
    s = tl.load(sources + i, mask=i < count, other=-1)
    cols = tl.program_id(1) * TILE + tl.arange(0, TILE)
    ok = (t >= 0) & (t < buffers.num_rows) & (s >= 0) & (s < buffers.num_rows)
    m = ok[:, None] & (cols[None, :] < width)
    x = tl.load(data + s[:, None] * width + cols[None, :], mask=m)
    tl.debug_barrier()
    tl.store(data + t[:, None] * width + cols[None, :], x, mask=m)


def compaction_moves(page_table, history, path, page_size):
    def slot(p):
        return page_table[p // page_size] * page_size + p % page_size

    moves = [(j, n) for j, n in enumerate(path) if j != n]
    return ([slot(history + j) for j, n in moves], [slot(history + n) for j, n in moves])
