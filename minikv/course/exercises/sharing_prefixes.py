"""Lesson 09: sharing prefixes."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from ...cache import Node, PageAllocator, PoolFullError, prefix
from ...cache.table import copy_on_write
from ..checking.exercise import (
    Case,
    Exercise,
    Fault,
    Mistake,
    Values,
    WrongShape,
    listed_case,
    named,
)
from ..checking.inputs import RandomInputs
from .causes import sharing_prefixes as rules
from .causes import with_causes
from .shared.solutions.reuse import chain_hashes
from .shared.trees import SAMPLE, Spec, build, describe, labels_of, random_tree, text_of

DEEP = 3000


def hash_cases(draws: RandomInputs) -> Iterator[Case]:
    tokens, changed = draws.pages(draws.integer(12, 24), 200), draws.integer(4, 12)
    for a, b, page_size in [
        ([1, 2, 3, 4], [1, 2, 3, 4], 2),
        ([1, 2, 3, 4], [1, 2, 3, 5], 2),
        ([1, 2, 3, 4, 5], [1, 2, 3, 4, 5], 2),
        ([1, 2, 7, 8], [3, 4, 7, 8], 2),
        ([1, 2, 7, 8, 5, 6], [3, 4, 7, 8, 5, 6], 2),
        ([1, 2, 3, 4, 5, 6], [3, 4, 1, 2, 5, 6], 2),
        ([1, 2, 3, 9, 9, 9], [3, 2, 1, 9, 9, 9], 3),
        ([1, 2, 3, 4, 5, 6], [1, 2, 9, 4, 5, 6], 2),
        ([1, 2, 3, 4], [1, 2, 3, 4, 5, 6, 7], 2),
        ([1, 23, 4, 5], [12, 3, 4, 5], 2),
        ([1, 2], [1, 2], 3),
        (tokens, [*tokens[:changed], 200, *tokens[changed + 1 :]], 4),
    ]:
        yield Case(f"{a} and {b}, page size {page_size}", {"a": a, "b": b, "page_size": page_size})


def run_hashes(answer: Any, a: list[int], b: list[int], page_size: int) -> Values:
    first, second = answer(a, page_size), answer(b, page_size)
    if not isinstance(first, list):
        raise WrongShape(f"It should return a list, not {str(first)[:40]}.")
    same = [x == y for x, y in zip(first, second, strict=False)]
    return {"the number of hashes": len(first), "which pages hash the same": str(same)}


def hash_oracle(a: list[int], b: list[int], page_size: int) -> Values:
    same = [a[:end] == b[:end] for end in range(page_size, len(a) + 1, page_size)]
    return {"the number of hashes": len(same), "which pages hash the same": str(same)}


def match_cases(draws: RandomInputs) -> Iterator[Case]:
    tree = random_tree(draws)
    path = tree[0][1] + tree[1][1] + tree[3][1]
    cut = 2 * draws.integer(1, 8)
    texts = [
        "thecat",
        "thecatsits",
        "thecow",
        "thecatran!",
        "thecatdozes",
        "zebras",
        "",
        "thXXecat",
        "thecatXXsits",
        "thecsits",
        "thec",
        "thXXat",
        "thecatraXXffsits",
        "adogsits",
    ]
    pairs = [*((SAMPLE, text) for text in texts), (tree, path[:-2])]
    for spec, text in [*pairs, (tree, f"{path[:cut]}XX{path[cut + 2 :]}")]:
        name = (
            f"labels {text_of(labels_of(text)) or 'none'} in the tree {describe(build(spec)[-1])}"
        )
        yield Case(name, {"tree": spec, "text": text})
    chain = [[index - 1, "ab", index, 0] for index in range(DEEP)]
    yield Case(f"a tree that is {DEEP} nodes deep", {"tree": chain, "text": "ab" * DEEP})


def run_match(answer: Any, tree: Spec, text: str) -> Values:
    root, labels = build(tree)[-1], labels_of(text)
    before = describe(root)
    results = named(answer(root, labels), "node", "used", "pages")
    if labels != labels_of(text):
        raise Fault("It changed `labels`.", "it takes labels out of the caller's list. Count them.")
    if not isinstance(node := results["node"], Node):
        raise WrongShape(f"node should be a Node, not {str(node)[:40]}.")
    changed = {"the tree": "changed" if root.pages or describe(root) != before else "unchanged"}
    return (
        results
        | {"node": text_of(node.labels) or "the root", "pages": str(results["pages"])}
        | changed
    )


def match_oracle(tree: Spec, text: str) -> Values:
    """Compare the text with the whole path to every node, and take the best."""
    paths: dict[int, tuple[str, list[int]]] = {-1: ("", [])}
    best: tuple[str, int, list[int]] = ("the root", 0, [])
    for index, (parent, own, first, _) in enumerate(tree):
        above, pages = paths[parent]
        paths[index] = above + own, [*pages, *range(first, first + len(own) // 2)]
        for used in range(1, len(own) // 2 + 1):
            if text.startswith(above + own[: 2 * used]):
                best = text_of(labels_of(own)), used, paths[index][1][: len(pages) + used]
    return {"pages": str(best[2]), "node": best[0], "used": best[1], "the tree": "unchanged"}


def split_cases(draws: RandomInputs) -> Iterator[Case]:
    locked = [[-1, "thecat", 0, 2], [0, "ranoff", 5, 1]]
    for name, tree, index, used in [
        ("a leaf", [[-1, "adog", 8, 0]], 0, 1),
        ("a node with children", SAMPLE[:3], 0, 2),
        ("a node with a parent and a sibling", SAMPLE[:3], 2, 1),
        ("a locked node", locked, 0, 1),
        ("a node with a parent and a child", random_tree(draws), 1, draws.integer(1, 3)),
    ]:
        title = f"{name}: {text_of(labels_of(str(tree[index][1])))}, used {used}"
        yield Case(title, {"tree": tree, "index": index, "used": used})


def run_split(answer: Any, tree: Spec, index: int, used: int) -> Values:
    nodes = build(tree)
    upper = answer(nodes[index], used)
    return {
        "the tree": describe(nodes[-1]),
        "the old node": text_of(nodes[index].labels),
        "the result": text_of(upper.labels) if isinstance(upper, Node) else upper,
    }


def split_oracle(tree: Spec, index: int, used: int) -> Values:
    parent, text, first, locks = tree[index]
    head, rest = text[: 2 * used], text[2 * used :]
    others = [[p + (p >= index), *fields] for p, *fields in tree]
    others[index : index + 1] = [[parent, head, first, locks], [index, rest, first + used, locks]]
    texts = {"the old node": text_of(labels_of(rest)), "the result": text_of(labels_of(head))}
    return {"the tree": describe(build(others)[-1])} | texts


def evict_cases(draws: RandomInputs) -> Iterator[Case]:
    for tree, order, count in [
        (SAMPLE, [3, 1, 2, 0], 1),
        (SAMPLE, [3, 1, 2, 0], 2),
        (SAMPLE, [2, 3, 1, 0], 4),
        (SAMPLE, [1, 2, 0, 3], 7),
        (SAMPLE, [3], 9),
        (SAMPLE, [3], 0),
        (SAMPLE, [], 2),
        (random_tree(draws), [3, 4, 1, 2, 0], draws.integer(5, 13)),
    ]:
        idle = [text_of(labels_of(tree[index][1])) for index in order]
        yield Case(f"count {count}, idle {idle}", {"tree": tree, "order": order, "count": count})


def run_evict(answer: Any, tree: Spec, order: list[int], count: int) -> Values:
    nodes = build(tree)
    idle = OrderedDict.fromkeys(nodes[index] for index in order)
    pages = answer(idle, count)
    left = [text_of(node.labels) for node in idle]
    return {"pages": str(pages), "the tree": describe(nodes[-1]), "idle": str(left)}


def evict_oracle(tree: Spec, order: list[int], count: int) -> Values:
    spans = [range(first, first + len(text) // 2) for _, text, first, _ in tree]
    pages = [page for index in order for page in reversed(spans[index])][:count]
    texts = [
        row[1][: 2 * len(set(span) - set(pages))] for row, span in zip(tree, spans, strict=True)
    ]
    kept = [index for index, text in enumerate(texts) if text]
    rest = [[[-1, *kept].index(tree[i][0]) - 1, texts[i], *tree[i][2:]] for i in kept]
    idle = [text_of(labels_of(texts[index])) for index in order if texts[index]]
    return {"pages": str(pages), "the tree": describe(build(rest)[-1]), "idle": str(idle)}


def cow_cases(draws: RandomInputs) -> Iterator[Case]:
    for table, seq_len, holders, free in [
        ([5, 2], 6, [2, 2], 1),
        ([5, 2], 6, [2, 1], 1),
        ([5, 2], 8, [2, 2], 1),
        ([4], 1, [3], 1),
        ([], 0, [], 1),
        ([5, 2], 7, [2, 2], 0),
        ([5, 2], 7, [2, 1], 0),
        ([5, 2], 8, [2, 2], 0),
    ]:
        yield listed_case(
            page_table=table, seq_len=seq_len, page_size=4, holders=holders, free=free
        )
    yield listed_case(
        page_table=draws.pages(3, 7),
        seq_len=32 + 4 * draws.integer(1, 4),
        page_size=16,
        holders=[9, 9, draws.integer(3, 9)],
        free=1,
    )


def run_cow(
    answer: Any, page_table: list[int], seq_len: int, page_size: int, holders: list[int], free: int
) -> Values:
    counts, allocator = dict(zip(page_table, holders, strict=True)), PageAllocator(8)
    allocator.release(allocator.allocate(8)[7:][:free])
    try:
        result = answer(page_table, seq_len, page_size, counts, allocator)
    except PoolFullError:
        result = "PoolFullError"
    return {
        "the result": str(result),
        "the table": str(page_table),
        "counts": str(dict(sorted(counts.items()))),
    }


def cow_oracle(
    page_table: list[int], seq_len: int, page_size: int, holders: list[int], free: int
) -> Values:
    counts, result = dict(zip(page_table, holders, strict=True)), "None"
    if seq_len < len(page_table) * page_size and holders[-1] > 1:
        result = str((page_table[-1], 7)) if free else "PoolFullError"
        if free:
            counts |= {page_table[-1]: holders[-1] - 1, 7: 1}
            page_table = [*page_table[:-1], 7]
    return {
        "the result": result,
        "the table": str(page_table),
        "counts": str(dict(sorted(counts.items()))),
    }


PAGE = "tuple(tokens[end - page_size : end])"

EXERCISES = [
    Exercise(
        solution=chain_hashes,
        lesson=9,
        cases=hash_cases,
        run=run_hashes,
        oracle=hash_oracle,
        mistakes=(
            Mistake(
                "a page's hash covers only its own tokens. Its keys depend on all that came "
                "before, so include the hash of the page before it.",
                {"(previous, ": "(0, "},
            ),
            Mistake(
                "it looks back by only one page. Chain the previous hash, not the previous tokens.",
                {f"(previous, {PAGE})": "tuple(tokens[max(end - 2 * page_size, 0) : end])"},
            ),
            Mistake(
                "the pages' hashes are added or XORed, which forgets their order. Hash the pair.",
                {"hash((previous, ": "previous + hash((0, "},
            ),
            Mistake(
                "a last page that is not full gets a hash. It is still being written to.",
                {"len(tokens) + 1": "len(tokens) + page_size"},
            ),
            Mistake(
                "the last full page gets no hash. The loop stops one page early.",
                {"len(tokens) + 1": "len(tokens)"},
            ),
            Mistake(
                "the order of a page's tokens does not count, as in a sum.", {"tuple(": "sum("}
            ),
        ),
    ),
    Exercise(
        solution=prefix.match_prefix,
        lesson=9,
        cases=match_cases,
        run=run_match,
        oracle=match_oracle,
        mistakes=(
            Mistake(
                "it compares only a node's first label. The labels may part ways in mid-node.",
                {" or node.labels[used] != label": ""},
            ),
            Mistake(
                "it goes on after a label that does not match. Nothing after that can be used.",
                {"break": "continue"},
            ),
            Mistake(
                "it enters a child before the node's own labels have all matched.",
                {"if used == len(node.labels) and label in": "if label in"},
            ),
            Mistake(
                "used counts the whole path. It counts the last node's labels only.",
                {"return node, used, pages": "return node, len(pages), pages"},
            ),
            Mistake(
                "it returns the last node's pages only. Collect those of the whole path.",
                {"node, used, pages": "node, used, node.pages[:used]"},
            ),
        ),
    ),
    Exercise(
        solution=prefix.split_node,
        lesson=9,
        cases=split_cases,
        run=run_split,
        oracle=split_oracle,
        mistakes=(
            Mistake(
                "the parent still points to the old node. File the new one under that label.",
                {"    node.parent.children[upper.labels[0]] = upper\n": ""},
            ),
            Mistake(
                "the old node's parent is not updated. It is now the new node.",
                {"node.pages[used:], upper": "node.pages[used:], node.parent"},
            ),
            Mistake(
                "the old node is filed under its former first label. Use its new one.",
                {"upper.children[node.labels[0]]": "upper.children[upper.labels[0]]"},
            ),
            Mistake(
                "the new node has no locks, so its pages could be evicted while in use.",
                {", locks=node.locks": ""},
            ),
        ),
    ),
    Exercise(
        solution=prefix.evict_pages,
        lesson=9,
        cases=evict_cases,
        run=run_evict,
        oracle=evict_oracle,
        mistakes=(
            Mistake(
                "it takes a node's first page. The rest are then useless, so take the last.",
                {".pop()": ".pop(0)"},
            ),
            Mistake(
                "a page goes but its label stays. Pop both lists.",
                {"node.labels.pop()": "node.labels[0]", "not node.labels": "not node.pages"},
            ),
            Mistake(
                "an empty node stays among its parent's children.",
                {"node.parent.children[label], ": ""},
            ),
            Mistake(
                "it takes whole nodes, and so more pages than were asked for.",
                {"len(pages) < count": "(len(pages) < count or (pages and node.labels))"},
            ),
        ),
    ),
    Exercise(
        solution=copy_on_write,
        lesson=9,
        cases=cow_cases,
        run=run_cow,
        oracle=cow_oracle,
        mistakes=(
            Mistake(
                "it copies a last page that is full. The next token goes into a new page anyway.",
                {"seq_len % page_size == 0": "not page_table"},
            ),
            Mistake(
                "it copies a page that has one holder, who may write to it.",
                {" or counts[page_table[-1]] == 1": ""},
            ),
            Mistake(
                "the old page's count is not lowered, so it will never be freed.",
                {"    counts[shared] -= 1\n": ""},
            ),
            Mistake(
                "the count changes before the allocation, which can fail. Allocate first.",
                {
                    "    counts[shared] -= 1\n": "",
                    "    shared, (own,)": "    counts[page_table[-1]] -= 1\n    shared, (own,)",
                },
            ),
        ),
    ),
]
EXERCISES = with_causes(EXERCISES, rules)
