import pytest
import torch

from minikv.cache import HostPool, PageTable, Pool, Transfer
from minikv.engine import LatentConfig, LatentLayer, SparseLayer
from minikv.kernels import make_batch
from minikv.models.latent import hadamard
from tests.cache.test_host import ROUTES
from tests.oracle import attention, randn

SMALL = {"hidden_size": 64, "heads": 4, "width": 16, "index_heads": 4}


def run(layer, x, new, fp8=False):
    """Write all of x, and return the output of its last `new` tokens."""
    pool, table = Pool(9, 8, layer.buffers(fp8=fp8), x.device), PageTable(9, 8)
    table.extend({table.add(): 9})
    request, positions = table.add(), torch.arange(len(x))
    table.extend({request: len(x) - new})
    layer.write(x[:-new], positions[:-new], pool, table.batch({request: len(x) - new}, x.device))
    table.extend({request: new})
    return layer(x[-new:], positions[-new:], pool, table.batch({request: new}, x.device))


@pytest.mark.parametrize("new", [1, 3])
def test_absorbed_attention_equals_attention_over_expanded_keys_and_values(new, backend, device):
    layer, x = LatentLayer(LatentConfig(**SMALL), device=device), randn(40, 64, device=device)
    latents, rotaries = layer.rows(x, torch.arange(40))
    keys = torch.stack([torch.cat([latents @ up.T, rotaries], 1) for up in layer.key_up], 1)
    values = torch.stack([latents @ up.T for up in layer.value_up], 1)
    q = torch.cat(layer.queries(x, torch.arange(40)), dim=2)[-new:]
    wanted = attention(q, keys, values, causal=True).out.flatten(1).float() @ layer.output.T
    torch.testing.assert_close(run(layer, x, new), wanted)


@pytest.mark.parametrize("fp8", [False, True])
def test_sparse_equals_dense_just_when_k_covers_the_context(fp8, backend, device):
    x = randn(40, 64, device=device)
    dense = run(LatentLayer(LatentConfig(**SMALL), device=device), x, 2, fp8)
    for k in (40, 64):
        layer = SparseLayer(LatentConfig(**SMALL, top_k=k), device=device)
        torch.testing.assert_close(run(layer, x, 2, fp8), dense)
    short = run(SparseLayer(LatentConfig(**SMALL, top_k=39), device=device), x, 2, fp8)
    torch.testing.assert_close(short[0], dense[0])
    assert (short[1] - dense[1]).abs().max() > 1e-3


@pytest.mark.parametrize(("layout", "io"), ROUTES)
def test_the_indexer_is_not_left_behind(layout, io, backend, device):
    layer = SparseLayer(LatentConfig(**SMALL, top_k=5), 1, device=device)
    pool, x = Pool(6, 8, layer.buffers(2, fp8=True), device), randn(20, 64, device=device)
    positions, host = torch.arange(20), HostPool(pool, ratio=2, layout=layout)
    layer.write(x, positions, pool, make_batch([[4, 0, 2]], [20], 8, [20], device=device))

    def observe(pages):
        last = x[-1:], positions[-1:], pool, make_batch([pages], [20], 8, device=device)
        chosen = [8 * pages.index(s // 8) + s % 8 for s in layer.select(*last)[1][0].tolist()]
        stored = [pool.bytes_of(name)[:, pages].tolist() for name in pool.buffers]
        return chosen, layer.read(*last).tolist(), stored

    before = observe([4, 0, 2])
    Transfer(host, pool, [9, 3, 4], [4, 0, 2], io).backup()
    for name in pool.buffers:
        pool[name].fill_(255)
    Transfer(host, pool, [9, 3, 4], [1, 5, 3], io).load()
    assert observe([1, 5, 3]) == before


def test_the_hadamard_rotation_keeps_products_and_spreads_an_outlier():
    matrix = hadamard(128)
    torch.testing.assert_close(matrix @ matrix.T, torch.eye(128))
    torch.testing.assert_close(matrix.abs(), torch.full((128, 128), 128**-0.5))


@pytest.mark.parametrize("sizes", [{"rotary": 7}, {"index_width": 96}, {"top_k": 0}])
def test_impossible_sizes_are_refused(sizes):
    with pytest.raises(ValueError, match=next(iter(sizes))):
        LatentConfig(**sizes)
