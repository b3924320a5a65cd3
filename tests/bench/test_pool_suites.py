"""The fp8, sparse and transfer suites: their rows on a CPU, and the results that they refuse."""

import json
import math

import pytest
import torch

from minikv.bench import fp8, sparse, timing, transfer
from minikv.bench.report import table_cells
from minikv.bench.results import WrongResultError
from minikv.bench.suites import run_suites
from minikv.bench.timing import Timing
from minikv.bench.workloads import Shape
from minikv.cache import Transfer
from minikv.kernels import Fp8Cache
from tests.oracle import refused

CPU = torch.device("cpu")
TIMES = ("ours_us", "peer_us", "ours_eager_us", "peer_eager_us")


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(timing, "REPEATS", 0)
    monkeypatch.setattr(fp8, "SHAPES", [Shape(2, 1, 512, 4, 2, 32)])
    monkeypatch.setattr(sparse, "ON_CPU", sparse.SparseShape(2, 128, 4, 8, 16))
    monkeypatch.setattr(transfer, "LAYERS", 2)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # more are slow on a busy machine
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def timed(monkeypatch):
    """The calls that were timed. The n-th is said to take n µs, or 10 n eagerly."""
    calls = []

    def time_call(call, device, brief=False, graph=True):
        calls.append(call)
        return Timing(len(calls) if graph else 10 * len(calls), 10 * len(calls))

    for module in (fp8, sparse, transfer):
        monkeypatch.setattr(module, "time_call", time_call)
    return calls


def rows_of(suite):
    return list(run_suites([suite], CPU))


def spoil(monkeypatch, module, name, change, when=lambda *arguments: True):
    """Change an operation's result, except where the torch twin is asked for by name."""
    right = getattr(module, name)

    def wrong(*arguments, **options):
        result = right(*arguments, **options)
        if "backend" not in options and when(*arguments):
            change(result[0] if isinstance(result, tuple) else result)
        return result

    monkeypatch.setattr(module, name, wrong)


@pytest.mark.parametrize(("suite", "count"), [("fp8", 1), ("sparse", 1), ("transfer", 12)])
def test_a_real_run_gives_rows_that_can_be_saved_and_shown(suite, count):
    rows = rows_of(suite)
    assert json.loads(json.dumps(rows, allow_nan=False)) == rows
    assert len({row["case"] for row in rows}) == len(table_cells(rows, suite)) - 1 == count
    for row in rows:
        assert (row["suite"], row["backend"], row["dtype"]) == (suite, "torch", "float32")
        assert all(row[field] > 0 for field in (*TIMES, "bytes", "page_size"))


def test_fp8_is_timed_beside_the_cache_that_it_approximates(timed):
    (row,) = rows_of("fp8")
    assert (row["case"], row["peer"]) == ("2 x 32, heads 4/2, width 32", "minikv in float32")
    assert [row[field] for field in TIMES] == [1, 2, 10, 20]
    vectors, queries = 2 * 2 * 32 * 2, 2 * 4  # a vector is 32 codes and a scale
    assert row["bytes"] == vectors * (32 + 4) + 2 * queries * 32 * 4
    assert row["flops"] == queries * 32 * 2 * (2 * 32)
    assert [isinstance(call.args[1], Fp8Cache) for call in timed] == [True, False]
    ours, plain = (call()[0] for call in timed)
    assert 0 < (ours - plain).norm() / plain.norm() < 0.1


@pytest.mark.parametrize("factor", [1.05, math.nan])
@pytest.mark.parametrize("name", ["FP8", "Plain"])
def test_fp8_refuses_one_wrong_head(monkeypatch, timed, name, factor):
    def chosen(q, k_cache, *_):
        return isinstance(k_cache, Fp8Cache) == (name == "FP8")

    spoil(monkeypatch, fp8, "decode_attention", lambda out: out[-1, -1].mul_(factor), chosen)
    with refused(WrongResultError, f"{name} decode is off by"):
        rows_of("fp8")
    assert timed == []


def test_sparse_counts_every_key_but_only_the_selected_rows(timed):
    (row,) = rows_of("sparse")
    assert (row["case"], row["peer"]) == ("2 x 128, 4 heads, top 16", "minikv dense MLA")
    assert [row[field] for field in TIMES] == [1, 2, 10, 20]
    assert row["stages_us"] == {"scores": 3, "selection": 4, "attention": 5}
    a_row = 4 * (2 * 576 + 2 * 512)  # each head scores it, and adds its latent
    assert row["bytes"] == 2 * (128 * (128 + 4) + 16 * 576 * 4)
    assert row["flops"] == 2 * (128 * 8 * 2 * 128 + 16 * a_row)
    assert row["peer_flops"] == 2 * 128 * a_row


def test_sparse_equals_its_peer_when_every_row_is_selected(monkeypatch, timed):
    monkeypatch.setattr(sparse, "ON_CPU", sparse.ON_CPU._replace(k=128))
    rows_of("sparse")
    torch.testing.assert_close(timed[0](), timed[1]()[0])


@pytest.mark.parametrize(
    ("operation", "change", "words"),
    [
        ("index_scores", lambda scores: scores[-1].mul_(1.05), "The indexer is off by"),
        ("select_slots", lambda slots: slots[-1, -1].copy_(slots[0, 0]), "The wrong slots"),
        ("sparse_attention", lambda out: out[-1, -1].mul_(1.05), "Sparse attention is off by"),
        ("latent_attention", lambda out: out[-1, -1].mul_(1.05), "minikv dense MLA is off by"),
    ],
)
def test_sparse_refuses_a_wrong_stage(monkeypatch, timed, operation, change, words):
    spoil(monkeypatch, sparse, operation, change)
    with refused(WrongResultError, words):
        rows_of("sparse")
    assert timed == []


def test_each_transfer_is_set_beside_a_plain_copy_in_its_direction(timed):
    rows = rows_of("transfer")
    assert [(row["case"], row["ours_us"], row["peer_us"]) for row in rows[:2] + rows[-2:]] == [
        ("backup keys and values, layer_first, kernel", 1, 2),
        ("load keys and values, layer_first, kernel", 3, 4),
        ("backup latents and index, page_first_direct, direct", 210, 220),
        ("load latents and index, page_first_direct, direct", 230, 240),
    ]
    backup, load = timed[1], timed[3]
    assert backup.func.__self__ is load.args[0] and backup.args[0] is load.func.__self__
    token_bytes = {16: 2 * 8 * 128 * 4, 64: 576 * 4 + 128 + 4}
    for row in rows:
        two_pages = 2 * row["page_size"] * transfer.LAYERS * token_bytes[row["page_size"]]
        assert (row["peer"], row["bytes"], row["flops"]) == ("plain copy", two_pages, 0)


@pytest.mark.parametrize("ways", ["backup", "load", "backup load"])
@pytest.mark.parametrize(("layout", "io"), transfer.ROUTES)
def test_a_transfer_that_drops_a_page_is_refused(monkeypatch, timed, layout, io, ways):
    def leaky(host, pool, there, here, io):
        whole, short = (Transfer(host, pool, there[n:], here[n:], io) for n in (0, 1))
        for way in ways.split() if host.layout == layout else []:
            setattr(whole, way, getattr(short, way))
        return whole

    monkeypatch.setattr(transfer, "Transfer", leaky)
    with refused(WrongResultError, f"changed on the way, by {io} to {layout}"):
        for row in run_suites(["transfer"], CPU):
            assert f"{layout}, {io}" not in row["case"]


def test_a_round_trip_through_the_wrong_host_pages_is_refused(monkeypatch, timed):
    def swapped(host, pool, there, here, io):
        return Transfer(host, pool, there.flip(0), here, io)

    monkeypatch.setattr(transfer, "Transfer", swapped)
    with refused(WrongResultError, "Pages of k changed on the way"):
        rows_of("transfer")
