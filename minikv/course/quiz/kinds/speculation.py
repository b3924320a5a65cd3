"""Lessons 10 and 11: accepting drafts, and the slots that they take."""

from functools import partial
from itertools import pairwise
from random import Random

import torch

from ....engine.speculation.rejection import accept_by_rejection
from ....engine.speculation.trees import accept_path, compaction_moves, tree_mask
from ....kernels.drafts.reference import branch_layout, draft_slots_twin
from ....kernels.views import ceil_div
from ....viz import draw_branches, draw_compaction, draw_draft_tree
from ....viz.drawing.words import count
from ...exercises.shared.solutions.reuse import accept_chain
from ..question import Part, Question, Table, kind
from ..wording import added, show
from .pages import SLOTS, slots_of
from .softmax import exact

WORDS = ["ash", "bay", "elm", "fern", "fig", "fir", "ivy", "moss", "oak", "pine", "reed", "yew"]
COLOURS = ["blue", "grey", "clear", "red"]


def _words(tokens: list[int]) -> list[str]:
    return [WORDS[token] for token in tokens]


@kind(10, "Which drafts are accepted?")
def chain(random: Random) -> Question:
    root, *rest = random.sample(range(len(WORDS)), len(WORDS))
    drafted, rivals, history = rest[:5], rest[5:], random.randint(10, 90)
    agreed = random.choice([0, 1, 1, 2, 2, 3, 3, 4, 5])
    predicted = [
        token if i < agreed or (i > agreed and random.random() < 0.6) else rivals[i]
        for i, token in enumerate(drafted)
    ] + rivals[5:]
    emitted, seq_len = accept_chain(drafted, predicted, history)
    last = WORDS[emitted[-1]]
    if agreed == 5:
        end = f'Every draft is right, so the choice after the last, "{last}", is the bonus token.'
    else:
        end = (
            f'Then the target chooses "{last}" where the draft says "{WORDS[drafted[agreed]]}". '
            "That choice was made on the right text, and is emitted. Any later one follows a wrong "
            "token, and is worthless even if it agrees."
        )
    return Question(
        [
            f"A request has {history} tokens in the cache. A greedy target is fed the root, "
            f'"{WORDS[root]}", and a chain of five drafts. Each word is one token.',
            Table(
                ["fed", "token", "the target's choice after it"],
                zip(
                    ["root", *(f"draft {n}" for n in range(1, 6))],
                    _words([root, *drafted]),
                    _words(predicted),
                    strict=True,
                ),
            ),
        ],
        [
            Part("Which tokens does the round emit?", _words(emitted)),
            Part("How many tokens does the cache hold after the rollback?", seq_len),
        ],
        [
            "Each draft is compared with the choice on the line above it, which accepts "
            f"{count(agreed, 'draft')}. {end}",
            f"The cache keeps the history, the root and the accepted drafts: {history} + 1 + "
            f'{agreed} = {seq_len}. "{last}" has not been fed yet, and is the next root.',
        ],
    )


@kind(10, "Accept or recover")
def rejection(random: Random) -> Question | None:
    p, q = (_tenths(random) for _ in range(2))
    drafts, draws = random.choices(range(4), q, k=2), random.sample(range(5, 100, 10), 3)
    residual = [max(a - b, 0) for a, b in zip(p, q, strict=True)]
    owed, numbers = sum(residual), iter(draws)
    edges = [100 * sum(residual[:n]) / (owed or 1) for n in range(4)]
    edges += [100 * p[x] / q[x] for x in drafts]
    if sum(map(bool, residual)) < 2 or any(abs(u - edge) < 2 for u in draws for edge in edges):
        return None
    odds, draft_odds = exact(p) / 10, exact(q) / 10
    path, emitted = accept_by_rejection(
        [-1, 0, 1], [0, *drafts], [draft_odds] * 2, lambda node: odds, lambda: next(numbers) / 100
    )
    rate, accepted = torch.minimum(odds, draft_odds), len(path) - 1
    tests = [
        f'For "{COLOURS[x]}", u × q is {u / 100} × {q[x] / 10} = {u * q[x] / 1000} and p is '
        f"{p[x] / 10}, so it is {'accepted' if n < accepted else 'rejected'}."
        for n, (x, u) in enumerate(zip(drafts[: accepted + 1], draws, strict=False))
    ]
    if accepted == 2:
        source = "The bonus token is drawn from p itself"
    else:
        shares = ", ".join(f"{part}/{owed}" if part else "0" for part in residual)
        source = f"The residual is max(0, p − q), scaled to sum to 1: [{shares}]"
    return Question(
        [
            "The target's distribution is p and the drafter's is q, the same at every position. "
            f'The drafter has drawn the chain "{COLOURS[drafts[0]]}", "{COLOURS[drafts[1]]}".',
            Table(["token", *COLOURS], [["p", *odds.tolist()], ["q", *draft_odds.tolist()]]),
            "Rejection sampling accepts a draft x if u × q(x) < p(x). The round ends with a token "
            "from the residual after a rejection, or else with one from p. To draw it, lay the "
            "chances end to end from 0 to 1 in the table's order, and see where u falls. Each test "
            f"and each draw takes the next u from the series {[u / 100 for u in draws]}.",
        ],
        [
            Part(
                "What is this drafter's acceptance rate, in general?", round(float(rate.sum()), 1)
            ),
            Part("Which tokens does this round emit?", [COLOURS[x] for x in emitted]),
        ],
        [
            f"The rate is the sum of min(p, q): {added(rate.tolist())} = {show(rate.sum())}.",
            f"{' '.join(tests)} {source}. The next u, {draws[len(tests)] / 100}, falls in the "
            f'stretch of "{COLOURS[emitted[-1]]}".',
        ],
    )


def _tenths(random: Random) -> list[int]:
    a, b, c = sorted(random.sample(range(1, 10), 3))
    return [a, b - a, c - b, 10 - c]


@kind(10, "A path through a tree")
def tree_path(random: Random) -> Question | None:
    parents = [-1, 0, 0, *(random.randint(max(node - 4, 1), node - 1) for node in range(3, 8))]
    tokens, history = random.sample(range(len(WORDS)), 8), random.randint(10, 90)
    choices = []
    for node in range(8):
        below = [tokens[child] for child in range(8) if parents[child] == node]
        choices.append(random.choice(below if below and random.random() < 0.8 else tokens[1:]))
    path, emitted = accept_path(parents, tokens, choices.__getitem__)
    node = random.randrange(4, 8)
    seen = tree_mask(parents)[node].nonzero().flatten().tolist()
    if len(path) < 2 or node in path or any(map(int.__eq__, tokens, choices)):
        return None
    words, position = _words(tokens), history + len(seen) - 1
    walk = [
        f'After node {parent} the target chooses "{words[child]}", which its child {child} has.'
        for parent, child in pairwise(path)
    ]
    return Question(
        [
            f"After a history of {history} tokens, a greedy target verifies this tree in one pass. "
            "Node 0 is the root, which follows the history. Positions are counted from 0.",
            Table(
                ["node", "parent", "token", "the target's choice after it"],
                zip(range(8), ["none", *parents[1:]], words, _words(choices), strict=True),
            ),
        ],
        [
            Part("Which nodes form the accepted path, from the root on?", path),
            Part("Which tokens does the round emit?", _words(emitted)),
            Part(f"Which of the tree's nodes may node {node} see?", seen),
            Part(f"What is node {node}'s position for RoPE?", position),
        ],
        [
            f'{" ".join(walk)} After node {path[-1]} it chooses "{WORDS[emitted[-1]]}", which no '
            "child of that node has. That token is emitted too, and ends the round.",
            f"A node sees itself and its ancestors, so node {node} sees {seen}. Its position is "
            f"the root's plus its depth, {history} + {len(seen) - 1} = {position}, whatever its "
            "place in the list.",
        ],
        figure=partial(draw_draft_tree, parents, words),
        answer_figure=partial(draw_draft_tree, parents, words, path=path, last=WORDS[emitted[-1]]),
    )


BRANCHES = (
    "The tail is the tokens in a last page that is not full. Branch 0 keeps the original, and "
    "each other branch starts with a copy of it. A branch's span is the fewest whole pages that "
    "hold its tail and its drafts."
)


@kind(11, "Room for the branches")
def branch_room(random: Random) -> Question:
    size, branches, steps = random.choice([4, 8, 16]), random.randint(2, 6), random.randint(2, 6)
    tail = random.randrange(1, size)
    seq_len = size * random.randint(2, 7) + tail
    span, fresh = branch_layout(seq_len, branches, steps, size)
    copied = len(draft_slots_twin(torch.arange(400), seq_len, span, branches, steps, size)[2])
    return Question(
        [
            f"Pages hold {size} tokens, and a request has {seq_len} tokens, counting the root. The "
            f"draft model continues it in {branches} branches for {steps} steps, each of which "
            f"writes one draft in every branch. {BRANCHES}"
        ],
        [
            Part("How many slots long is a span?", span),
            Part("How many new pages does drafting take?", fresh // size),
            Part("How many tokens are copied before it starts?", copied),
        ],
        [
            f"{seq_len} tokens leave a tail of {tail}. With the drafts that is {tail} + {steps} = "
            f"{tail + steps} slots, which round up to {span}, or {count(span // size, 'page')}.",
            f"The branches take {branches} × {span // size} = {branches * span // size} pages. The "
            f"request already has the tail's page, so {fresh // size} must be new. All branches "
            f"but the first copy the tail: {branches - 1} × {tail} = {copied}.",
        ],
    )


@kind(11, "Where a branch writes")
def branch_slots(random: Random) -> Question:
    full, tail, steps = random.randint(1, 2), random.randint(1, 3), random.randint(2, 3)
    seq_len, branch = 4 * full + tail, random.randint(1, 2)
    span, fresh = branch_layout(seq_len, 3, steps, 4)
    table = random.sample(range(14), (seq_len + fresh) // 4)
    slot_list = torch.tensor(slots_of(table, range(seq_len + fresh), 4))
    placed = draft_slots_twin(slot_list, seq_len, span, 3, steps, 4)
    drafts = placed[0][branch].tolist()
    sources, targets = (slots.view(2, tail)[branch - 1].tolist() for slots in placed[1:])
    entry = full + branch * span // 4
    return Question(
        [
            f"Pages hold 4 tokens. A request has {seq_len} tokens, counting the root, and drafts 3 "
            f"branches for {steps} steps, each of which writes one draft in every branch. With the "
            f"pages that are reserved for this, its page table is {table}. {SLOTS}",
            f"{BRANCHES} The spans follow one another in the table, from the tail's page on. "
            f"Follow branch {branch}.",
        ],
        [
            Part("From which slots is its tail copied?", sources),
            Part("To which slots is it copied?", targets),
            Part("To which slots does it write its drafts?", drafts),
        ],
        [
            f"The prefix has {count(full, 'full page')} and a tail of {tail}, which lies at the "
            f"start of page {table[full]}, in the slots {sources}. The tail and {steps} drafts "
            f"need a span of {count(span // 4, 'page')}.",
            f"So branch {branch} starts at entry {full} + {branch} × {span // 4} = {entry} of the "
            f"table, and has the pages {table[entry : entry + span // 4]}. Its copy of the tail "
            f"takes their first slots, {targets}, and its drafts take the next, {drafts}.",
        ],
        answer_figure=partial(draw_branches, table, seq_len, 4, *placed),
    )


@kind(11, "Close the gaps")
def compaction(random: Random) -> Question | None:
    history, path = random.randint(3, 9), [0, *sorted(random.sample(range(1, 8), 3))]
    table = random.sample(range(12), ceil_div(history + 8, 4))
    targets, sources = compaction_moves(table, history, path, 4)
    if len(targets) < 2:
        return None
    lies = slots_of(table, [history + node for node in path], 4)
    belongs = slots_of(table, range(history, history + 4), 4)
    rows = [(n, history + n, lies[j], history + j, belongs[j]) for j, n in enumerate(path)]
    kept = ceil_div(history + 4, 4)
    return Question(
        [
            f"Pages hold 4 tokens, and a request has the page table {table}. Its pages hold a "
            f"history of {history} tokens, and then the nodes 0 to 7 of a verified tree, in order. "
            f"The accepted path is {path}. {SLOTS}",
            "Compaction makes the fewest copies that leave the path straight behind the history. "
            "Then the request is shortened, and pages with no token are freed.",
        ],
        [
            Part(
                "Which slots are copied, each as (from, to), in the path's order?",
                list(zip(sources, targets, strict=True)),
            ),
            Part("Which pages are freed?", table[kept:]),
        ],
        [
            f"Node n lies at place {history} + n, and the path belongs at the places {history} to "
            f"{history + 3}. Both go through the page table, and a node moves if they differ.",
            Table(["node", "lies at", "in slot", "belongs at", "in slot"], rows),
            f"The request keeps {history} + 4 = {history + 4} tokens, which take its first {kept} "
            f"pages. That frees {table[kept:]}.",
        ],
        answer_figure=partial(draw_compaction, table, history, 4, 8, path, targets, sources),
    )
