from functools import partial

import pytest
import torch

from minikv.engine import Engine, Parts, random_llama
from minikv.engine.sdpa import SKIPPED


def decode(parts):
    engine = Engine(random_llama(), 12, 4, parts=parts, backend="torch")
    for buffer in engine.pool.buffers.values():
        buffer.fill_(torch.nan)
    engine.step({engine.table.add(): list(range(length)) for length in (1, 3, 4, 9)})
    return torch.stack([engine.step({r: [5 + r] for r in (2, 0, 3, 1)}) for _ in range(3)])


@pytest.mark.parametrize("name", SKIPPED)
def test_it_gives_the_twins_logits_and_yields_to_a_learners_part(name):
    calls = []

    def counted(part, *arguments):
        calls.append(name)
        return part(*arguments)

    twins = decode(Parts(**{name: partial(counted, getattr(Parts(), name))}))
    assert len(calls) >= 4 * 2  # steps times layers
    torch.testing.assert_close(decode(Parts()), twins)


def test_it_is_taken(monkeypatch):
    engine = Engine(random_llama(), 2, backend="torch")
    monkeypatch.setattr("minikv.engine.attention.fill_kv_cache", None)
    assert engine.step({engine.table.add(): [1]}).isfinite().all()
