"""Every exercise, in the order of the course. Each lesson has a module of its own name."""

import difflib
from importlib import import_module

from ..checking.exercise import Exercise
from ..lessons import LESSONS

EXERCISES: dict[str, Exercise] = {
    exercise.name: exercise
    for lesson in LESSONS.values()
    for exercise in import_module(f"{__name__}.{lesson[3:]}").EXERCISES
}


def find_exercise(name: str) -> Exercise:
    if name not in EXERCISES:
        close = difflib.get_close_matches(name, EXERCISES, n=1)
        advice = f"did you mean {close[0]}?" if close else "keep the name that the lesson gave it."
        raise ValueError(f"There is no exercise called {name!r}; {advice}")
    return EXERCISES[name]
