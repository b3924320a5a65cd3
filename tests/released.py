"""What users were promised. Run this module to add new names to released.json."""

import importlib
import inspect
import json
import pkgutil
from pathlib import Path

import typer

import minikv
from minikv.cli.commands import app
from minikv.course.exercise import unwrap
from minikv.course.exercises import EXERCISES

RECORD = Path(__file__).with_name("released.json")


def callables(name, thing):
    """Yield a function, or a class and its public methods."""
    if inspect.isfunction(thing):
        yield name, thing
    elif inspect.isclass(thing) and thing.__module__.startswith("minikv"):
        yield name, thing if not issubclass(thing, BaseException) else None
        for member, method in inspect.getmembers(thing, inspect.isfunction):
            public = not member.startswith("_") or member == "__call__"
            if public and method.__module__.startswith("minikv"):  # not those of torch's Module
                yield f"{name}.{member}", method
    else:
        yield name, None


def parameters(function):
    """Spell each as `name`, with * before it if keyword-only and = after it if optional."""
    stars = {inspect.Parameter.KEYWORD_ONLY: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return " ".join(
        stars.get(p.kind, "") + p.name + "=" * (p.default is not p.empty or "VAR" in p.kind.name)
        for p in (inspect.signature(function).parameters.values() if function else [])
    )


def current():
    names = ["minikv", *(m.name for m in pkgutil.walk_packages(minikv.__path__, "minikv."))]
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    public = [
        (f"{module.__name__}.{name}", getattr(module, name))
        for module in modules
        for name in getattr(module, "__all__", [])
    ]
    exercises = [(name, unwrap(exercise.solution)) for name, exercise in EXERCISES.items()]
    commands = typer.main.get_command(app).commands
    return {
        "api": {n: parameters(f) for pair in public for n, f in callables(*pair)},
        "exercises": {n: parameters(f) for pair in exercises for n, f in callables(*pair)},
        "commands": {
            name: " ".join(flag for p in command.params for flag in p.opts if flag[0] == "-")
            for name, command in commands.items()
        },
    }


def breaks(old, new):
    """Would a call that fitted the `old` parameters fail on the `new`?"""
    old, new = old.split(), new.split()
    before, after = ([p.rstrip("=") for p in ps if p[0] != "*"] for ps in (old, new))
    by_name = {p.strip("*="): p for p in new}
    lost = any(p.strip("*=") not in by_name for p in old)
    required = {p.strip("*") for p in old if not p.endswith("=")}
    demanded = any(not p.endswith("=") and p.strip("*") not in required for p in new)
    return after[: len(before)] != before or lost or demanded


def broken_promises(record, now):
    tests = {
        "api": breaks,
        "exercises": str.__ne__,
        "commands": lambda old, new: not set(old.split()) <= set(new.split()),
    }
    return [
        name
        for kind, broken in tests.items()
        for name, old in record[kind].items()
        if name not in now[kind] or broken(old, now[kind][name])
    ]


if __name__ == "__main__":
    now = current()
    if RECORD.exists() and (broken := broken_promises(json.loads(RECORD.read_text()), now)):
        raise SystemExit(f"These would break: {', '.join(broken)}")
    RECORD.write_text(json.dumps(now, indent=1) + "\n")
