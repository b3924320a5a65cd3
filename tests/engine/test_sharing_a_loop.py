"""Requests, readers and threads that share one loop do each other no harm."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from minikv import LLM
from minikv.cache import CachingTable
from minikv.engine import Offload, Sampler, Scheduler, Server
from tests.engine.interrupts import interrupt_at
from tests.engine.serving import NEW, OPENING, PROMPTS, alone, finish, poisoned

TREES = pytest.mark.parametrize("tree", [None, (2, 2)])


@TREES
@pytest.mark.parametrize("fault", ["raises", -1, None, 97, 1.0, "cancels"])
def test_a_request_fails_alone(device, fault, tree):
    server, calls = Server(poisoned(device, 4, tree=tree)), []

    def faulty(logits):
        calls.append(1)
        if len(calls) < 3 or fault == "cancels":
            if len(calls) == 3:
                server.cancel(bad)
            return int(logits.argmax())
        return 1 / 0 if fault == "raises" else fault

    first = server.add(OPENING, NEW, Sampler(1.0, seed=1))
    bad, last = server.add(PROMPTS[1], NEW, faulty), server.add(PROMPTS[3], NEW)
    reported = []
    while server.busy:
        reported += [request for request in server.step() if request.done]
    assert sorted(reported, key=lambda request: request.number) == [first, bad, last]
    assert first.tokens == alone(device, tuple(OPENING), NEW, 1)
    finish(server, [last], device)
    ending = ("cancelled", "cancelled") if fault == "cancels" else ("failed", "error")
    assert (bad.state, bad.finish_reason) == ending
    assert fault == "cancels" or isinstance(bad.error, ZeroDivisionError | ValueError)


def test_logits_that_are_not_numbers_fail_their_own_request(device):
    llm = LLM("tiny-random", dtype=torch.float32)
    good = llm.generate([1, 2], 1)
    llm.model.embedding[3] = torch.nan
    with pytest.warns(UserWarning, match="Text 0 is cut short: The logits hold NaN"):
        results = llm.generate_batch([[3], [1, 2]], 1)
    assert (results.texts, results.finish_reasons) == (["", good], ["error", "length"])
    with pytest.raises(ValueError, match="The logits hold NaN"):
        llm.generate([3], 4)


def test_a_sampler_that_changes_its_logits_spares_the_forks(device):
    def masking(logits):
        return int(logits.index_fill_(0, logits.argmax(), -torch.inf).argmax())

    server = Server(poisoned(device, 4))
    request = server.add(OPENING, NEW, masking, forks=[Sampler(), lambda x: int(x.argmax())])
    server.run()
    finish(server, request.forks, device)
    assert len(request.forks) == 2 and request.tokens[0] != request.forks[0].tokens[0]


@pytest.mark.parametrize("limit", [3, 4, NEW])
def test_a_sampler_is_called_once_for_each_token_that_is_kept(device, limit):
    calls, wanted = [], alone(device, tuple(PROMPTS[3]))
    stop = next(token for token in wanted[5:] if token not in wanted[:5])
    server = Server(poisoned(device, 4, tree=(3, 4)), stop_tokens=[stop])
    request = server.add(PROMPTS[3], limit, lambda x: calls.append(int(x.argmax())) or calls[-1])
    server.run()
    assert calls == request.tokens and server.engine.paths


def test_forks_wait_for_their_turn(device):
    server = Server(poisoned(device, 4), max_running=2, record=True)
    request = server.add(OPENING, NEW, forks=[Sampler(1.0, seed=seed) for seed in range(9)])
    while server.busy:
        server.step()
        assert len(server.scheduler.running) <= 2
    assert [f.tokens for f in request.forks] == [
        alone(device, tuple(OPENING), NEW, s) for s in range(9)
    ]


def test_two_streams_of_a_server_read_in_turn(device):
    server = Server(poisoned(device, 4))
    pairs = list(zip(*(server.stream(prompt, NEW) for prompt in PROMPTS[:2]), strict=True))
    assert [list(each) for each in zip(*pairs, strict=True)] == [
        alone(device, tuple(p)) for p in PROMPTS[:2]
    ]


def test_two_streams_that_do_not_fit_together():
    llm = LLM("tiny-random", dtype=torch.float32, page_size=4, cache_tokens=56)
    wanted = [llm.generate(prompt, 39) for prompt in ("ab", "cd")]
    llm.reset_prefix_cache()
    pairs = list(zip(llm.stream("ab", 39), llm.stream("cd", 39), strict=True))
    assert list(map("".join, zip(*pairs, strict=True))) == wanted


def test_a_stream_that_was_left_says_so():
    stream = LLM("tiny-random").stream("Hello", 9)
    for _ in stream:
        break
    assert stream.finish_reason == "cancelled"
    with pytest.raises(RuntimeError, match="closed before its end"):
        list(stream)


def test_a_stream_that_is_finalised_inside_a_step(device):
    server = Server(poisoned(device, 4))
    streams = [server.stream(OPENING, NEW)]
    next(streams[0])
    request = server.add(PROMPTS[3], NEW, lambda x: streams.clear() or int(x.argmax()))
    server.step()
    assert server.scheduler.running == [request] and gc.isenabled()
    finish(server, [request], device)


@pytest.mark.parametrize("options", [{}, {"offload": Offload(block_size=8)}])
def test_four_threads(options):
    plain, llm = (
        LLM("tiny-random", dtype=torch.float32, cache_tokens=64, **o) for o in ({}, options)
    )
    llm.engine.core.overlap = True
    calls = [
        lambda m, p: m.generate(p, 12, temperature=1, seed=1),
        lambda m, p: "".join(m.stream(p, 12, chunk_size=3)),
        lambda m, p: m.generate_batch([p, p[::-1]], 8, samples=2, progress=False).texts,
        lambda m, p: pytest.approx(m.score(p), abs=1e-4),
    ]
    jobs, interval = (
        [(c, f"Prompt number {i}") for i in range(2) for c in calls],
        sys.getswitchinterval(),
    )
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            got = list(pool.map(lambda job: job[0](llm, job[1]), jobs))
    finally:
        sys.setswitchinterval(interval)
    assert [getattr(each, "expected", each) for each in got] == [c(plain, p) for c, p in jobs]
    llm.engine.table.check()


def preempt_forks(count):
    scheduler = Scheduler(CachingTable(3, 4), max_running=count + 1)
    parent = scheduler.add([1, 2], 5)
    scheduler.plan()
    scheduler.table.extend({parent.row: 2})
    scheduler.emit(parent, [3])
    for _ in range(count):
        scheduler.fork(parent)
    assert len(scheduler.plan()) == 3


def cancel_newest_first(count):
    class Counted(type(Scheduler(CachingTable(1, 1)).add([1], 1))):
        def __eq__(self, other):
            raise AssertionError("a queue was searched")

        __hash__ = object.__hash__

    scheduler = Scheduler(CachingTable(3, 4))
    requests = [scheduler.add([1], 1) for _ in range(count)]
    for request in requests:
        request.__class__ = Counted
    for request in reversed(requests):
        scheduler.cancel(request)
    assert not scheduler.busy and not scheduler.waiting


@pytest.mark.parametrize("job", [preempt_forks, cancel_newest_first])
def test_ten_times_the_requests_take_ten_times_the_work(job):
    lines = []
    for count in (100, 1000):
        with interrupt_at(0) as seen:
            job(count)
        lines.append(seen.lines)
    assert lines[1] < 11 * lines[0]
