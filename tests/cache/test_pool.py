import pytest
import torch

from minikv.cache import Buffer, Pool
from minikv.cache.memory import host_bytes
from minikv.cache.pool import kv_bytes_per_token
from tests.oracle import DTYPES, refused

KEYS = Buffer(2, (3, 8), torch.float16)


def test_buffers_are_separate_zeros_of_their_own_shape_and_type(device):
    pool = Pool(5, 4, {"k": KEYS, "v": KEYS, "scale": Buffer(1, (), torch.float32)}, device)
    assert (pool["k"].shape, pool["k"].dtype) == ((2, 5, 4, 3, 8), torch.float16)
    assert (pool["scale"].shape, pool["scale"].dtype) == ((1, 5, 4), torch.float32)
    assert pool["k"].device.type == device.type
    assert pool.nbytes == 2 * 1920 + 80
    pool["k"][1, 4, 3, 2, 7] = 1
    assert [int(pool[name].count_nonzero()) for name in ("k", "v", "scale")] == [1, 0, 0]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_bytes_per_token_is_what_a_pool_really_takes(dtype):
    pool = Pool(7, 4, dict.fromkeys("kv", Buffer(5, (3, 8), dtype)))
    assert 7 * 4 * kv_bytes_per_token(5, 3, 8, dtype) == pool["k"].nbytes + pool["v"].nbytes


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((0, 4, {"k": KEYS}), "num_pages must be a whole number of at least 1, not 0"),
        ((4, 1.5, {"k": KEYS}), "page_size must be a whole number of at least 1, not 1.5"),
        ((4, 4, {}), "A pool needs at least one buffer"),
        ((4, 4, {"k": KEYS._replace(layers=0)}), "Buffer 'k' would have the empty shape"),
    ],
)
def test_bad_sizes(arguments, words):
    with refused(ValueError, words):
        Pool(*arguments)


def test_a_pool_that_cannot_fit_names_its_size(device):
    """An exbibyte is beyond any address space, so no memory is ever touched."""
    size = "1,073,741,824.0 GiB" if device.type == "cuda" else "1,152,921,504.61 GB"
    with refused(MemoryError, f"pool of {size} does not fit"):
        Pool(2**30, 2**30, {"k": Buffer(1, (1,), torch.uint8)}, device)


def test_an_unknown_buffer_lists_the_known_ones():
    with refused(KeyError, "The pool has no buffer 'q', only k, v"):
        Pool(1, 1, {"k": KEYS, "v": KEYS})["q"]


def test_a_cpu_pool_beyond_the_free_memory_is_refused_though_the_system_would_grant_it(monkeypatch):
    monkeypatch.setattr("minikv.cache.memory.free_bytes", lambda device: 999)
    with refused(MemoryError, "does not fit"):
        Pool(10, 100, {"k": Buffer(1, (1,), torch.uint8)})


@pytest.mark.gpu
def test_a_failed_pinning_leaves_no_error_pending(device):
    ones = torch.ones(2, device=device)
    with pytest.raises(RuntimeError):
        host_bytes(0, True)
    assert (ones + ones).tolist() == [2, 2]
