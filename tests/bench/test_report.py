import pytest

from minikv.bench.report import best_rivals, mean_speed, table_cells


def row(suite, case, peer, ours_us, peer_us):
    times = {"ours_us": ours_us, "peer_us": peer_us, "ours_eager_us": 1234, "peer_eager_us": 56}
    return {"suite": suite, "case": case, "peer": peer, **times}


ROWS = [
    row("fill", "short", "slow", 10, 90),
    row("fill", "short", "quick", 10, 80),
    row("fill", "short", "plain copy", 10, 1),
    row("fill", "long", "slow", 100, 50),
    row("fill", "long", "quick", 100, 60),
    row("decode", "short", "torch SDPA, unpaged", 2000, 5),
]


def test_the_rival_is_each_cases_fastest_peer_but_never_the_plain_copy():
    assert best_rivals(ROWS, "fill") == [ROWS[1], ROWS[3]]


def test_the_mean_is_geometric():
    assert mean_speed(ROWS, "fill") == pytest.approx((8 * 0.5) ** 0.5)


def test_the_table_names_the_peer():
    header, line = table_cells([ROWS[0], ROWS[-1] | {"peer_us": 500}], "decode")
    assert dict(zip(header, line, strict=True)) == {
        "case": "short",
        "peer": "torch SDPA, unpaged",
        "ours µs": "2,000.0",
        "peer µs": "500.0",
        "speed": "0.25×",
        "ours eager": "1,234",
        "peer eager": "56",
    }
