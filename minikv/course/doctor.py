"""What this machine can run, found out by running it, and how to mend what it cannot.

Kernels run in the workers that checks use, so one that crashes does not take the report with it.
"""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import StrEnum
from functools import partial
from importlib import metadata
from typing import NamedTuple

import torch
from packaging.specifiers import SpecifierSet

from ..engine import LLM, ModelError
from ..engine.llm import DEFAULT_MODEL
from ..kernels.runtime import HAVE_TRITON, NO_TRITON, default_device, triton, triton_obstacle
from ..models.checkpoint import find_model
from ..models.tiny import TINY
from .checking import source
from .checking.inputs import RandomInputs
from .checking.judge import judge
from .checking.workers import COMPILER, Target, observe_in_worker
from .exercises import EXERCISES

# It has a mask, a reduction and a loop with a run-time bound, which releases have broken before.
KERNEL = "row_max_kernel"

# Unguarded, a load just before a tensor does no harm, where a store might.
STRAY_LOAD = f"""{source.PREAMBLE}
@triton.jit
def {KERNEL}(x, out, width, TILE: tl.constexpr):
    tl.store(out, tl.load(x - 1))
"""

# The releases that have been run, as in pyproject.toml. Colab's install does not enforce them.
TESTED = {
    "torch": ">=2.11,<2.15",
    "triton": ">=3.6,<3.10",
    "transformers": ">=5.17,<5.28",
    "typer": ">=0.16,<0.30",
}

REINSTALL = (
    f"Run `pip install --upgrade 'torch{TESTED['torch']}'`, which brings a Triton that fits."
)


class State(StrEnum):
    WORKS = "works"
    ABSENT = "absent"
    UNTESTED = "untested"
    BROKEN = "broken"


class Finding(NamedTuple):
    topic: str
    state: State
    text: str
    remedy: str | None = None


def examine() -> Iterator[Finding]:
    """Yield each finding as it is made. Nothing is downloaded."""
    if HAVE_TRITON:
        COMPILER.start()  # it imports torch meanwhile
    yield _attempt("Engine", _engine, "Lessons need this; mend it first.")
    yield _versions()
    yield _gpu()
    yield _triton()
    if HAVE_TRITON:
        yield _attempt("Interpreter", partial(_kernel, "cpu"), REINSTALL)
        yield _attempt(
            "Guard",
            _guard,
            "Checks go on without it, but a stray index can kill a notebook; "
            "it is known to fit Triton 3.7.1 to 3.9.",
        )
        yield _attempt(
            "Compiler",
            partial(_kernel, "compile"),
            f"No kernel passes its check without it. Make ~/.triton writable. {REINSTALL}",
        )
    else:
        for topic in ("Interpreter", "Guard", "Compiler"):
            yield Finding(topic, State.ABSENT, "It needs Triton.")
    if HAVE_TRITON and torch.cuda.is_available():
        yield _attempt(
            "GPU kernels",
            partial(_kernel, "cuda"),
            "Triton needs a C compiler, Python's headers and a recent NVIDIA driver. "
            "To work without the GPU, set CUDA_VISIBLE_DEVICES to nothing.",
        )
    yield _model()


def _attempt(topic: str, trial: Callable[[], str], remedy: str) -> Finding:
    try:
        return Finding(topic, State.WORKS, trial())
    except Exception as error:  # a broken install can raise anything, and the rest must still run
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        return Finding(topic, State.BROKEN, reason, remedy)


def _engine() -> str:
    llm = LLM(TINY, cache_tokens=64)
    llm.generate("Hello", 2)
    python = ".".join(map(str, sys.version_info[:3]))
    return (
        f"A tiny model ran on {llm.model.device}, {llm.engine.backend} back end "
        f"(Python {python}, torch {torch.__version__})."
    )


def _versions() -> Finding:
    found = {}
    for name in TESTED:
        with suppress(metadata.PackageNotFoundError):  # Triton may be absent
            found[name] = metadata.version(name)
    outside = [n for n in found if not SpecifierSet(TESTED[n], prereleases=True).contains(found[n])]
    if not outside:
        return Finding("Versions", State.WORKS, ", ".join(map(" ".join, found.items())) + ".")
    text = " ".join(f"{n} {found[n]} is outside the tested range {TESTED[n]}." for n in outside)
    wanted = " ".join(f"'{name}{TESTED[name]}'" for name in outside)
    return Finding("Versions", State.UNTESTED, text, f"If anything fails, `pip install {wanted}`.")


def _gpu() -> Finding:
    if torch.cuda.is_available():
        card = torch.cuda.get_device_properties(default_device())
        text = f"{card.name}, sm {card.major}{card.minor}, {card.total_memory / 2**30:.0f} GiB."
        return Finding("GPU", State.WORKS, text)
    remedy = None
    if shutil.which("nvidia-smi"):
        remedy = (
            f"To use your card, `nvidia-smi` must show it, with CUDA {torch.version.cuda} or newer."
            if torch.version.cuda
            else "This torch is a CPU build; to use your card, install a CUDA build (pytorch.org)."
        )
    return Finding("GPU", State.ABSENT, "torch sees no CUDA GPU. No lesson needs one.", remedy)


def _triton() -> Finding:
    if not HAVE_TRITON:
        return Finding("Triton", State.ABSENT, "All but the kernel exercises work.", NO_TRITON)
    if obstacle := triton_obstacle(default_device()):
        text = f"Version {triton.__version__} cannot run the engine's kernels."
        return Finding("Triton", State.BROKEN, text, obstacle)
    return Finding("Triton", State.WORKS, f"Version {triton.__version__}.")


def _observe(module: str, target: Target) -> tuple[str | None, str | None]:
    """Run a version of the kernel. Return what stopped it, and where its result is wrong."""
    exercise = EXERCISES[KERNEL]
    *_, case = exercise.cases(RandomInputs(0))
    (seen,) = observe_in_worker(exercise, module, [case.args], target)
    difference = None if target == "compile" else judge(exercise, case.args, seen)
    return seen.problem, difference.text if difference else None


def _kernel(target: Target) -> str:
    problem, difference = _observe(
        source.PREAMBLE + source.show(EXERCISES[KERNEL].solution), target
    )
    if problem or difference:
        raise RuntimeError(f"A known-good kernel failed. {problem or difference}")
    return {
        "cpu": "A known-good kernel gave the right result on the CPU.",
        "compile": "A known-good kernel compiled for a GPU.",
        "cuda": "A known-good kernel gave the right result on the GPU.",
    }[target]


def _guard() -> str:
    problem, _ = _observe(STRAY_LOAD, "cpu")
    if "tried to load outside" not in (problem or ""):
        raise RuntimeError(f"A load outside a tensor was not stopped. {problem or ''}")
    return "A load outside a tensor was stopped."


def _model() -> Finding:
    try:
        folder = find_model(DEFAULT_MODEL, download=False)
    except ModelError as error:
        remedy = (
            "Lesson 01 or `minikv generate Hello` downloads it (269 MB). "
            "With no network, lessons use a tiny random model."
        )
        return Finding("Model", State.ABSENT, str(error), remedy)

    def speak() -> str:
        # The torch back end, so that a fault of Triton's is not blamed on the download.
        llm, prompt = LLM(folder, cache_tokens=64, backend="torch"), "One, two, three,"
        return f"{DEFAULT_MODEL} continued {prompt!r} with {llm.generate(prompt, 1)!r}."

    remedy = f"Fetch it again with `hf download {DEFAULT_MODEL} --force-download`."
    return _attempt("Model", speak, remedy)
