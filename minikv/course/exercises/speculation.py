"""Lesson 10: speculation."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ... import viz
from ...engine.speculation import trees
from ...kernels.attention import steps
from ..checking.exercise import (
    Case,
    Difference,
    Exercise,
    Fault,
    Mistake,
    Values,
    listed_case,
    named,
)
from ..checking.inputs import RandomInputs, output
from .causes import speculation as rules
from .causes import with_causes
from .shared.harnesses import call_tree_step
from .shared.solutions.reuse import accept_chain

TILE = 8
TWO_BRANCHES = [-1, 0, 1, 2, 0, 4, 5]


def chain_cases(draws: RandomInputs) -> Iterator[Case]:
    tokens, miss = draws.pages(7, 99), draws.integer(1, 5)
    for drafted, predicted in [
        ([4, 5, 6], [4, 5, 9, 2]),
        ([4, 5, 6], [8, 1, 1, 1]),
        ([4, 5, 6], [4, 5, 6, 7]),
        ([4, 5, 6], [4, 9, 6, 7]),
        ([], [3]),
        ([4, 4, 0, 6], [4, 4, 0, 4, 6]),
        (tokens[:6], [*tokens[:miss], 99, *tokens[miss + 1 :]]),
    ]:
        yield listed_case(drafted=drafted, predicted=predicted, history=draws.integer(5, 30))


def run_chain(answer: Any, drafted: list[int], predicted: list[int], history: int) -> Values:
    results = named(answer(drafted, predicted, history), "emitted", "seq_len")
    return results | {"emitted": str(results["emitted"])}


def chain_oracle(drafted: list[int], predicted: list[int], history: int) -> Values:
    agreed = max(n for n in range(len(predicted)) if drafted[:n] == predicted[:n])
    return {"emitted": str([*drafted[:agreed], predicted[agreed]]), "seq_len": history + 1 + agreed}


def mask_cases(draws: RandomInputs) -> Iterator[Case]:
    random = [-1, *(draws.integer(0, node) for node in range(1, 10))]
    for parents in [[-1, 0, 0], [-1], [-1, 0, 1, 2, 3], [-1, 0, 1, 0], TWO_BRANCHES, random]:
        yield listed_case(parents=parents)


def mask_oracle(parents: list[int]) -> Values:
    mask = torch.zeros(len(parents), len(parents), dtype=torch.bool)
    for row in range(len(parents)):
        node = row
        while node >= 0:
            mask[row, node], node = True, parents[node]
    return {"mask": mask}


def step_cases(draws: RandomInputs) -> Iterator[Case]:
    random = [-1, *(draws.integer(0, node) for node in range(1, 6))]
    start = TILE * draws.integer(1, 7)
    for name, parents, tokens, first, history in [
        ("the tile is the tree", [*TWO_BRANCHES, 0], list(range(8)), 0, 0),
        ("the tree follows a history", [-1, 0, 1, 0], [0, 1, 2, 3], 0, 4),
        ("the tile runs past the tree", [-1, 0, 0, 1], [0, 1, 2, 3], 8, 9),
        ("the tile starts inside the tree", TWO_BRANCHES, [3, 4, 5, 6], 8, 6),
        ("a random tree", random, list(range(8)), start, start + draws.integer(-2, 4)),
        ("two heads to a token, and padding", [-1, 0, 0], [0, 0, 1, 1, 2, 2, 3, 3], 0, 3),
    ]:
        yield Case(
            f"{name} (parents {parents}, tokens {tokens}, first key {first}, history {history})",
            {
                **mask_oracle(parents),
                "tokens": torch.tensor(tokens),
                "first": first,
                "history": history,
            },
        )


def run_step(answer: Any, mask: Tensor, tokens: Tensor, first: int, history: int) -> Values:
    out, sizes = output(len(tokens), TILE, dtype=torch.int32), torch.tensor([len(mask), history])
    call_tree_step[(1,)](answer, mask, sizes, tokens, first, out, len(tokens), TILE)
    return {"visible": out == 1}


def step_oracle(mask: Tensor, tokens: Tensor, first: int, history: int) -> Values:
    whole = torch.zeros(64, 64, dtype=torch.bool)
    whole[:, :history] = True
    whole[: len(mask), history : history + len(mask)] = mask
    return {"visible": whole[tokens, first : first + TILE]}


def path_cases(draws: RandomInputs) -> Iterator[Case]:
    tokens = [9, 1, 2, 3, 4, 2, 6]
    for name, choices in [
        ("no child matches", [7, 0, 0, 0, 0, 0, 0]),
        ("the first branch, in part", [1, 2, 8, 0, 0, 0, 0]),
        ("a whole branch", [1, 2, 3, 5, 0, 0, 0]),
        ("the second branch", [4, 0, 0, 0, 2, 6, 8]),
        ("the token is in the tree, but not a child", [1, 6, 0, 0, 0, 0, 7]),
    ]:
        title = f"{name} (parents {TWO_BRANCHES}, tokens {tokens}, the target's choices {choices})"
        yield Case(title, {"parents": TWO_BRANCHES, "tokens": tokens, "choices": choices})
    # Level by level, so that no child follows its parent. The path goes through the token 0.
    parents, tokens = [-1, 0, 0, 0, 1, 3, 3, 6], [token + 1 for token in draws.pages(8, 99)]
    tokens[6] = 0
    choices = [tokens[3], tokens[4], 0, 0, 0, 0, tokens[7], tokens[0]]
    title = f"three children (parents {parents}, tokens {tokens}, the target's choices {choices})"
    yield Case(title, {"parents": parents, "tokens": tokens, "choices": choices})


def run_path(answer: Any, parents: list[int], tokens: list[int], choices: list[int]) -> Values:
    asked = []

    def choose(node: int) -> int:
        asked.append(node)
        if len(asked) > 100:
            cause = "the loop neither moves on to a child nor stops when there is none."
            raise Fault("It called choose 100 times, so the walk never ends.", cause)
        return choices[node]

    results = named(answer(parents, tokens, choose), "path", "emitted")
    return {name: str(value) for name, value in (results | {"the calls of choose": asked}).items()}


def _best_path(parents: list[int], tokens: list[int], choices: list[int]) -> list[int]:
    paths = [row.nonzero().flatten().tolist() for row in mask_oracle(parents)["mask"]]
    valid = [p for p in paths if all(tokens[node] == choices[parents[node]] for node in p[1:])]
    return max(valid, key=len)


def path_oracle(parents: list[int], tokens: list[int], choices: list[int]) -> Values:
    path = _best_path(parents, tokens, choices)
    emitted = [choices[node] for node in path]
    return {"path": str(path), "emitted": str(emitted), "the calls of choose": str(path)}


def explain_path(args: Values, results: Values) -> Difference:
    name, expected = next(x for x in path_oracle(**args).items() if results[x[0]] != x[1])
    path, labels = _best_path(**args), list(map(str, args["tokens"]))
    last = str(args["choices"][path[-1]])
    draw = partial(viz.draw_draft_tree, args["parents"], labels, path=path, last=last)
    return Difference(f"{name} should be {expected}, but yours is {results[name]}.", draw)


ANY_EARLIER = "node in range(len(parents)) for parent in range(node)"
ASK_ALL = "choose = [choose(i) for i in range(len(parents))].__getitem__"
ASK_EACH = "[choose(p) for p in parents if p == path[-1]] * 0"

EXERCISES = [
    Exercise(
        solution=accept_chain,
        lesson=10,
        cases=chain_cases,
        run=run_chain,
        oracle=chain_oracle,
        mistakes=(
            Mistake(
                "the target's own token is left out. After the last agreement, its next "
                "prediction is right too.",
                {"predicted[: agreed + 1]": "predicted[:agreed]"},
            ),
            Mistake(
                "it counts agreements after the first miss. Those follow a wrong token.",
                {"return": "agreed = sum(map(int.__eq__, drafted, predicted))\n    return"},
            ),
            Mistake(
                "drafted[i] is compared with the token after it. Its rival is predicted[i].",
                {"== predicted[agreed]": "== predicted[agreed + 1]"},
            ),
            Mistake(
                "the rejected drafts stay in the cache. Roll back to the last accepted one.",
                {"history + 1 + agreed": "history + 1 + len(drafted)"},
            ),
            Mistake(
                "the root is missing from seq_len. It was fed in this pass, and stays.",
                {"history + 1 + agreed": "history + agreed"},
            ),
            Mistake(
                "the last emitted token is counted in seq_len. It has not been fed yet.",
                {"history + 1 + agreed": "history + 2 + agreed"},
            ),
        ),
    ),
    Exercise(
        solution=trees.tree_mask,
        lesson=10,
        cases=mask_cases,
        run=lambda answer, parents: {"mask": answer(parents)},
        oracle=mask_oracle,
        axes={"mask": ("node", "sees node")},
        mistakes=(
            Mistake(
                "it is the plain causal mask, so a node sees the other branches.",
                {"mask[parents[node]]": "mask[node - 1]"},
            ),
            Mistake(
                "a node sees only its parent. It sees all that its parent sees.",
                {"mask[node] |= mask[parents[node]]": "mask[node, parents[node]] = True"},
            ),
            Mistake(
                "the walk up stops short of the root, node 0, which every node sees.",
                {"    return": "    mask[1:, 0] = False\n    return"},
            ),
            Mistake(
                "the root's parent, -1, is used as an index, and means the last node.",
                {"range(1, ": "range(0, "},
            ),
            Mistake(
                "a node's row is overwritten by its parent's, so it loses itself.", {"|=": "="}
            ),
            Mistake(
                "a node does not see itself.",
                {"return mask": "return mask.fill_diagonal_(False)"},
            ),
            Mistake(
                "the mask is transposed. A row is the node that looks.",
                {"return mask": "return mask.T"},
            ),
        ),
    ),
    Exercise(
        solution=steps.tree_step,
        lesson=10,
        cases=step_cases,
        run=run_step,
        oracle=step_oracle,
        axes={"visible": ("row", "column")},
        mistakes=(
            Mistake(
                "the history is hidden. Every node sees all of it.",
                {"(columns < 0) | ": ""},
            ),
            Mistake(
                "positions are used as the mask's columns. Subtract the history first.",
                {" - history": "", "(columns < 0)": "(columns < history)"},
            ),
            Mistake(
                "columns beyond the tree are read, and they run into the mask's next row.",
                {" & (columns < size)": ""},
            ),
            Mistake(
                "the history's negative columns are read too, from before the mask's start.",
                {" & (columns >= 0)": ""},
            ),
            Mistake(
                "the mask is read transposed. Entry (i, j) is at i * size + j.",
                {"rows * size + columns": "columns * size + rows"},
            ),
            Mistake(
                "entries that the load skips come out as visible, even beyond the tree. Pass "
                "other=0, and make the history visible by a test of its own.",
                {", other=0": ""},
            ),
            Mistake(
                "a padding row is read, and it lies past the mask's end.",
                {"(rows < size) & ": ""},
            ),
        ),
    ),
    Exercise(
        solution=trees.accept_path,
        lesson=10,
        cases=path_cases,
        run=run_path,
        oracle=path_oracle,
        explain=explain_path,
        mistakes=(
            Mistake(
                "it looks at a node's first child only. Any child may match.",
                {"enumerate(parents)}": "enumerate(parents) if parent == node - 1}"},
            ),
            Mistake(
                "it follows a matching token anywhere in the tree. It must be a child of the "
                "current node.",
                {"node, parent in enumerate(parents)": ANY_EARLIER},
            ),
            Mistake(
                "the root is missing from the path, which always starts at node 0.",
                {"return path, emitted": "return path[1:], emitted"},
            ),
            Mistake(
                "choose is called again for each child. Call it once, and keep its token.",
                {"while (path": f"while {ASK_EACH} or (path"},
            ),
            Mistake(
                "the target's last token is left out. It matches no child, but it is still right.",
                {"return path, emitted": "return path, emitted[:-1]"},
            ),
            Mistake(
                "choose is called for nodes off the path, or twice for one. Each call uses up a "
                "random draw.",
                {"    children =": f"    {ASK_ALL}\n    children ="},
            ),
        ),
    ),
]
EXERCISES = with_causes(EXERCISES, rules)
