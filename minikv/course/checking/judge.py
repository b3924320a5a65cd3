"""Compare results with the oracle's, and name the first wrong place."""

import math
from typing import Any

import torch
from torch import Tensor

from ... import viz
from . import source
from .advice import advise
from .exercise import Difference, Exercise, Values
from .inputs import UNWRITTEN, leftovers
from .observe import EXCESS, Observation

ACROSS = ("page", "token")  # these run from left to right in every figure
NO_RETURN = "it gives None, as a function does that ends without a `return`."
NOT_SHARED = (
    "one program does the work of others, so a GPU gains nothing by running them at once. Let "
    "tl.program_id choose the part that this program does."
)
NAN_HINT = "NaN and inf come from an exp that overflows, from 0 / 0, or from -inf minus -inf."
NO_STORE = (
    "whether the grid has programs for all the rows of this case, and the masks of the stores."
)
STRAY_READ = (
    "NaN and inf come from memory that holds no token (an unused slot, or a masked load without "
    "`other`), from an exp that overflows, or from 0 / 0."
)


def judge(exercise: Exercise, args: Values, seen: Observation) -> Difference | None:
    """Return None if the observation is right."""
    if seen.problem:
        return advise(seen, exercise.is_kernel)
    # An answer that was handed 16-bit numbers may round to 16 bits on the way.
    halves = any(getattr(value, "dtype", None) == torch.float16 for value in args.values())
    for name, expected in exercise.oracle(**args).items():
        axes = exercise.axes.get(name, ())
        if found := compare(name, expected, seen.results.get(name), axes, 5e-3 if halves else 1e-4):
            if found.hint == NAN_HINT and _reads_memory(exercise, args):
                found = found._replace(hint=STRAY_READ)
            return (exercise.explain and exercise.explain(args, seen.results)) or found
    if excess := seen.results.get(EXCESS):
        return Difference(f"The results are right, but {excess}", symptom=NOT_SHARED)
    return None


def compare(
    name: str, expected: Any, got: Any, axes: tuple[str, ...] = (), tolerance: float = 1e-4
) -> Difference | None:
    if isinstance(expected, Tensor):
        return _compare_tensors(name, expected, got, axes, tolerance)
    if isinstance(got, Tensor) and got.dim() == 0:
        got = got.item()
    if isinstance(expected, list) and isinstance(got, list):
        for index, (one, other) in enumerate(zip(expected, got, strict=False)):
            if found := compare(f"{name}[{index}]", one, other):
                return found._replace(symptom=None)
        if len(expected) == len(got):
            return None
    elif isinstance(expected, float) and isinstance(got, int | float):
        if math.isclose(expected, got, rel_tol=tolerance):
            return None
    elif not isinstance(got, Tensor) and expected == got:
        return None
    should, yours = _show(expected), _show(got)
    if should.startswith('"[') and yours.startswith('"['):  # lists that are compared whole, as text
        should, yours = should.strip('"'), yours.strip('"')
    text = f"{name} should be {should}, but yours is {yours}."
    return Difference(text, symptom=NO_RETURN if got is None else None)


def draw_touched(exercise: Exercise, seen: Observation) -> viz.Picture:
    panels = []
    for name, (shape, visits) in seen.touched.items():
        axes = exercise.traced[name]
        a, b = (1, 0) if axes[0] in ACROSS else (0, 1)
        cells = {tuple(program): [(c[a], c[b]) for c in touched] for program, touched in visits}
        panels.append(viz.Panel(name, (shape[a], shape[b]), (axes[a], axes[b]), cells))
    return viz.draw_programs(panels)


def _reads_memory(exercise: Exercise, args: Values) -> bool:
    poisoned = any(value.isnan().any() for value in args.values() if isinstance(value, Tensor))
    if poisoned or exercise.launches:
        return True
    return exercise.solution is not None and "tl.load" in source.show(exercise.solution)


def _compare_tensors(
    name: str, expected: Tensor, got: Any, axes: tuple[str, ...], tolerance: float
) -> Difference | None:
    if not isinstance(got, Tensor):
        text = f"{name} should be a tensor, but yours is {_show(got)}."
        return Difference(text, symptom=NO_RETURN if got is None else None)
    if got.shape != expected.shape:
        wanted = f"{list(expected.shape)}" + (f" ({', '.join(axes)})" if axes else "")
        return Difference(f"{name} should have shape {wanted}, but yours has {list(got.shape)}.")
    if _kind(got) != _kind(expected) and got.numel():
        return Difference(f"{name} should hold {_kind(expected)}, but yours is {got.dtype}.")
    wrong = expected != got
    if expected.is_floating_point():
        wrong = ~got.double().isclose(expected.double(), tolerance, tolerance, equal_nan=True)
    if not wrong.any():
        return None

    index = tuple(wrong.nonzero()[0].tolist())
    labels = axes or ("",) * len(index)
    place = ", ".join(f"{axis} {i}".strip() for axis, i in zip(labels, index, strict=True))
    should, yours = expected[index].item(), got[index].item()
    verdict = "it was never written" if yours == UNWRITTEN else f"yours is {_show(yours)}"
    if leftover := bool(leftovers(got[index])):
        verdict = "yours comes from memory that torch.empty gave and nothing wrote"
    text = f"{name}{f'[{place}]' if place else ''} should be {_show(should)}, but {verdict}."
    if wrong.numel() > 1:
        text += f" Wrong entries: {int(wrong.sum())} of {wrong.numel()}."

    def draw() -> viz.Picture:
        planes = (torch.atleast_2d(tensor[index[:-2]]) for tensor in (expected, got, wrong))
        fixed = ", ".join(place.split(", ")[:-2])
        rows, columns = ("", "", *labels)[-2:]
        title = f"{name}, {fixed}" if fixed else name
        return viz.draw_difference(*planes, name=title, axes=(rows, columns), unwritten=UNWRITTEN)

    hint = NO_STORE if leftover else NAN_HINT if yours != yours or yours == math.inf else None
    return Difference(text, draw if wrong.numel() > 1 else None, hint=hint)


def _kind(tensor: Tensor) -> str:
    if tensor.dtype == torch.bool:
        return "booleans"
    return "floats" if tensor.is_floating_point() else "integers"


def _show(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {list(value.shape)}"
    if isinstance(value, float):
        return f"{value:.5g}"
    text = f'"{value}"' if isinstance(value, str) else str(value)
    return text if len(text) <= 200 else text[:200] + "…"
