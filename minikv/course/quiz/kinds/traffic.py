"""Lesson 24: hit rates, the optimum, and routing."""

from random import Random

from ....serving import Arrival, replay
from ....serving.routing import choose_replica
from ...exercises.shared.solutions.reuse import stack_depths
from ..question import Part, Question, Table, kind


@kind(24, "How deep is the block?")
def how_deep(random: Random) -> Question:
    ids = iter(random.sample(range(1, 30), 20))
    chats = [[next(ids) for _ in range(random.randint(2, 6))] for _ in range(3)]
    prompts = [*chats, chats[random.randint(1, 2)][: random.randint(1, 2)], [*chats[0], next(ids)]]
    depths = [depth for depth in stack_depths(prompts)[-1] if depth]
    pages = random.randint(depths[0], depths[-1])
    stack = list(dict.fromkeys(block for prompt in prompts[-2::-1] for block in prompt))
    return Question(
        [
            "These prompts are served one at a time, and each block takes a page. The cache evicts "
            "what was least recently used, and a prompt's blocks from its end.",
            Table(["prompt", "blocks"], enumerate(prompts)),
        ],
        [
            Part(
                f"With {pages} pages, how many blocks of the last prompt are hits?",
                sum(depth <= pages for depth in depths),
            ),
            Part(f"With how few pages are its first {len(depths)} all hits?", depths[-1]),
        ],
        [
            f"Before the last prompt the stack is {stack}, from the top.",
            f"The blocks that it repeats lie at the depths {depths}, and a cache of n pages holds "
            "the top n.",
        ],
    )


@kind(24, "LRU and the optimum")
def beside_the_optimum(random: Random) -> Question | None:
    pages = random.randint(2, 3)
    blocks = random.choices(range(1, pages + 3), k=random.randint(8, 11))
    trace = [Arrival(0, 1, 1, [block]) for block in blocks]

    def hits(policy: str) -> list[int]:
        ends = range(len(trace) + 1)
        totals = [
            replay(trace[:end], pages, policy=policy, block_size=1).hit_tokens for end in ends
        ]
        return [end for end in ends[1:] if totals[end] > totals[end - 1]]

    recent, best = hits("lru"), hits("optimum")
    if not 0 < len(recent) < len(best):
        return None
    return Question(
        [
            f"Prompts of one block each come in this order: {blocks}. The cache has {pages} pages, "
            "starts empty, and must take in each prompt's block."
        ],
        [
            Part("Counting from 1, which prompts are hits under LRU?", recent),
            Part("How many hits does the best possible policy get?", len(best)),
        ],
        [
            f"LRU has a hit where fewer than {pages} other blocks have come since that block did.",
            "The best policy evicts the block whose next use is furthest off, and has hits at the "
            f"prompts {best}.",
        ],
    )


@kind(24, "Which replica?")
def which_replica(random: Random) -> Question | None:
    matches, loads = random.sample(range(12), 4), random.sample(range(2, 20), 4)
    slack, best = random.randint(2, 6), matches.index(max(matches))
    if (chosen := choose_replica(matches, loads, slack)) == best:
        return None
    least = min(loads)
    return Question(
        [
            "A router sends a prompt to the replica that has most of its blocks, among those with "
            f"at most {slack} more requests than the least loaded.",
            Table(
                ["replica", "blocks it has", "requests"], zip(range(4), matches, loads, strict=True)
            ),
        ],
        [
            Part("Which replica gets the prompt?", chosen),
            Part(f"What is the least slack with which replica {best} would?", loads[best] - least),
        ],
        [
            f"The least load is {least}, so a replica may have up to {least + slack} requests. Of "
            f"those, replica {chosen} has the most blocks.",
            f"Replica {best} has the most of all, but is {loads[best]} − {least} = "
            f"{loads[best] - least} requests ahead.",
        ],
    )
