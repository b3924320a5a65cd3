"""The grader's side of a fork server: send an answer, and trust nothing that comes back."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading

from ..checking import serialise
from ..checking.exercise import Exercise, Values
from ..checking.observe import Observation
from ..checking.workers import Target, WorkerError, python_running, request_for

START_SECONDS = 300
INHERITED = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")  # all that the child sees of the environment
SETTINGS = {
    "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "PYTHONBREAKPOINT": "0", "HF_HUB_OFFLINE": "1",
}  # fmt: skip


class MachineError(RuntimeError):
    """The grading machine is at fault, so no score may be given."""


class Runner:
    """Runs one answer at a time. While it waits for a child, it lets go of `turn`."""

    def __init__(self, timeout: float, turn: threading.Lock) -> None:
        self.timeout, self._turn = timeout, turn
        self._scratch = tempfile.TemporaryDirectory(prefix="minikv-", ignore_cleanup_errors=True)
        self._servers: dict[Target, subprocess.Popen[str]] = {}
        self._stopped = False

    def __call__(
        self, exercise: Exercise, module: str, cases: list[Values], target: Target
    ) -> list[Observation]:
        if self._stopped:
            raise MachineError("Grading was stopped.")
        request = serialise.dumps(request_for(exercise, module, cases, target))
        server, fresh = self._servers.get(target), False
        if server is None or server.poll() is not None:
            server, fresh = self._start(target), True
        self._turn.release()
        try:
            if fresh and not _exchange(server, None, START_SECONDS):
                raise MachineError("No process could be started to run answers in.")
            line = _exchange(server, f"{self.timeout} {request}", self.timeout + 30)
        finally:
            self._turn.acquire()
        code, text = json.loads(line) if line else (server.wait(), "")
        if code is None:
            raise WorkerError(
                f"It was stopped after {self.timeout:g} seconds; look for a loop that never ends."
            )
        if code or not text:
            raise WorkerError(f"It crashed the process that ran it (exit code {code}).")
        return _observations(text, len(cases))

    def stop(self) -> None:
        """A fork server whose input closes ends its child, and then itself."""
        self._stopped = True
        for server in self._servers.values():
            with contextlib.suppress(OSError):
                assert server.stdin is not None
                server.stdin.close()

    def close(self) -> None:
        self.stop()
        for server in self._servers.values():
            server.wait()
            assert server.stdout is not None
            server.stdout.close()
        self._scratch.cleanup()

    def _start(self, target: Target) -> subprocess.Popen[str]:
        if sys.platform != "linux":
            raise MachineError("Grading needs Linux, which limits a child; use a container.")
        scratch = self._scratch.name
        environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
        environment |= {"TMPDIR": scratch, "HOME": scratch}
        environment |= SETTINGS | {"TRITON_INTERPRET": str(int(target == "cpu"))}
        self._servers[target] = subprocess.Popen(
            python_running("minikv.course.grading.fork_server"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            cwd=scratch,
            text=True,
            start_new_session=True,  # Ctrl-C must not end it before it has ended its child
        )
        return self._servers[target]


def _exchange(server: subprocess.Popen[str], line: str | None, seconds: float) -> str:
    """Return the fork server's next line, or kill it and return nothing."""
    assert server.stdin is not None and server.stdout is not None
    alarm, reply = threading.Timer(seconds, server.kill), ""
    alarm.start()
    with contextlib.suppress(OSError, ValueError):
        if line is not None:
            print(line, file=server.stdin, flush=True)
        reply = server.stdout.readline()
    alarm.cancel()
    if reply.endswith("\n"):
        return reply
    server.kill()
    return ""


def _observations(text: str, count: int) -> list[Observation]:
    with contextlib.suppress(Exception):  # the child could have written anything
        seen = [Observation(**fields) for fields in serialise.loads(text, strided=False)]
        if len(seen) == count and all(map(_well_formed, seen)):
            return seen
    raise WorkerError("It garbled the reply of the process that ran it.")


def _well_formed(seen: Observation) -> bool:
    texts = (seen.problem or "", seen.where or "")
    return isinstance(seen.results, dict) and all(type(t) is str and len(t) < 5000 for t in texts)
