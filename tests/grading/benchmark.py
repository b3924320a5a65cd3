"""Time `minikv grade` on classes of lesson 04. Usage: python -m tests.grading.benchmark 30 300

No two answers have the same text. One in five makes a known mistake, and one in ten is blank.
"""

import contextlib
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from minikv.course.checking import source
from minikv.course.exercises import EXERCISES
from tests.grading.handins import cell, gradebook, lesson, zipped


def hand_in(number):
    """Return a notebook, and the points that it should get."""
    notebook, points, dice = lesson(4), 0, random.Random(number)
    for index, (name, exercise) in enumerate(e for e in EXERCISES.items() if e[1].lesson == 4):
        kind = (number + 3 * index) % 10
        text = source.solved(exercise)
        if kind < 2:
            text = source.mistaken(exercise, dice.choice(exercise.mistakes))
        elif kind == 2:
            text = source.blank(exercise)
        points += kind > 2
        cell(notebook, f"answer-{name}")["source"] = text.replace('"""', f'"""{number}. ', 1)
    cell(notebook, "check-fill_kernel")["outputs"] = [{"text": dice.randbytes(250_000).hex()}]
    return notebook, points


def memory(process):
    """Proportional set size counts a page that forks share only once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for each in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += each.memory_full_info().pss
    return total


def measure(count):
    work = {f"s{number}_{1000 + number}": hand_in(number) for number in range(count)}
    with tempfile.TemporaryDirectory() as folder:
        files = {f"{name}_9000_04.ipynb": notebook for name, (notebook, _) in work.items()}
        Path(folder, "class.zip").write_bytes(zipped(files))
        words = "-m minikv.cli grade class.zip --csv marks.csv --feedback out --jobs 2"
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        start, peak = time.perf_counter(), 0
        grader = psutil.Popen([sys.executable, *words.split()], cwd=folder, **quiet)
        while grader.poll() is None:
            peak = max(peak, memory(grader))
            with contextlib.suppress(psutil.TimeoutExpired):
                grader.wait(2)
        seconds = time.perf_counter() - start
        totals = {name: int(r["total"]) for name, r in gradebook(Path(folder, "marks.csv")).items()}
    assert totals == {name: points for name, (_, points) in work.items()}
    print(f"{count} submissions: {seconds:.0f} s, at most {peak / 2**20:,.0f} MiB")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        measure(int(argument))
