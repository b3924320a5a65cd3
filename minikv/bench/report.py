"""Benchmark rows as tables, and the record that comes with minikv."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .results import Row

NOT_RIVALS = (  # yardsticks
    "plain copy", "copies", "simulator", "each of 1000", "no overlap", "without",
    "minikv, unplanned", "a read of the cache",
)  # fmt: skip


def recorded_results() -> dict[str, Any]:
    """Return the published figures. Each row names the `machine` that it was measured on."""
    path = Path(__file__).with_name("benchmarks.json")
    if not path.exists():  # a wheel carries them here; a checkout has them in the book
        path = Path(__file__).parents[2] / "book" / path.name
    record = json.loads(path.read_text(encoding="utf-8"))
    for row in record["rows"]:
        row.setdefault("machine", record["machine"])
    return record


def best_rivals(rows: Sequence[Row], suite: str) -> list[Row]:
    """Return, for each case of a suite, the row of the peer's fastest variant."""
    rivals = [row for row in rows if row["suite"] == suite and row["peer"] not in NOT_RIVALS]
    return [
        min((row for row in rivals if row["case"] == case), key=lambda row: row["peer_us"])
        for case in dict.fromkeys(row["case"] for row in rivals)
    ]


def mean_speed(rows: Sequence[Row], suite: str, page_size: int | None = None) -> float:
    """Return the geometric mean of peer time / our time. Above 1, minikv is faster."""
    rows = [row for row in rows if page_size is None or row["page_size"] == page_size]
    return statistics.geometric_mean(r["peer_us"] / r["ours_us"] for r in best_rivals(rows, suite))


def table_cells(rows: Sequence[Row], suite: str) -> list[list[str]]:
    """Return a header, then a line for each case and peer."""
    header = ["case", "peer", "ours µs", "peer µs", "speed", "ours eager", "peer eager"]
    return [header] + [
        [
            row["case"],
            row["peer"],
            f"{row['ours_us']:,.1f}",
            f"{row['peer_us']:,.1f}",
            f"{row['peer_us'] / row['ours_us']:.2f}×",
            f"{row['ours_eager_us']:,.0f}",
            "" if row["peer_eager_us"] is None else f"{row['peer_eager_us']:,.0f}",
        ]
        for row in rows
        if row["suite"] == suite
    ]
