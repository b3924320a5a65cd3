import ast
import inspect
from pathlib import Path

import pytest
import torch

from minikv.cache import Buffer, Pool, PoolFullError
from minikv.offload import OffloadParts, Ring, ordering
from minikv.streams import SimulatedStreams, streams_for
from tests.jitter import JitteryStreams, delay, fresh_streams
from tests.offload.scenes import BLOCK, Conversation, busy_day, make_pipeline

STEPS = [[1, 1], [7, 1, 1], [8, 8, 1], [9, 20, 1, 1, 1, 1], [77, *[1] * 5, 3]]


@pytest.mark.parametrize("ring_size", range(2, 9))
def test_offloaded_attention_equals_dense(ring_size, device):
    pipeline = make_pipeline(fresh_streams(device), ring_size)
    for seed, counts in enumerate(STEPS):
        conversation = Conversation(pipeline, sum(counts), seed).feed(*counts)
        conversation.verify()
        pipeline.table.release(conversation.request)
    assert not pipeline.ring.streams.races
    assert len(pipeline.table.allocator.free_pages()) == 24


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.bfloat16, 2e-2)])
def test_both_back_ends_and_16_bits(backend, device, dtype, tolerance):
    pipeline = make_pipeline(fresh_streams(device), 3, dtype=dtype)
    Conversation(pipeline, 26).feed(23, 1, 1, 1).verify(tolerance)


@pytest.mark.parametrize("ring_size", [2, 3, 5])
def test_requests_that_take_turns_do_not_disturb_each_other(ring_size, device):
    pipeline = make_pipeline(fresh_streams(device), ring_size)
    for conversation in busy_day(pipeline):
        conversation.verify()
    assert not pipeline.ring.streams.races


@pytest.mark.parametrize("keep", [0, 5, 8, 13, 18])
def test_a_truncated_request_goes_on_from_there(keep, device):
    pipeline = make_pipeline(fresh_streams(device), 3)
    conversation = Conversation(pipeline, 30).feed(20)
    pipeline.table.truncate(conversation.request, keep)
    conversation.outs = [conversation.result()[:, :keep]]
    for tensor in (conversation.k, conversation.v):
        tensor[:, keep:] *= -1
    conversation.feed(30 - keep).verify()


def without(function, index):
    """Return the function with one of its waits taken out."""
    tree = ast.parse(inspect.getsource(function))
    waits(tree)[index].value = ast.Constant(None)
    names = dict(vars(ordering))
    exec(compile(ast.fix_missing_locations(tree), "<mutant>", "exec"), names)
    return names[function.__name__]


def waits(tree):
    calls = [n for n in ast.walk(tree) if isinstance(n, ast.Expr) and isinstance(n.value, ast.Call)]
    return [n for n in calls if getattr(n.value.func, "attr", "") in ("wait", "synchronize")]


MUTANTS = [
    pytest.param(function, index, id=f"{name}: {ast.unparse(wait)}")
    for name, function in inspect.getmembers(ordering, inspect.isfunction)
    if function.__module__ == ordering.__name__
    for index, wait in enumerate(waits(ast.parse(inspect.getsource(function))))
]


def test_the_mutants_cover_every_wait_of_the_package():
    folder = Path(ordering.__file__).parent
    paths = set(folder.glob("*.py")) - {folder / "moves.py", folder / "tier.py"}  # see test_tiered
    found = [waits(ast.parse(path.read_text())) for path in paths]
    assert sum(map(len, found)) == len(MUTANTS) + 1 == 12  # and flush's, which is tested below


@pytest.mark.parametrize(("function", "index"), MUTANTS)
def test_the_simulator_catches_each_missing_wait(function, index):
    parts = OffloadParts(**{function.__name__: without(function, index)})
    streams = SimulatedStreams()
    busy_day(make_pipeline(streams, 3, parts=parts))
    assert streams.races


@pytest.mark.gpu
def test_200_runs_with_random_delays_give_identical_output():
    streams = JitteryStreams()
    pipelines = [make_pipeline(streams, size) for size in (2, 3, 4)]
    first = Conversation(pipelines[0], 34).feed(32, 1, 1)
    first.verify()
    for run in range(200):
        pipeline = pipelines[run % 3]
        conversation = Conversation(pipeline, 34).feed(32, 1, 1)
        assert torch.equal(conversation.result(), first.result()), run
        pages = pipeline.table.pages[conversation.request].copy()
        pipeline.table.release(conversation.request)
        for name in "kv":  # or a load that comes too early would find the last run's right answer
            pipeline.ring.host[name][:, pages] = torch.nan
            pipeline.ring.staging[name].fill_(torch.nan)
        streams.synchronize()


@pytest.mark.gpu
def test_those_delays_do_expose_a_missing_wait():
    parts = OffloadParts(stream_blocks=without(ordering.stream_blocks, 0))
    with pytest.raises(AssertionError):
        Conversation(make_pipeline(JitteryStreams(), 3, parts=parts), 80).feed(80).verify()


def small_ring(device):
    return Ring(streams_for(device), 2, 6, 4, Buffer(1, (1, 4), torch.float32))


def test_a_block_is_not_saved_before_it_is_written(device):
    ring = small_ring(device)
    buffer, block = ring.buffers[0][0], ring.blocks[0][3]
    delay(ring.streams, ring.compute, 20_000)
    ring.compute.run("write", lambda: [x.fill_(7) for x in buffer.tensors], writes=buffer.tensors)
    ordering.save_block(buffer, block, ring.compute, ring.offload)
    block.saved.synchronize()
    assert all((tensor == 7).all() for tensor in block.tensors) and not ring.streams.races


def test_a_buffer_in_use_is_not_loaded_over(device):
    ring, seen = small_ring(device), []
    ring.host["k"][0] = torch.arange(6.0).view(6, 1, 1, 1)

    def attend(buffer):
        delay(ring.streams, ring.compute, 5000)
        seen.append(ring.compute.run("attend", buffer.tensors[0].mean, reads=buffer.tensors))

    ordering.stream_blocks(
        ring.blocks[0], ring.buffers[0], ring.compute, attend, ordering.load_block
    )
    ring.streams.synchronize()
    assert [float(value) for value in seen] == [0, 1, 2, 3, 4, 5] and not ring.streams.races


def test_a_host_page_is_not_reused_while_its_load_is_queued(device):
    pipeline = make_pipeline(streams_for(device), 2, blocks=1)
    ring, table = pipeline.ring, pipeline.table
    table.extend({table.add(): BLOCK})
    ring.host["k"].fill_(1)
    delay(ring.streams, ring.transfers[1], 50_000)
    ordering.load_block(ring.buffers[1][1], ring.blocks[1][0])
    table.release(0)
    table.extend({table.add(): BLOCK})
    ring.streams.on_host("the new owner writes", writes=ring.host["k"].fill_(2))
    ring.streams.synchronize()
    assert (ring.staging["k"][1, 1] == 1).all() and not ring.streams.races


def test_a_full_host_pool_loses_nothing(device):
    conversation = Conversation(make_pipeline(streams_for(device), 2, blocks=2), 17).feed(11)
    with pytest.raises(PoolFullError):
        conversation.feed(6)
    conversation.feed(5).verify()


def test_a_wrong_tensor_is_refused_before_anything_is_queued(device):
    conversation = Conversation(make_pipeline(streams_for(device), 2), 12).feed(3)
    pipeline, (q, k, v) = (
        conversation.pipeline,
        (x[0, :2] for x in (conversation.q, conversation.k, conversation.v)),
    )
    piece = pipeline.piece([5], 0, 2)
    for arguments, told in [
        ((0, q[:1], k[:1], v[:1]), "has 2 tokens"),
        ((2, q, k, v), "no layer 2"),
    ]:
        with pytest.raises(ValueError, match=told):
            pipeline.attend(piece, *arguments)
    with pytest.raises(TypeError, match="float16"):
        pipeline.attend(piece, 0, q.half(), k, v)
    conversation.feed(9).verify()


@pytest.mark.parametrize("size", [1, 0, -3, 2.5])
def test_a_ring_of_fewer_than_two_is_refused(size):
    with pytest.raises(ValueError, match="at least 2 buffers"):
        make_pipeline(SimulatedStreams(), size)


def test_a_failed_pinning_is_named(monkeypatch):
    def refuse(*args, **options):
        raise RuntimeError("CUDA error: OS call failed\nCUDA kernel errors might be reported later")

    monkeypatch.setattr("minikv.cache.pool.host_bytes", refuse)
    with pytest.raises(MemoryError, match=r"could not be pinned \(CUDA error: OS call failed\)\.$"):
        Pool(2, 4, {"k": Buffer(1, (4,), torch.float32)}, pinned=True)


@pytest.mark.gpu
def test_on_a_gpu_the_host_pool_is_pinned_and_attending_never_stops_the_host():
    pipeline = make_pipeline(streams_for("cuda"), 3)
    assert pipeline.ring.host["k"].is_pinned()
    conversation = Conversation(pipeline, 33).feed(24, 8)
    pipeline.table.extend({conversation.request: 1})
    (piece,) = pipeline.plan(conversation.request, 1)
    new = [x[0, 32:] for x in (conversation.q, conversation.k, conversation.v)]
    pipeline.attend(piece, 0, *new)
    delay(pipeline.ring.streams, pipeline.ring.transfers[0], 500_000)
    pipeline.attend(piece, 0, *new)
    assert not torch.cuda.current_stream().query()


def test_after_a_flush_the_host_may_read_a_tail(device):
    pipeline = make_pipeline(fresh_streams(device), 2)
    conversation, host = Conversation(pipeline, 3).feed(3), pipeline.ring.host["k"]
    pipeline.flush()
    pipeline.ring.streams.on_host("read", reads=host)
    assert torch.equal(host[:, pipeline.table.pages[0][0], :3], conversation.k.cpu())
    assert not pipeline.ring.streams.races
