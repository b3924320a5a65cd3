"""`minikv progress`: where the learner stands."""

import textwrap
from pathlib import Path

from ..course.checking.verdict import Outcome
from ..course.exercises import EXERCISES
from ..course.lessons import LESSONS
from ..course.notebooks.answers import Folder, Standing
from .console import count, results
from .work import name_unreadable, open_folder

STYLES = {Outcome.PASSED: "green", Outcome.FAILED: "red", Outcome.CANNOT_RUN: "yellow"}


def show_progress(path: Path) -> None:
    folder, console = open_folder(path), results()
    name_unreadable(folder)
    width = max(map(len, EXERCISES)) + 2
    standings = []
    for number, lesson in LESSONS.items():
        console.print(lesson, style="bold")
        for name, exercise in EXERCISES.items():
            if (
                exercise.lesson == number
            ):  # printed one by one, since a kernel's check takes seconds
                standings.append(standing := folder.standing(exercise))
                console.print(f"  {name:<{width}}", end="")
                console.print(str(standing.outcome), style=STYLES.get(standing.outcome))
    outcomes = [standing.outcome for standing in standings]
    console.print(f"\nPassed: {outcomes.count(Outcome.PASSED)} of {len(outcomes)} exercises.")
    if blocked := outcomes.count(Outcome.CANNOT_RUN):
        console.print(f"{count(blocked, 'exercise')} cannot run here; `minikv doctor` says why.")
    console.print(_next_step(folder, standings))


def _next_step(folder: Folder, standings: list[Standing]) -> str:
    open_ones = [s for s in standings if s.outcome in (Outcome.FAILED, Outcome.NOT_ATTEMPTED)]
    if not open_ones:
        return f'Next: run the model on your code: minikv generate "Hello" --mine "{folder.path}"'
    exercise, outcome, message, _ = open_ones[0]
    notebook = folder.path / f"{LESSONS[exercise.lesson]}.ipynb"
    step = f"Next: {exercise.name}, in {notebook}."
    if outcome == Outcome.FAILED:
        return f"{step}\n{textwrap.indent(message, '  ')}"
    if not notebook.exists():
        return f'{step} That notebook is missing; `minikv lab "{folder.path}"` adds it.'
    return f"{step} If you have written it, save the notebook."
