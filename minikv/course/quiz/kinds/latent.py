"""Lessons 13 and 14: latent attention, and the indexer that makes it sparse."""

import math
from random import Random

import torch
from torch import Tensor

from ....kernels.latent.reference import absorb_query, expand_output
from ....kernels.sparse.reference import index_twin, index_views, top_slots
from ...exercises.shared.solutions.attention import expand_latents
from ..question import Part, Question, Table, kind
from ..wording import products, series, show, slot_sum
from .pages import SLOTS

ROW = "A cached row is a latent of rank 3, followed by a rotary key of one number."


def _vector(random: Random, length: int) -> list[int]:
    return random.choices([-2, -1, 1, 2, 3, 4], k=length)


def _matrix(random: Random) -> list[list[int]]:
    return [random.sample([-1, 0, 1, 2, 3], 3) for _ in range(2)]


def _batched(*values: object) -> list[Tensor]:
    """Give each an axis of one head, or of one token."""
    return [torch.tensor([value], dtype=torch.float32) for value in values]


def _whole(result: Tensor) -> list[int]:
    return result.flatten().int().tolist()


def _sums(lines: list[list[int]], vector: list[int], results: list[int]) -> str:
    return series(
        f"{products(line, vector)} = {x}" for line, x in zip(lines, results, strict=False)
    )


@kind(13, "Expand a row")
def expand_row(random: Random) -> Question:
    row, up, down = _vector(random, 4), _matrix(random), _matrix(random)
    key, value = map(_whole, expand_latents(*_batched(row, up, down)))
    return Question(
        [
            f"{ROW} A token has the row {row}. One head makes the plain part of its key with the "
            f"matrix U = {up}, and its value with V = {down}, both written line by line. A key is "
            "its plain part and then the rotary key."
        ],
        [
            Part("Which key does the row stand for, in this head?", key),
            Part("Which value?", value),
        ],
        [
            f"The latent is {row[:3]}. U times the latent gives {_sums(up, row[:3], key)}. The "
            f"rotary key, {row[3]}, passes through no matrix, so the key is {key}.",
            f"V times the latent gives {_sums(down, row[:3], value)}. A value has no rotary part.",
        ],
    )


@kind(13, "Absorb the query")
def absorb(random: Random) -> Question:
    plain, rotary, up = _vector(random, 2), _vector(random, 1), _matrix(random)
    rows = [_vector(random, 4) for _ in range(2)]
    query = absorb_query(*_batched([plain], [rotary], up)).flatten()
    absorbed, dots = _whole(query), _whole(torch.tensor(rows).float() @ query)
    columns = [list(column) for column in zip(*up, strict=True)]
    return Question(
        [
            f"{ROW} One head makes the plain part of its key with the matrix U = {up}, written "
            f"line by line. Its query has the plain part {plain} and the rotary part {rotary}. The "
            f"cache holds the rows {rows[0]} and {rows[1]}.",
            "The absorbed query is the vector whose dot product with any cached row equals the "
            "query's dot product with that row's expanded key.",
        ],
        [
            Part("What is the absorbed query?", absorbed),
            Part("What are the query's products with the two keys, before any scale?", dots),
        ],
        [
            "Moving the brackets turns q · (Uc) into (Uᵀq) · c. So multiply each column of U with "
            f"the plain query: {_sums(columns, plain, absorbed)}. The rotary part follows "
            f"unchanged, which gives {absorbed}.",
            f"The rows are then used just as they lie: {_sums(rows, absorbed, dots)}.",
        ],
    )


@kind(13, "From latents back to values")
def latent_output(random: Random) -> Question | None:
    quarters, down = random.sample([1, 1, 2], 3), _matrix(random)
    rows = [_vector(random, 4) for _ in range(3)]
    columns = [list(column) for column in zip(*rows, strict=True)][:3]
    sums = [sum(map(int.__mul__, quarters, column)) for column in columns]
    if any(total % 4 for total in sums):
        return None
    mean, weights = [total // 4 for total in sums], [quarter / 4 for quarter in quarters]
    out = _whole(expand_output(*_batched([mean], down)))
    return Question(
        [
            f"{ROW} One head makes its values with the matrix V = {down}, written line by line. In "
            "an absorbed decode step, its softmax gives three tokens these weights.",
            Table(["token", "row", "weight"], zip(range(3), rows, weights, strict=True)),
        ],
        [
            Part("Which vector does attention over the cache return, before V is applied?", mean),
            Part("What is the head's output?", out),
        ],
        [
            "The latents act as the values, and the rotary keys take no part. Their weighted "
            f"average starts with {products(weights, columns[0])} = {mean[0]}, and is {mean}.",
            f"V is the same for every token, so it is applied once, to the average: "
            f"{_sums(down, mean, out)}. Averaging the three expanded values would give the same.",
        ],
    )


@kind(14, "Score with the indexer")
def indexer(random: Random) -> Question | None:
    q, keys = [_vector(random, 2) for _ in range(2)], [_vector(random, 2) for _ in range(3)]
    gates = random.sample([random.choice([2, 4, 6]), random.choice([-2, -4])], 2)
    scores = _whole(index_twin(*(torch.tensor(x).float() for x in (q, gates, keys))))
    dots = (torch.tensor(keys) @ torch.tensor(q).T).tolist()
    if len(set(scores)) < 3 or min(map(min, dots)) >= 0:
        return None
    votes = [[max(dot, 0) for dot in pair] for pair in dots]
    sums = [f"({products(gates, pair)}) / 2" for pair in votes]
    best = "ABC"[scores.index(max(scores))]
    return Question(
        [
            f"An indexer has two heads, with the queries {q[0]} and {q[1]}, and the gates {gates}. "
            f"The cached keys are A = {keys[0]}, B = {keys[1]} and C = {keys[2]}.",
            "A head's vote for a key is their dot product after a ReLU, max(0, x). A key's score "
            "is the sum of its votes, each times its gate, divided by √4.",
        ],
        [
            Part("What are the scores of A, B and C?", scores),
            Part("Which token is selected, if k is 1?", best),
        ],
        [
            "The ReLU comes before the gate. A negative product is silent, and so a negative gate "
            "can never turn it into a vote in favour.",
            Table(
                ["key", "products", "votes", "sum", "score"],
                zip("ABC", dots, votes, sums, scores, strict=True),
            ),
            f"{best} has the largest score.",
        ],
    )


@kind(14, "From scores to slots")
def selection(random: Random) -> Question:
    size, visible = random.choice([2, 4]), random.randint(5, 7)
    table = random.sample(range(12), 8 // size)
    scores = [*map(float, random.sample(range(-6, 10), visible)), *[-math.inf] * (8 - visible)]
    few, many = (top_slots(torch.tensor(scores), torch.tensor(table), k, size) for k in (3, 8))
    chosen = [position for position in range(8) if many[position] in few]
    return Question(
        [
            f"Pages hold {size} tokens, and a request has the page table {table}. {SLOTS} The "
            "indexer gives these scores, where −∞ marks a position that may not be seen.",
            Table(["position", *range(8)], [["score", *scores]]),
            "A selection has k entries: the slots of the best positions that may be seen, in order "
            "of position, and then a hole, −1, in each spare entry.",
        ],
        [
            Part("What is the selection for k = 3?", few.tolist()),
            Part("What is it for k = 8?", many.tolist()),
        ],
        [
            f"The three best scores are at the positions {series(chosen)}. "
            + " ".join(slot_sum(table, position, size) for position in chosen),
            f"With k = 8, all {visible} visible positions are selected, even with a negative "
            f"score, and the rest are holes: {show(many)}.",
        ],
    )


@kind(14, "Find your way around an indexer's page")
def index_bytes(random: Random) -> Question:
    size, width = random.choice([4, 8, 16]), random.choice([16, 32, 48, 64])
    page, row, page_bytes = random.randint(1, 9), random.randrange(1, size), size * (width + 4)
    codes, scales = index_views(torch.empty(10, page_bytes, dtype=torch.uint8), size, width)
    key, scale = (view[page, row].storage_offset() * view.itemsize for view in (codes, scales))
    start = page * page_bytes
    return Question(
        [
            f"An indexer's page holds {size} tokens: first all their keys, of {width} one-byte "
            "codes each, and then all their scales, of 4 bytes each. The pages lie end to end from "
            f"byte 0 of the pool. Take the token in slot {page * size + row}, where slots are "
            "numbered from 0, straight through the pool."
        ],
        [
            Part("At which byte of the pool does its key start?", key),
            Part("At which byte does its scale start?", scale),
        ],
        [
            f"Slot {page * size + row} is token {row} of page {page}. A page has {size} × ({width} "
            f"+ 4) = {page_bytes:,} bytes, so this one starts at byte {start:,}.",
            f"The key starts at {start:,} + {row} × {width} = {key:,}. The scales come after all "
            f"{size} keys, so this one starts at {start:,} + {size} × {width} + {row} × 4 = "
            f"{scale:,}.",
        ],
    )
