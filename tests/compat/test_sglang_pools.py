import pytest
import torch

from minikv.compat import sglang
from minikv.compat.sglang import ALLOC_MEMORY_FUNCS, NSATokenToKVPool, NSATokenToKVPoolHost
from minikv.kernels import make_batch
from minikv.kernels.latent.launch import fill_latents, sparse_attention
from minikv.kernels.sparse.launch import fill_index_keys, index_scores, select_slots

P, E4M3 = 64, torch.float8_e4m3fn
FP8 = {"dtype": E4M3, "kv_lora_rank": 512, "qk_rope_head_dim": 64, "kv_cache_dim": 656}
LAYOUTS = {"layer_first": (2, 576), "page_first": (576, 2), "page_first_direct": (9, 2, P)}
ROUTES = [("layer_first", "kernel"), ("layer_first", "direct")]
ROUTES += [("page_first", "kernel"), ("page_first_direct", "direct")]


def make_pool(device, **changes):
    given = {"size": 256, "page_size": P, "layer_num": 2, "dtype": torch.bfloat16}
    given |= {"kv_lora_rank": 128, "qk_rope_head_dim": 32, "kv_cache_dim": 576}
    given |= {"index_head_dim": 128, "enable_memory_saver": False}
    return NSATokenToKVPool(device=device.type, **given | changes)


def make_host(pool, **changes):
    given = {"host_to_device_ratio": 2.0, "host_size": 0, "page_size": P, "layout": "layer_first"}
    return NSATokenToKVPoolHost(pool, **given | changes)


def slots(*pages):
    return torch.cat([torch.arange(page * P, page * P + P) for page in pages])


def scramble(*adapters):
    for adapter in adapters:
        for name in adapter.pool.buffers:
            adapter.pool.bytes_of(name).random_(256)


def pages(adapter):
    """Copy both public buffers, as bytes [layers, pages, page_bytes] on the host."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    rows = adapter.kv_buffer
    if getattr(adapter, "layout", "layer_first") != "layer_first":
        rows = rows.transpose(0, 1)
    rows = torch.stack([layer.view(torch.uint8) for layer in rows]).cpu()
    index = torch.stack(adapter.index_k_with_scale_buffer).cpu()
    return rows.reshape(len(rows), -1, P * rows.shape[-1]), index


def same(got, expected):
    return all(torch.equal(a, b) for a, b in zip(got, expected, strict=True))


def test_shapes_of_the_device_pool(device, monkeypatch):
    def shapes(**changes):
        pool = make_pool(device, **changes)
        assert not any(layer.any() for layer in pool.kv_buffer + pool.index_k_with_scale_buffer)
        (_, rows), (_, index) = pool.kv_buffer, pool.index_k_with_scale_buffer
        return rows.dtype, *rows.shape, *index.shape

    assert shapes() == (torch.bfloat16, 320, 1, 160, 5, 8448)
    assert shapes(**FP8) == (torch.uint8, 320, 1, 656, 5, 8448)
    assert shapes(dtype=torch.float8_e5m2) == (torch.uint8, 320, 1, 160, 5, 8448)
    assert shapes(size=100) == (torch.bfloat16, 164, 1, 160, 2, 8448)
    assert (make_pool(device).start_layer, make_pool(device, start_layer=4).end_layer) == (0, 5)
    monkeypatch.setattr(torch.version, "hip", "6.0")
    assert shapes(size=4, page_size=1) == (torch.bfloat16, 5, 1, 160, 6, 132)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_shapes_of_the_host_pool(device, layout):
    host = make_host(make_pool(device), layout=layout)
    assert (host.page_num, host.size, host.size_per_token) == (9, 576, 2 * (320 + 132))
    assert (host.kv_buffer.dtype, *host.kv_buffer.shape) == (host.dtype, *LAYOUTS[layout], 1, 160)
    assert (host.kv_buffer[0] if layout == "layer_first" else host.kv_buffer).is_contiguous()
    assert [layer.shape for layer in host.index_k_with_scale_buffer] == [(10, 8448)] * 2
    assert make_host(host.device_pool, layout=layout, host_size=0.001).size == 18 * P


def test_the_kernels_write_at_sglangs_byte_offsets(device):
    pool, batch = make_pool(device, **FP8), make_batch([[3]], [6], P, device=device)
    latent, rotary, key = (torch.randn(1, n).bfloat16().to(device) for n in (512, 64, 128))
    fill_latents(latent, rotary, pool.pool["latent"][1], batch)
    fill_index_keys(key, pool.pool["index"][1], batch)
    row, page = pool.kv_buffer[1][3 * P + 5, 0].cpu(), pool.index_k_with_scale_buffer[1][3].cpu()
    stored = [(latent, row[:512], row[512:528]), (key, page[640:768], page[8212:8216])]
    for given, codes, scales in stored:
        given, scales = given.cpu().float().view(-1, 128), scales.view(torch.float32)
        torch.testing.assert_close(scales, given.abs().amax(1) / 448)
        restored = codes.view(E4M3).float().view(-1, 128) * scales[:, None]
        torch.testing.assert_close(restored, given, rtol=0.07, atol=1e-3)
    assert torch.equal(row[528:].view(torch.bfloat16), rotary[0].cpu())


def test_moving_a_token_moves_its_row_key_and_scale(device, backend):
    scramble(pool := make_pool(device))
    rows, index = pages(pool)
    for data, start, n in [(rows, 0, 320), (index, 0, 128), (index, 128 * P, 4)]:
        data[:, 1, start + 3 * n : start + 4 * n] = data[:, 2, start + 2 * n : start + 3 * n]
    pool.move_kv_cache(*torch.tensor([[67], [130]], device=device))
    for pair in [([1, 320], [2, 3]), ([1, 2], [3, -1]), ([1, 1], [2, 3]), ([1], [2, 3])]:
        with pytest.raises(ValueError, match=r"outside|more than once|1 targets"):
            pool.move_kv_cache(*(torch.tensor(side, device=device) for side in pair))
    assert same(pages(pool), (rows, index))


@pytest.mark.parametrize("kind", [{"start_layer": 4}, FP8], ids=["bfloat16", "fp8"])
@pytest.mark.parametrize(("layout", "io"), ROUTES)
def test_pages_go_out_and_come_back_elsewhere(device, backend, layout, io, kind):
    pool = make_pool(device, **kind)
    scramble(pool, host := make_host(pool, layout=layout, pin_memory=io == "kernel"))
    old, kept, new = [4, 1, 2], [0, 7, 8], [2, 3, 4]
    on_device, on_host = pages(pool), pages(host)
    indices = slots(*kept).to(device if io == "kernel" else "cpu")
    host.backup_from_device_all_layer(pool, indices, slots(*old).to(device), io)
    for target, source in zip(on_host, on_device, strict=True):
        target[:, kept] = source[:, old]
    assert same(pages(host), on_host) and same(pages(pool), on_device)
    for layer in (1, 0):
        host.load_to_device_per_layer(pool, indices, slots(*new).to(device), layer, io)
        for target, source in zip(on_device, on_host, strict=True):
            target[layer, new] = source[layer, kept]
        assert same(pages(host), on_host) and same(pages(pool), on_device)


def test_restored_pages_give_the_same_selection_and_output(device):
    host = make_host(pool := make_pool(device, dtype=torch.float32))
    rows, index = pool.pool["latent"][1], pool.pool["index"][1]
    latents, rotaries, keys = (torch.randn(100, n, device=device) for n in (128, 32, 128))
    q, probes = torch.randn(1, 2, 160, device=device), torch.randn(1, 8, 128, device=device)

    def attend(table):
        batch = make_batch([table], [100], P, device=device)
        chosen = select_slots(index_scores(probes, probes[..., 0].abs(), index, batch), batch, 16)
        return chosen % P, sparse_attention(q, rows, chosen, rank=128, scale=0.1)[0]

    prompt = make_batch([[3, 1]], [100], P, [100], device=device)
    fill_latents(latents, rotaries, rows, prompt)
    fill_index_keys(keys, index, prompt)
    before, kept = attend([3, 1]), host.alloc(2 * P)
    host.backup_from_device_all_layer(pool, kept, slots(3, 1), "kernel")
    scramble(pool)
    host.load_to_device_per_layer(pool, kept, slots(2, 4), 1, "direct")
    assert same(attend([2, 4]), before)


def test_bad_transfers_move_nothing(device):
    pool = make_pool(device)
    scramble(pool, host := make_host(pool, layout="page_first"))
    before, good = pages(pool) + pages(host), slots(1, 2)

    def refused(why, here=good, there=good, io="kernel", layer=0, other=pool, only=""):
        arguments = other, here.to(device), there.to(device)
        if only != "load":
            with pytest.raises((ValueError, TypeError), match=why):
                host.backup_from_device_all_layer(*arguments, io)
        if only != "backup":
            with pytest.raises((ValueError, TypeError), match=why):
                host.load_to_device_per_layer(*arguments, layer, io)

    for side, beyond in [("here", 9), ("there", 5)]:
        faults = [("int64", good.int()), ("dimension", good[None]), ("indices, but", good[:P])]
        faults += [("whole page", good + 1), ("whole page", good.where(good != 70, 71))]
        faults += [("outside", slots(1, beyond)), ("outside", slots(1, -1))]
        for why, indices in faults:
            refused(why, **{side: indices})
    refused("multiple", good[:-1], good[:-1])
    refused("more than once", here=slots(3, 3), only="backup")
    refused("more than once", there=slots(3, 3), only="load")
    refused("not made for", other=make_pool(device, **FP8))
    for io in ("direct", "fast", None):
        refused(f"not (by )?{io!r}", io=io)
    for layer in (-1, 2, None):
        refused("no layer", layer=layer, only="load")
    host.backup_from_device_all_layer(pool, good[:0], good[:0], "kernel")
    assert same(pages(pool) + pages(host), before)
    host = make_host(pool, layout="page_first_direct")
    refused("not by 'kernel'")


def test_alloc_and_free(device):
    host = make_host(make_pool(device))
    assert host.alloc(10 * P) is None
    taken = host.alloc(9 * P)
    assert taken.dtype == torch.int64 and sorted(taken.tolist()) == list(range(576))
    assert host.alloc(P) is None
    assert host.free(slots(4, 2).flip(0).to(device)) == 2 * P
    for bad in (slots(1, 2), slots(1, 1), slots(1, 9), slots(0)[1:], slots(0) + 1):
        with pytest.raises(ValueError, match=r"in use|more than once|outside|multiple|whole page"):
            host.free(bad)
    for count in (1, -P, 64.0):
        with pytest.raises(ValueError, match="multiple"):
            host.alloc(count)
    assert host.available_size() == 2 * P
    assert torch.equal(host.alloc(2 * P).sort().values, slots(2, 4))


def test_bad_pools_are_refused(device):
    for name, value in {"page_size": 16, "index_head_dim": 64, "size": 0, "dtype": int}.items():
        with pytest.raises((ValueError, TypeError), match=name):
            make_pool(device, **{name: value})
    pool = make_pool(device)
    bad = {"page_size": 32, "layout": "flat", "device": "cuda", "host_to_device_ratio": -1}
    for name, value in bad.items():
        with pytest.raises(ValueError, match=f"{name} must be"):
            make_host(pool, **{name: value})
    with pytest.raises(ValueError, match=r"256 tokens must be more than .* 256"):
        make_host(pool, host_to_device_ratio=0.9)
    with pytest.raises(MemoryError, match=r"1,000,000\.00 GB does not fit in the [\d,.]+ GB"):
        make_host(pool, host_size=10**6)


def test_memory_comes_from_the_device_pools_entry(device, monkeypatch):
    pool, made = make_pool(device), []
    assert make_host(pool).kv_buffer.is_pinned() == (device.type == "cuda")

    def recording(*arguments, **options):
        made.append(sglang.alloc_with_pin_memory(*arguments, **options))
        return made[-1]

    monkeypatch.setitem(ALLOC_MEMORY_FUNCS, device.type, recording)
    host = make_host(pool)
    buffers = host.kv_buffer, host.index_k_with_scale_buffer[0]
    assert [buffer.data_ptr() for buffer in buffers] == [memory.data_ptr() for memory in made]
    assert host.kv_buffer.is_pinned() == sglang.is_cuda() == (device.type == "cuda")
    assert not (sglang.is_hip() or sglang.is_npu() or sglang.is_xpu())


def test_beside_a_gpu_pinning_matters(device, monkeypatch):
    def failing(*arguments, **options):
        raise RuntimeError("no room to lock")

    pool = make_pool(device)
    monkeypatch.setattr(pool.pool, "device", torch.device("cuda"))
    host = make_host(pool, pin_memory=False)
    with pytest.raises(ValueError, match="only pinned"):
        host.backup_from_device_all_layer(pool, slots(0), slots(1), "kernel")
    for why, entry in [("no room", failing), ("unpinned", lambda dims, **_: torch.empty(dims))]:
        monkeypatch.setitem(ALLOC_MEMORY_FUNCS, device.type, entry)
        with pytest.raises(MemoryError, match=f"could not be pinned .*{why}"):
            make_host(pool)
