import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from minikv.cli import main
from minikv.course.checking import source
from minikv.course.checking.exercise import Mistake
from minikv.course.exercises import EXERCISES
from minikv.course.lessons import LESSONS


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def minikv(capsys, monkeypatch, tmp_path):
    """Run a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*words):
        return Result(main([str(word) for word in words]), *capsys.readouterr())

    return run


@pytest.fixture
def refusal(minikv):
    """Run a command that must be refused, and return its one line."""

    def run(*words):
        code, out, err = minikv(*words)
        assert code != 0
        assert out == ""
        (line,) = err.splitlines()
        return line

    return run


@pytest.fixture
def launch(tmp_path):
    """Start a command in a process of its own, after running the statements in `first`."""
    started = []

    def start(*words, first="", stdout=subprocess.PIPE, **environment):
        script = f"import runpy, sys\n{first}\nrunpy.run_module('minikv.cli', run_name='__main__')"
        # Unbuffered output would hide a missing flush.
        inherited = {name: text for name, text in os.environ.items() if name != "PYTHONUNBUFFERED"}
        paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        process = subprocess.Popen(
            [sys.executable, "-c", script, *words],
            cwd=tmp_path,
            env=inherited | {"PYTHONPATH": os.pathsep.join(paths)} | environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def work(tmp_path):
    """A work folder whose name would vanish if it were read as markup."""
    folder = tmp_path / "[bold]my work :smile:"
    folder.mkdir()
    return folder


@pytest.fixture
def answer(work):
    """Add an exercise's solution, with `edits` made to it, to its lesson's notebook."""

    def write(name, edits=None, text=None):
        exercise = EXERCISES[name]
        path = work / f"{LESSONS[exercise.lesson]}.ipynb"
        cells = json.loads(path.read_bytes())["cells"] if path.exists() else []
        text = text or source.mistaken(exercise, Mistake("", edits or {}))
        cells.append({"cell_type": "code", "source": text})
        path.write_text(json.dumps({"cells": cells}, ensure_ascii=False), encoding="utf-8")
        return path

    return write
