import json
import re
from pathlib import Path

import pytest

from minikv.bench.report import mean_speed, recorded_results
from minikv.bench.suites import SUITES
from minikv.bench.workloads import SHAPES
from tests import released

ROOT = Path(__file__).parents[1]


def test_released_names_commands_and_exercises_still_fit():
    for package in ("jupytext", "jupyterlab", "docutils"):  # every module is imported
        pytest.importorskip(package)
    record = json.loads(released.RECORD.read_text())
    now = released.current(record)
    assert released.broken_promises(record, now) == []
    assert record == now, "run `python -m tests.released` to record what is new"


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        ("a b= *c=", False),
        ("a= b= d= *c= *e=", False),
        ("b= a *c=", True),
        ("a b *c=", True),
        ("a b=", True),
        ("a *b= *c=", True),
        ("a b= *c= *e", True),
    ],
)
def test_a_break_would_be_noticed(new, broken):
    assert released.breaks("a b= *c=", new) == broken


@pytest.mark.parametrize(
    "suite", ["decode", "extend", "ragged", "mixed", "latent", "window", "offload"]
)
def test_the_readme_repeats_the_measured_figures(suite):
    rows = recorded_results()["rows"]
    assert {row["case"] for row in rows} >= set(map(str, SHAPES.get(suite, [])))
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    speed = mean_speed(rows, suite, 16 if suite in SHAPES else None)
    assert re.search(rf"\*\*{speed:.2f}×\*\*[^*]* for {suite}", readme)


def test_the_readme_leads_with_the_serving_figures():
    rows = [row for row in recorded_results()["rows"] if row["suite"] == "serving"]
    speeds = sorted(row["peer_us"] / row["ours_us"] for row in rows)
    lead = (ROOT / "README.md").read_text(encoding="utf-8").split("## Speed\n\n")[1].split("\n")[0]
    assert {row["peer"] for row in rows} == {"mini-sglang"} and len(rows) == 5
    assert f"**{mean_speed(rows, 'serving'):.2f}×** the speed of mini-sglang" in lead
    assert f"from {speeds[0]:.2f}× to {speeds[-1]:.2f}×" in lead


def test_every_suite_is_published():
    assert {row["suite"] for row in recorded_results()["rows"]} == set(SUITES)


def test_the_manuals_example_runs():
    page = (ROOT / "book/library.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["out"].shape == (20, 8, 64)
