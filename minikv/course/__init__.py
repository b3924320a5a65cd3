"""The course: exercises, their checks, and the way from a notebook into the engine.

`tl` and `triton` are Triton's own modules, with the interpreter on where there is no GPU. Without
Triton they are stand-ins, so that a cell that defines a kernel still runs.
"""

from ..bench.report import recorded_results
from ..bench.roofline import measure_limits
from ..kernels.runtime import tl, triton
from .checking import guard
from .checking.checks import CheckError, check, draw_accesses, failing_case, show_solution, try_out
from .checking.exercise import Case, Exercise, Mistake
from .checking.extras import add_exercises
from .demos.capstone import WatchedServer, load_referee, skip_layer
from .demos.model import load_model, triton_if_possible
from .demos.needle import plant_needle
from .demos.stopwatch import ToyDevice, time_attention
from .demos.streams import Rig, sample_timelines
from .notebooks.answers import mine

__all__ = [
    "Case",
    "CheckError",
    "Exercise",
    "Mistake",
    "Rig",
    "ToyDevice",
    "WatchedServer",
    "add_exercises",
    "check",
    "draw_accesses",
    "failing_case",
    "load_model",
    "load_referee",
    "measure_limits",
    "mine",
    "plant_needle",
    "recorded_results",
    "sample_timelines",
    "show_solution",
    "skip_layer",
    "time_attention",
    "tl",
    "triton",
    "triton_if_possible",
    "try_out",
]

guard.install()
