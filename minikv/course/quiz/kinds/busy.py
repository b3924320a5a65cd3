"""Lesson 20: the overlap, the list of work, and the cascade."""

import heapq
from random import Random

from ....kernels.planned.work import balance_work, find_groups
from ...demos.overlap import SimulatedEngine
from ...exercises.shared.solutions.speed import run_ahead
from ..question import Part, Question, Table, kind
from ..wording import series, show


@kind(20, "A step ahead")
def step_ahead(random: Random) -> Question | None:
    steps, schedule, launch, update = (random.randint(*span) for span in [(4, 9), *[(1, 4)] * 3])
    host = schedule + launch + update
    forward = random.randint(host + 1, 16)
    run_ahead(engine := SimulatedEngine(steps, schedule, launch, forward, update))
    overlapped, turns = int(engine.timeline.total_us), steps * (host + forward)
    return Question(
        [
            f"An engine runs {steps} steps. For each, the host takes {schedule} ms to schedule it "
            f"and {launch} ms to launch it. The device then takes {forward} ms for its pass. Once "
            f"that has ended, the host takes {update} ms to update.",
        ],
        [
            Part("How long do all the steps take if host and device take turns?", turns, "ms"),
            Part(
                "How long if each step is launched before the one before it is waited for?",
                overlapped,
                "ms",
            ),
        ],
        [
            f"In turns, a step takes {host} + {forward} = {host + forward} ms, {steps} times.",
            f"The host's {host} ms fit within a pass, so the passes follow each other with no gap. "
            f"Only the first step's {schedule} + {launch} ms and the last step's {update} ms lie "
            f"outside them: {schedule + launch} + {steps} × {forward} + {update} = {overlapped}.",
        ],
    )


@kind(20, "When does the last worker end?")
def last_worker(random: Random) -> Question | None:
    places = random.randint(3, 4)
    lengths = [random.randrange(*span, 10) for span in [(200, 610), *[(20, 200)] * 3]]
    random.shuffle(lengths)
    items = balance_work(lengths, places, 1)
    sizes = [lengths[tile] / splits for tile, _, splits in items]
    if sum(lengths) % places or any(size % 1 for size in sizes) or len(items) == len(lengths):
        return None
    free, share = [0] * places, sum(lengths) // places
    for size in sizes:
        heapq.heapreplace(free, free[0] + int(size))
    counts = [sum(tile == index for tile, _, _ in items) for index in range(len(lengths))]
    return Question(
        [
            f"Four tiles have {lengths} keys, and there are {places} workers. A worker's fair "
            "share is all the keys over the number of workers. Each tile is cut into the fewest "
            "equal splits that are no longer than that.",
            "The splits are listed longest first, and a worker that is free takes the next. Each "
            "key takes 1 ns.",
        ],
        [
            Part("How many splits does each tile get?", counts),
            Part("When does the last worker end?", max(free), "ns"),
        ],
        [
            f"The fair share is {sum(lengths):,} / {places} = {share}. The lengths over that, "
            f"rounded up, are {counts}.",
            f"The list is {series(map(show, map(int, sizes)))}. The first {places} start at once, "
            f"and each later one goes to whoever is free first. The workers end at {sorted(free)}.",
        ],
    )


@kind(20, "Which requests read together?")
def read_together(random: Random) -> Question:
    root, pages = random.randint(1, 4), iter(random.sample(range(40), 40))
    common, tables = [next(pages) for _ in range(root)], []
    sizes = [(random.randint(2, 3), random.randint(1, 4)), (2, random.randint(1, 3))]
    for members, more in sizes:
        branch = common + [next(pages) for _ in range(more)]
        tables += [[*branch, next(pages)] for _ in range(members)]
    random.shuffle(tables)
    saved = sum(length * (len(requests) - 1) for length, requests in find_groups(tables))
    total, together = sum(map(len, tables)), root * (len(tables) - 1)
    apart = [(root + more) * (members - 1) for members, more in sizes]
    return Question(
        [
            "These requests each decode one token, and read every page of their tables.",
            Table(["request", "page table"], enumerate(tables)),
            "A group of requests may read the pages with which all their tables begin just once. "
            "No request may be in two groups.",
        ],
        [
            Part("How many pages are read with no groups?", total),
            Part("How many with one group of all the requests?", total - together),
            Part("How many with the best choice of groups?", total - saved),
        ],
        [
            f"The tables' lengths add up to {total}. All {len(tables)} share the first {root}, so "
            f"one group saves {root} × {len(tables) - 1} = {together}.",
            f"After that they part into two branches. As two groups, those save {apart[0]} + "
            f"{apart[1]} = {sum(apart)}. The larger saving is {saved}.",
        ],
    )
