import json
import re
from pathlib import Path

import pytest

from minikv.bench.report import mean_speed
from minikv.bench.workloads import SHAPES
from tests import released

ROOT = Path(__file__).parents[1]


def test_released_names_commands_and_exercises_still_fit():
    pytest.importorskip("jupytext")
    record, now = json.loads(released.RECORD.read_text()), released.current()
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


@pytest.mark.parametrize("suite", ["decode", "extend", "offload"])
def test_the_readme_repeats_the_measured_figures(suite):
    rows = json.loads((ROOT / "book/benchmarks.json").read_text())["rows"]
    assert {row["case"] for row in rows} >= set(map(str, SHAPES.get(suite, [])))
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert re.search(rf"\*\*{mean_speed(rows, suite):.2f}×\*\*[^*]* for {suite}", readme)


def test_the_manuals_example_runs():
    page = (ROOT / "book/library.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["out"].shape == (20, 8, 64)
