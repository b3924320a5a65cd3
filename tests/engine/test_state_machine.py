"""Every combination of features, in a tiny pool, with cancels and interrupts at random lines.

The oracle is transformers with no cache. For FP8 it rounds each key and value as the cache does.
"""

import copy
import random
from collections import Counter
from itertools import product

import pytest
import torch

from minikv.engine import Draft, Engine, HostCache, NgramDraft, Offload, Sampler, Server
from minikv.streams import SimulatedStreams
from tests.engine.interrupts import interrupt_at
from tests.engine.models import logits_of
from tests.jitter import fresh_streams

STOP_TOKENS = range(0, 256, 23)


@pytest.fixture(scope="module")
def rounding(reference):
    from transformers import AttentionInterface

    def rounded(x):
        scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-4) / 448
        return (x / scale).to(torch.float8_e4m3fn).float() * scale

    def attention(module, q, k, v, mask, **_):
        sdpa = torch.nn.functional.scaled_dot_product_attention
        return sdpa(q, rounded(k), rounded(v), is_causal=True, enable_gqa=True).transpose(
            1, 2
        ), None

    AttentionInterface.register("rounding", attention)
    model = copy.deepcopy(reference)
    model.set_attn_implementation("rounding")
    return model


def drafter(kind, model):
    """The draft model is the target with one matrix spoilt, so it is often right."""
    small = copy.copy(model)
    small.layers = [model.layers[0], model.layers[1]._replace(down=model.layers[1].down * 0.6)]
    return {
        "tree": Draft(small, 2, 2),
        "rejection": Draft(small, 2, 2, "rejection"),
        "ngram": NgramDraft(3, shortest=1),
    }.get(kind)


class Machine:
    def __init__(self, model, memory, kv_dtype, drafts, seed):
        self.dice = dice = random.Random(f"{memory} {kv_dtype} {drafts} {seed}")
        size = dice.choice([2, 4] if memory == "offload" else [1, 2, 4])
        options = {
            "offload": {"offload": Offload(block_size=size, ring_size=dice.choice([2, 3]))},
            "host": {"host_cache": HostCache(ratio=dice.choice([0.5, 3]))},
        }.get(memory, {})
        self.engine = Engine(
            model, 40 // size, size, kv_dtype=kv_dtype, draft=drafter(drafts, model), graphs=True,
            streams=fresh_streams(model.device, most_us=400), **options,
        )  # fmt: skip
        self.server = Server(
            self.engine, token_budget=dice.randint(8, 20), max_running=4, stop_tokens=STOP_TOKENS
        )
        self.table, self.scheduler = self.engine.table, self.server.scheduler
        self.openings = [dice.choices(range(1, 9), k=12) for _ in range(4)]
        self.seeds, self.seen, self.cancelled = {}, Counter(), set()

    def sampler(self):
        kind, seed = (
            self.dice.choice(["greedy", "sampled", "sampled", "python"]),
            self.dice.randrange(99),
        )
        if kind == "sampled":
            self.seeds[sampler := Sampler(0.8, seed=seed)] = seed
            return sampler
        return Sampler() if kind == "greedy" else lambda logits: int(logits.argmax())

    def add(self):
        dice = self.dice
        prompt = dice.choice(self.openings)[: dice.randint(6, 12)] + dice.choices([1, 2], k=2)
        forks = [self.sampler() for _ in range(dice.choice([0, 0, 0, 1, 3]))]
        logprobs = dice.choice([None, 0])
        request = self.scheduler.make(
            prompt, dice.randint(1, 14), self.sampler(), forks, num_logprobs=logprobs
        )
        self.requests += [request, *request.pending_forks]
        self.server.submit(request)

    def step(self):
        for _ in range(self.dice.randint(1, 3)):
            self.server.advance(overlap=self.dice.random() < 0.7)

    def cancel(self):
        if live := list(self.scheduler.requests.values()):
            self.cancelled.add(request := self.dice.choice(live))
            self.server.cancel(request)

    def evict(self):
        self.table.evict(self.dice.randint(1, 20))

    def fork(self):
        if live := [r for r in self.scheduler.running if r.sampler not in self.seeds]:
            self.requests.append(self.scheduler.fork(self.dice.choice(live)))

    def run(self, actions):
        self.requests = []
        rules = [self.add] * 5 + [self.step] * 12 + [self.cancel, self.evict, self.fork]
        for rule in self.dice.choices(rules, k=actions):
            if rule in (self.evict, self.fork) or self.dice.random() < 0.7:
                rule()
            else:
                with interrupt_at(int(3000 ** self.dice.random())) as press:
                    rule()
                self.seen["interrupts"] += bool(press.where)
            self.audit()
        for _ in range(1000):
            if self.server.busy:
                self.server.step()
        self.audit()
        assert not self.server.busy, "it is stuck"
        assert not self.table.pages and self.table.available == self.table.num_pages
        self.engine.reset_prefix_cache()
        assert sorted(self.table.allocator.free_pages()) == list(range(self.table.num_pages))

    def audit(self):
        self.table.check()
        running, waiting = self.scheduler.running, self.scheduler.waiting
        assert sorted(r.row for r in running) == sorted(self.table.pages) and len(running) <= 4
        live = [r for r in self.requests if r.number in self.scheduler.requests]
        assert Counter([*running, *waiting]) == Counter(live)
        assert not self.engine.streams.races
        if isinstance(self.engine.streams, SimulatedStreams):  # a stale read must show
            free = set(self.table.allocator.free_pages()) - {
                *self.table.connector.moves.saves.values()
            }
            for name in self.engine.pool.buffers:
                self.engine.pool.bytes_of(name)[:, list(free)] = 255

    def judge(self, oracle, tolerance, exact_draws):
        for request in (r for r in self.requests if r.done):
            tokens, self.seen["tokens"] = request.tokens, self.seen["tokens"] + len(request.tokens)
            stopped = bool(tokens) and tokens[-1] in STOP_TOKENS
            assert not any(token in STOP_TOKENS for token in tokens[:-1])
            assert request.finish_reason == ("stop" if stopped else "length") or (
                request in self.cancelled and request.finish_reason == "cancelled"
            ), request.error
            assert request.finish_reason != "length" or len(tokens) == request.max_new_tokens
            logits = logits_of(oracle, request.ids)[request.prompt_len - 1 : -1]
            if request.num_logprobs is not None:
                wanted = logits.log_softmax(1)[range(len(tokens)), tokens].tolist()
                assert request.logprobs == pytest.approx(wanted, abs=tolerance)
            generator = torch.Generator().manual_seed(self.seeds.get(request.sampler, 0))
            for row, token in zip(logits, tokens, strict=True):
                if request.sampler not in self.seeds:
                    assert row[token] > row.max() - tolerance
                elif exact_draws:
                    odds = (row / 0.8).softmax(0)
                    draw = torch.rand((), dtype=torch.float64, generator=generator)
                    margin = tolerance / 10
                    assert odds[:token].sum() - margin < draw < odds[: token + 1].sum() + margin
        # A request is only ever absent if an interrupt came before it was in, or its parent left.
        assert all(r.done or (r.state == "waiting" and not r.tokens) for r in self.requests)


QUICK = [
    ("device", None, None, 0),
    ("device", "fp8", "ngram", 0),
    ("host", "fp8", "tree", 0),
    ("host", None, "rejection", 0),
    ("offload", "fp8", None, 0),
]
ALL = product(
    ["device", "host", "offload"], [None, "fp8"], [None, "tree", "rejection", "ngram"], [0, 1]
)


@pytest.mark.parametrize(
    ("memory", "kv_dtype", "drafts", "seed"),
    [pytest.param(*case, marks=[] if case in QUICK else pytest.mark.slow) for case in ALL],
)
def test_any_history(llama, reference, rounding, memory, kv_dtype, drafts, seed):
    machine = Machine(llama, memory, kv_dtype, drafts, seed)
    machine.run(70 if memory == "offload" else 120)
    # A last bit of float32 can tip a key to the next FP8 code, which is 6% away.
    machine.judge(*((rounding, 0.03) if kv_dtype else (reference, 1e-4)), drafts != "rejection")
    assert machine.seen["interrupts"] and machine.seen["tokens"] > 30
    assert any(request.reused for request in machine.requests)
    assert drafts in (None, "ngram") or machine.engine.paths
    assert memory != "host" or machine.engine.runner.tier.saved
