import random
from dataclasses import replace

from minikv.engine.request import SALT_UNIT, Request


def test_salted_keys_follow_the_tokens_and_are_not_copied_for_each_step():
    rng = random.Random(0)
    request = Request(0, [7, 8, 9], 3, 1000, max, 0.0, salt=3 * SALT_UNIT)
    first = request.keys
    for _ in range(200):
        request.ids += rng.choices(range(50), k=rng.randrange(4))
        if rng.random() < 0.2:  # as after a stop string
            del request.ids[rng.randint(3, len(request.ids)) :]
        fork = replace(request, ids=[*request.ids, 99])
        assert fork.keys == [7 + 3 * SALT_UNIT, *request.ids[1:], 99]
        assert request.keys == fork.keys[:-1] and request.keys is first
    assert request.ids[0] == 7
