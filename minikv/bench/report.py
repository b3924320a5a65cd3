"""Benchmark rows as a record of the machine, and as tables."""

import datetime
import platform
import statistics
from collections.abc import Sequence
from importlib import metadata

import torch

from .peers import have_flashinfer
from .results import Row

NOT_RIVALS = ("plain copy", "copies", "simulator", "each of 1000")  # yardsticks


def describe_machine(device: torch.device) -> dict[str, str]:
    on_gpu = device.type == "cuda"
    machine = {
        "device": torch.cuda.get_device_name(device) if on_gpu else f"{platform.machine()} CPU",
        "date": datetime.date.today().isoformat(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
    }
    if on_gpu:
        machine |= {name: metadata.version(name) for name in ("triton", "transformers")}
    if have_flashinfer(device):
        machine["flashinfer"] = metadata.version("flashinfer-python")
    return machine


def best_rivals(rows: Sequence[Row], suite: str) -> list[Row]:
    """Return, for each case of a suite, the row of the peer's fastest variant."""
    rivals = [row for row in rows if row["suite"] == suite and row["peer"] not in NOT_RIVALS]
    return [
        min((row for row in rivals if row["case"] == case), key=lambda row: row["peer_us"])
        for case in dict.fromkeys(row["case"] for row in rivals)
    ]


def mean_speed(rows: Sequence[Row], suite: str) -> float:
    """Return the geometric mean of peer time / our time. Above 1, minikv is faster."""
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
