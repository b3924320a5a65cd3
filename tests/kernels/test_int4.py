"""The four-bit cache: what is stored, how the kernels read it, and an engine on it."""

from dataclasses import replace

import pytest
import torch

from minikv import kernels
from minikv.cache import Pool, kv_buffers
from minikv.engine import LLM, Engine, HostCache, NgramDraft, Offload, random_llama
from minikv.kernels import Int4Cache
from minikv.kernels.int4.reference import dequantise
from minikv.models.tiny import TINY_CONFIG
from tests.oracle import Case, assert_attention


@pytest.mark.parametrize("width", [64, 80, 128])
def test_it_takes_under_0_35_of_the_bytes(width):
    small, large = (
        Pool(1, 1, kv_buffers(1, 2, width, t)).nbytes for t in (torch.uint4, torch.half)
    )
    assert small == 2 * 2 * (width // 2 + 8) and small / large <= 0.35


@pytest.mark.parametrize("width", [16, 40])
def test_every_kernel_reads_what_the_fill_wrote(device, backend, width):
    case = Case([(0, 150), (0, 1), (0, 20)], device, heads=4, kv_heads=2, width=width)
    pool = Pool(*case.caches[0].shape[:2], kv_buffers(1, 2, width, torch.uint4), device)
    caches = pool.kv(0)
    for cache in caches:
        cache.scales.fill_(torch.nan)
    kernels.fill_kv_cache(case.k, case.v, *caches, case.batch)
    for cache, vectors in zip(caches, (case.keys, case.values), strict=True):
        stored = dequantise(cache.codes, cache.scales)
        for r, exact in enumerate(vectors):
            vectors[r] = torch.stack([stored[case.place(r, at)] for at in range(len(exact))])
            half_step = (exact.amax(2, True) - exact.amin(2, True)) / 30
            assert ((vectors[r] - exact).abs() <= half_step + 0.005).all()  # float16 scales
    expected = case.attention()
    assert_attention(kernels.extend_attention(case.q, *caches, case.batch), expected)
    assert_attention(kernels.plan_attention(case.q, *caches, case.batch)(case.q, *caches), expected)
    lasts, batch = [149, 150, 170], kernels.make_batch(case.table, case.seq_lens, case.page_size)
    decoded = kernels.decode_attention(case.q[lasts], *caches, batch)
    assert_attention(decoded, type(expected)(*(field[lasts] for field in expected)))


def test_a_cache_of_the_wrong_parts():
    codes, scales = torch.zeros(1, 1, 1, 8, dtype=torch.uint8), torch.zeros(1, 1, 1, 4).half()
    with pytest.raises(TypeError, match="uint8 codes and float16 scales"):
        Int4Cache(codes, scales.float())
    with pytest.raises(ValueError, match="four scales a vector"):
        Int4Cache(codes, scales[..., :2])
    plain, batch = torch.zeros(1, 1, 1, 16), kernels.make_batch([[0]], [1], 1)
    with pytest.raises(TypeError, match="must both be an Int4Cache"):
        kernels.decode_attention(plain[0], plain, Int4Cache(codes, scales), batch)


def test_an_outlier_that_all_keys_share_does_no_harm(device, backend):
    """Qwen2's key biases are such. These columns' RoPE hardly turns."""
    config = replace(TINY_CONFIG, width=64, qkv_bias=True, rope_theta=1e9)
    model, tokens = random_llama(config, device=device), list(range(40))

    def error():
        engines = (Engine(model, 4, kv_dtype=kind) for kind in (None, "int4"))
        exact, rounded = (engine.step({engine.table.add(): tokens}) for engine in engines)
        return float((exact - rounded).abs().mean())

    before = error()
    for layer in model.layers:
        layer.qkv_bias.view(-1, 64)[6:8, 31] = 100
    assert 0 < error() < 2 * before < 0.3


@pytest.mark.parametrize(
    "options", [{"host_cache": HostCache()}, {"drafter": NgramDraft()}, {"graphs": True}], ids=str
)
def test_capture_and_other_features_leave_its_text_alone(options):
    def text(**more):
        llm = LLM("tiny-random", kv_dtype="int4", dtype=torch.float32, cache_tokens=48, **more)
        return [llm.generate(prompt, 8) for prompt in ("abc" * 9, "z" * 33, "abc" * 9)]

    assert text(**options) == text()


def test_offload_is_refused():
    with pytest.raises(ValueError, match="4-bit cache cannot be used together with offload"):
        LLM("tiny-random", kv_dtype="int4", offload=Offload())
