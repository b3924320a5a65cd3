"""Run a command, and turn whatever stops it into one sentence and an exit code."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from .console import note

INTERRUPTED = 130  # what shells report for Ctrl-C

# The library refuses bad input with these; torch reports a full GPU as a RuntimeError.
REFUSALS = (ValueError, RuntimeError, MemoryError)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a model may write what the locale cannot
            stream.reconfigure(errors="backslashreplace")
    # Given no list, typer would expand wildcards and variables in a prompt on Windows.
    words = list(sys.argv[1:] if arguments is None else arguments)
    hook, sys.unraisablehook = sys.unraisablehook, _stop_if_interrupted
    try:
        from .commands import app

        return app(words or ["--help"], prog_name="minikv", standalone_mode=False) or 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if (sentence := _explain(error)) is None:
            raise
        note(f"minikv: {sentence}")
        _drop_unwritable_output()
        return getattr(error, "exit_code", 1)
    finally:
        sys.unraisablehook = hook


def _stop_if_interrupted(event: "sys.UnraisableHookArgs") -> None:
    """Ctrl-C during an import can land in a finaliser, where Python prints it and goes on."""
    if issubclass(event.exc_type, KeyboardInterrupt):
        os._exit(INTERRUPTED)
    sys.__unraisablehook__(event)


def _drop_unwritable_output() -> None:
    """On a full disk, Python would try the output again as it exits, and complain at length."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            sys.stdout.close()


def _explain(error: Exception) -> str | None:
    """Return an error as a sentence, or None for a bug, whose traceback is worth seeing."""
    if hasattr(error, "format_message"):  # a usage error; its class differs between typer releases
        return error.format_message()
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        return (
            f"This command needs {package}, which is missing; `pip install .` in the clone adds it."
        )
    if isinstance(error, OSError):
        subject = f"{error.filename} cannot be used: " if error.filename else ""
        return f"{subject}{error.strerror or error}."
    if isinstance(error, REFUSALS):
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None
