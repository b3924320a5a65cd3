"""The stop button, pressed at a line of the test's choosing."""

import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import minikv

WATCHED = tuple(str(Path(minikv.__file__).parent / name) for name in ("engine", "cache", "offload"))


@contextmanager
def interrupt_at(line):
    """Raise KeyboardInterrupt before that many-th line of the engine's code, and swallow it."""
    seen, before = SimpleNamespace(lines=0, where=None, places=[]), sys.gettrace()

    def count(frame, event, _):
        if event == "line":
            seen.lines += 1
            seen.places.append((frame.f_code.co_filename, frame.f_lineno))
            if seen.lines == line:
                seen.where = seen.places[-1]
                raise KeyboardInterrupt
        return count

    sys.settrace(lambda frame, *_: count if frame.f_code.co_filename.startswith(WATCHED) else None)
    try:
        yield seen
    except KeyboardInterrupt:
        assert seen.where
    finally:
        sys.settrace(before)
