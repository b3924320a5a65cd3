"""Why an answer fails. A cause is named only on evidence; anything less is a hint."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from torch import Tensor

from . import source
from .exercise import Difference, Exercise, Mistake, Values
from .inputs import UNWRITTEN, RandomInputs
from .judge import NOT_SHARED, compare, judge
from .observe import Observation
from .patterns import overrun, pattern
from .repair import find_repair
from .rules import dropped_result, unused_name

BRIEF = 0.3  # of a full search for a repair, when there is a cause already
SPARE_SEEDS = (1, 2)  # a repair must also hold for the cases of these


class Evidence(IntEnum):
    """What it proves that two answers fail in the same way."""

    NONE = 0  # an exception, NaN or no result at all, which any number of slips lead to
    SOME = 1  # the same stray access, or the same places left unwritten
    STRONG = 2  # the same wrong values


class Match(NamedTuple):
    mistake: Mistake
    alike: list[bool]  # for each case


@dataclass
class Failure:
    exercise: Exercise
    module: str
    inputs: list[Values]
    seen: list[Observation]
    differences: list[Difference | None]
    run: Callable[[str, list[Values]], list[Observation]]  # another module, on some of the inputs

    def __post_init__(self) -> None:
        self.failing = [index for index, found in enumerate(self.differences) if found]

    def diagnose(self, repair: bool) -> tuple[str | None, str | None]:
        """Return (cause, hint), from the best evidence that there is."""
        first = next(filter(None, self.differences))
        matches = sorted(filter(None, map(self._match, self.exercise.mistakes)), key=_likeness)
        exact = [match.mistake for match in matches if all(match.alike)]
        if first.symptom == NOT_SHARED:  # all that are right have the same results
            return first.symptom, None
        if written := next(filter(self._is_written, exact), None):
            return written.explanation, None
        if "Likely cause" in first.text:  # the exercise has seen it happen
            return None, None
        evidence = max(map(self._evidence, self.failing)) if matches else Evidence.NONE
        if exact and evidence == Evidence.STRONG:
            return exact[0].explanation, None
        if first.symptom:  # it says what goes wrong, and a repair adds where
            mended = repair and self._repair(BRIEF)
            return f"{first.symptom}\nWhere: {mended}" if mended else first.symptom, None
        if cause := repair and self._repair(1):
            return cause, None

        rare = 2 * len(self.failing) <= len(self.inputs)  # so which cases fail is evidence too
        if exact and (evidence or rare):
            return exact[0].explanation, None
        if cause := dropped_result(self.module) or self._pattern():
            return cause, None
        hint = first.hint or (self.exercise.solution and unused_name(self.module))
        if not matches:
            return None, hint
        mistake, alike = matches[0]
        shared = [i for i in self.failing if alike[i] and self._evidence(i) == Evidence.STRONG]
        if len(shared) > max(len(self.failing) / 2, 1):  # that mistake, and another besides
            return mistake.explanation, None
        if shared or (exact and len(self.failing) < len(self.inputs)):
            return None, f"this case also fails in just that way when {mistake.explanation}"
        return None, hint

    def _match(self, mistake: Mistake) -> Match | None:
        """It must fail the first failing case as the answer does, and pass all that it passes."""
        module, first = source.mistaken(self.exercise, mistake), self.failing[0]
        if not _alike(self.seen[first], *self.run(module, [self.inputs[first]])):
            return None
        alike = list(map(_alike, self.seen, self.run(module, self.inputs)))
        possible = all(same or found for same, found in zip(alike, self.differences, strict=True))
        return Match(mistake, alike) if possible else None

    def _is_written(self, mistake: Mistake) -> bool:
        """Does the answer have the mistake's own lines, and none of those that they replace?"""
        mine, right = _lines(self.module), _lines(source.solved(self.exercise))
        wrong = _lines(source.mistaken(self.exercise, mistake))
        telling = (wrong - right) or (wrong - _lines(source.PREAMBLE))
        return telling <= mine and not (right - wrong) & mine

    def _evidence(self, index: int) -> Evidence:
        seen = self.seen[index]
        if seen.problem:
            generic = seen.problem.startswith(("It raised", "It reached", "It should return"))
            return Evidence.NONE if generic or "far outside" in seen.problem else Evidence.SOME
        pairs = self.exercise.oracle(**self.inputs[index]).items()
        found = (_telling(value, seen.results.get(name)) for name, value in pairs)
        return max(found, default=Evidence.NONE)

    def _pattern(self) -> str | None:
        if self.exercise.solution is None:
            return None
        if any(problems := [self.seen[i].problem for i in self.failing]):
            return overrun(problems, passed=len(self.inputs) - len(self.failing))
        oracle = self.exercise.oracle
        return pattern([(oracle(**self.inputs[i]), self.seen[i].results) for i in self.failing])

    def _repair(self, effort: float) -> str | None:
        if self.exercise.solution is None:
            return None
        order = sorted(range(len(self.inputs)), key=lambda index: index not in self.failing)
        inputs = [self.inputs[index] for index in order]
        if not self.exercise.is_kernel:  # among hundreds of edits, one may fit these cases by luck
            inputs += [
                c.args for seed in SPARE_SEEDS for c in self.exercise.cases(RandomInputs(seed))
            ]

        def passes(module: str) -> bool:
            return not any(judge(self.exercise, args, *self.run(module, [args])) for args in inputs)

        culprit = (self.seen[self.failing[0]].where or "").partition(": ")[2]
        model = source.show(self.exercise.solution)
        return find_repair(self.module, model, culprit, passes, effort)


def _likeness(match: Match) -> int:
    return -sum(match.alike)


def _lines(module: str) -> set[str]:
    code = re.sub(r'(?s:""".*?""")|#.*', "", module)
    return {re.sub(r"(?<=\S) +", "", line) for line in code.splitlines() if line.strip()}


def _telling(expected: Any, got: Any) -> Evidence:
    if got is None or not compare("", expected, got, (), 5e-3):
        return Evidence.NONE
    if not isinstance(got, Tensor) or got.shape != getattr(expected, "shape", None):
        return Evidence.STRONG
    wrong = got[~got.double().isclose(expected.double(), 5e-3, 5e-3, equal_nan=True)].double()
    blank = (wrong == UNWRITTEN) | ((wrong == 0) & got.is_floating_point())
    if (wrong.isfinite() & ~blank).any():
        return Evidence.STRONG
    return Evidence.SOME if blank.any() and len(wrong) < got.numel() else Evidence.NONE


def _alike(one: Observation, other: Observation) -> bool:
    if one.problem or other.problem:
        return one.problem == other.problem
    results = [item for item in other.results.items() if not item[0].startswith("_")]
    return not any(compare(name, value, one.results.get(name), (), 5e-3) for name, value in results)
