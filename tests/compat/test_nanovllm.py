import pytest
import torch

from minikv.compat.nanovllm import (
    Attention,
    HybridKVCacheManager,
    Sequence,
    flash_attn_with_lse,
    get_context,
    merge_attention_outputs,
    reset_context,
    set_context,
)
from tests.jitter import delay

BLOCK, HEADS, KV_HEADS, WIDTH, SCALE = 8, 4, 2, 16, 0.4


@pytest.fixture(autouse=True)
def clean_context():
    yield
    reset_context()


def tokens(count, device):
    return [
        torch.randn(count, heads, WIDTH, device=device) for heads in (HEADS, KV_HEADS, KV_HEADS)
    ]


def dense(q, k, v, causal=True):
    """Return float64 (out, lse [heads, queries]), with the last query at the last key."""
    k, v = (x.double().repeat_interleave(HEADS // KV_HEADS, dim=1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.double(), k) * SCALE
    if causal:
        future = torch.ones_like(scores[0]).triu(len(k) - len(q) + 1).bool()
        scores = scores.masked_fill(future, -torch.inf)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1), v), scores.logsumexp(-1)


def close(got, expected):
    torch.testing.assert_close(got.double(), expected, atol=2e-5, rtol=2e-5)


def managed(slots=3, blocks=8):
    manager = HybridKVCacheManager(slots, blocks, BLOCK)
    assert manager.offload_engine is None
    manager.allocate_cache(2, KV_HEADS, WIDTH, torch.float32)
    layer = Attention(HEADS, WIDTH, SCALE, KV_HEADS)
    layer.layer_id = 1
    layer.k_cache, layer.v_cache = manager.get_layer_cache(1)
    return manager, manager.offload_engine, layer


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_lse(backend, device, causal):
    q, k, v = tokens(9, device)
    out, lse = flash_attn_with_lse(q[None, :5], k[None], v[None], SCALE, causal)
    for got, expected in zip((out[0], lse[0]), dense(q[:5], k, v, causal), strict=True):
        close(got, expected)


@pytest.mark.parametrize("cut", [0, 4, 9])
def test_the_merge_with_an_empty_side_as_its_identity(backend, device, cut):
    q, k, v = tokens(9, device)
    halves = [
        flash_attn_with_lse(q[None], k[None, s], v[None, s], SCALE)
        for s in (slice(cut), slice(cut, 9))
    ]
    out, lse = merge_attention_outputs(*halves[0], *halves[1])
    for got, expected in zip((out[0], lse[0]), dense(q, k, v, False), strict=True):
        close(got, expected)


def test_the_engines_shapes_and_slots(device):
    _, engine, layer = managed()
    assert (
        engine.k_cache_gpu.shape == (2, 3, BLOCK, KV_HEADS, WIDTH) and not engine.v_cache_gpu.any()
    )
    assert (
        engine.v_cache_cpu.shape == (2, 8, BLOCK, KV_HEADS, WIDTH) and not engine.k_cache_cpu.any()
    )
    assert layer.v_cache.data_ptr() == engine.v_cache_gpu[1].data_ptr() and not list(
        layer.parameters()
    )
    assert (engine.get_write_slot_for_prefill(7), engine.get_load_slots_for_prefill(1)) == (
        1,
        [0, 2],
    )
    if device.type == "cuda":
        streams = {
            *engine.slot_transfer_streams,
            engine.compute_stream,
            torch.cuda.default_stream(),
        }
        assert len(streams) == 5 and all(isinstance(s, torch.cuda.Stream) for s in streams)


@pytest.mark.gpu
def test_a_ring_loop_by_hand_gives_the_right_values_under_delays(device):
    _, engine, _ = managed()
    late, k, v = tokens(6 * BLOCK, device)
    engine.k_cache_cpu[1, :6], engine.v_cache_cpu[1, :6] = (
        x.view(6, BLOCK, KV_HEADS, WIDTH) for x in (k, v)
    )
    flash_attn_with_lse(late[None], *engine.get_kv_for_slot(0, 1), SCALE)
    delay(engine.streams, engine.streams.main, 100_000)
    q, parts = 2 * late, []
    for block in range(6):
        slot = block % 2
        engine.load_to_slot_layer(slot, 1, block)
        engine.wait_slot_layer(slot, 1)
        with torch.cuda.stream(engine.compute_stream):
            torch.cuda._sleep(5_000_000)
            parts.append(flash_attn_with_lse(q[None], *engine.get_kv_for_slot(slot, 1), SCALE))
            engine.record_slot_compute_done(slot, 1)
    torch.cuda.synchronize()
    out, lse = parts[0]
    for part in parts[1:]:
        out, lse = merge_attention_outputs(out, lse, *part)
    close(out[0], dense(q, k, v, False)[0])


def test_a_slot_is_saved_after_its_write_and_loaded_after_its_save(device):
    _, engine, _ = managed()
    delay(engine.streams, engine.streams.main, 20_000)
    engine.streams.main.touch("write", writes=engine.k_cache_gpu[:, 0].fill_(7))
    engine.offload_slot_to_cpu(0, 5)
    engine.load_to_slot_layer(2, 1, 5)
    engine.streams.synchronize()
    assert (engine.get_kv_for_slot(2, 1)[0] == 7).all() and not engine.streams.races


@pytest.mark.parametrize(("slots", "prompt"), [(2, 21), (3, 16), (4, 3)])
def test_chunked_prefill_then_decode_across_blocks_twice_over(device, slots, prompt):
    manager, engine, layer = managed(slots)
    offloaded = {"is_chunked_prefill": True, "kvcache_manager": manager}
    for _ in range(2):
        q, k, v = tokens(prompt + 14, device)
        seq, outs = Sequence(range(prompt)), []
        manager.allocate(seq)
        for chunk in range(seq.num_blocks):
            new = slice(chunk * BLOCK, chunk * BLOCK + len(seq.block(chunk)))
            mapping = chunk % slots * BLOCK + torch.arange(new.stop - new.start)
            set_context(
                True, slot_mapping=mapping, chunked_seq=seq, current_chunk_idx=chunk, **offloaded
            )
            outs.append(layer(q[new], k[new], v[new]))
        for p in range(prompt, len(q)):
            seq.append_token(0)
            manager.may_append(seq)
            set_context(False, slot_mapping=torch.tensor([p % BLOCK]), chunked_seq=seq, **offloaded)
            outs.append(layer(q[p, None], k[p, None], v[p, None]))
            assert torch.equal(layer.k_cache[0, p % BLOCK], k[p])
        close(torch.cat(outs), dense(q, k, v)[0])
        first_block = seq.block_table[0]
        manager.deallocate(seq)
        assert torch.equal(engine.k_cache_cpu[1, first_block], k[:BLOCK].cpu())
    assert not engine.streams.races


def test_without_offload_it_serves_packed_prefill_a_prefix_and_decode(backend, device):
    _, _, layer = managed()
    (q, k, v), ints = (
        tokens(14, device),
        lambda *x: torch.tensor(x, dtype=torch.int32, device=device),
    )
    # Request 0 is tokens 0 to 9, in pages 2 and 0; request 1 is tokens 10 to 13, in page 1.
    first = [0, 1, 2, 3, 4, 10, 11, 12, 13]
    set_context(True, ints(0, 5, 9), ints(0, 5, 9), 5, 5, ints(16, 17, 18, 19, 20, 8, 9, 10, -1))
    out = layer(q[first], k[first], v[first])
    close(out, torch.cat([dense(q[s], k[s], v[s])[0] for s in (slice(5), slice(10, 14))]))
    assert not layer.k_cache[1, 3:].any() and not layer.k_cache[2, -1].any()

    set_context(True, ints(0, 4), ints(0, 9), 4, 9, ints(21, 22, 23, 0), None, ints([2, 0]))
    close(layer(q[5:9], k[5:9], v[5:9]), dense(q[5:9], k[:9], v[:9])[0])

    set_context(
        False,
        slot_mapping=ints(1, 11),
        context_lens=ints(10, 4),
        block_tables=ints([2, 0], [1, -1]),
    )
    out = layer(q[[9, 13]], k[[9, 13]], v[[9, 13]])
    close(out, torch.cat([dense(q[s][-1:], k[s], v[s])[0] for s in (slice(10), slice(10, 14))]))
    reset_context()
    assert get_context().slot_mapping is None and not get_context().is_prefill


def test_a_sequence():
    given = list(range(300))
    seq = Sequence(given)
    seq.append_token(7)
    assert (len(given), len(seq), seq.num_blocks, seq.block(1)[-2:]) == (300, 301, 2, [299, 7])
    assert seq.seq_id != Sequence([1]).seq_id and (seq.block_table, seq.num_cached_tokens) == (
        [],
        0,
    )
    with pytest.raises(ValueError, match="at least one token"):
        Sequence([])


def test_refusals_change_nothing(device):
    with pytest.raises(ValueError, match="at least 2 buffers"):
        HybridKVCacheManager(1, 8, BLOCK)
    with pytest.raises(RuntimeError, match="allocate_cache first"):
        HybridKVCacheManager(2, 8, BLOCK).get_layer_cache(0)
    manager, engine, layer = managed(blocks=2)
    too_long, seq = Sequence(range(17)), Sequence(range(16))
    assert not manager.can_allocate(too_long)  # GPU slots are not capacity
    with pytest.raises(RuntimeError, match="2 free pages, not the 3 needed"):
        manager.allocate(too_long)
    manager.allocate(seq)
    assert too_long.block_table == [] and sorted(seq.block_table) == [0, 1]
    with pytest.raises(ValueError, match="no CPU block -1"):
        engine.load_to_slot_layer(0, 0, -1)
    set_context(
        True,
        slot_mapping=torch.arange(1, 9),
        is_chunked_prefill=True,
        kvcache_manager=manager,
        chunked_seq=seq,
    )
    with pytest.raises(ValueError, match="slots from 0"):
        layer(*tokens(8, device))
    set_context(False, slot_mapping=torch.tensor([0], device=device))
    with pytest.raises(ValueError, match="needs block_tables"):
        layer(*tokens(1, device))
    assert not engine.k_cache_gpu.any()
