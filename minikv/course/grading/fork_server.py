"""A process that has imported everything, and forks a limited child for each answer.

It runs no student's code itself, so nothing that one answer does is there for the next.
"""

import contextlib
import ctypes
import json
import os
import random
import resource
import select
import signal
import sys
import tempfile
import time
from typing import IO, NoReturn

import numpy
import psutil
import torch

from ...kernels.runtime import HAVE_TRITON, INTERPRETED
from ..checking import lift, serialise, source
from ..checking.inputs import RandomInputs
from ..checking.worker import handle
from ..exercises import EXERCISES

MEMORY_BYTES = 2 * 2**30  # beyond what torch and Triton take
OUTPUT_BYTES = 32 * 2**20  # for the reply, and for any one file
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


def serve() -> None:
    """Each line of stdin is a timeout and a request. Each reply is an exit code and a text."""
    replies, nowhere = os.fdopen(os.dup(1), "w"), os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 1)
    torch.set_num_threads(1)
    _prctl(PR_SET_CHILD_SUBREAPER, 1)  # so a process that a child leaves behind becomes ours
    _warm_up()
    print(file=replies, flush=True)
    for line in sys.stdin:
        timeout, request = line.split(" ", 1)
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
            tempfile.TemporaryFile() as reply,
        ):
            if not (child := os.fork()):
                os.close(replies.fileno())
                _answer(request, scratch, reply, nowhere)
            code = _wait(child, float(timeout))
            _end_descendants()
            reply.seek(0)
            text = reply.read(OUTPUT_BYTES).decode(errors="replace")
        print(json.dumps([code, text]), file=replies, flush=True)


def _warm_up() -> None:
    """The first run of Triton loads and hashes for a second or two. Children inherit that."""
    if HAVE_TRITON:
        exercise = EXERCISES["copy_kernel"]
        module, (case, *_) = source.solved(exercise), exercise.cases(RandomInputs(0))
        handle(exercise.name, module, [case.args], "cpu" if INTERPRETED else "compile")
        lift.forget_modules()


def _answer(request: str, scratch: str, reply: IO[bytes], nowhere: int) -> NoReturn:
    code = 1
    try:
        os.setsid()
        _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        for stream in (0, 1, 2):
            os.dup2(nowhere, stream)
        os.chdir(scratch)
        os.environ.update(HOME=scratch, TMPDIR=scratch, TRITON_CACHE_DIR=f"{scratch}/.triton")
        tempfile.tempdir = scratch
        memory = psutil.Process().memory_info().data + MEMORY_BYTES
        limits = {resource.RLIMIT_DATA: memory, resource.RLIMIT_FSIZE: OUTPUT_BYTES}
        for kind, most in {**limits, resource.RLIMIT_CORE: 0}.items():
            with contextlib.suppress(ValueError):  # the machine's own limit is lower
                resource.setrlimit(kind, (most, most))
        for seed in (random.seed, numpy.random.seed, torch.default_generator.manual_seed):
            seed(0)
        me, seen = os.getpid(), handle(**serialise.loads(request))
        if os.getpid() == me:  # and not a copy that the answer forked
            reply.write(serialise.dumps(list(map(vars, seen))).encode())
            reply.flush()
        code = 0
    finally:
        os._exit(code)


def _wait(child: int, timeout: float) -> int | None:
    """Return its exit code, or None if time ran out or the grader has gone."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline and not select.select([sys.stdin], [], [], 0.005)[0]:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
    return None


def _end_descendants() -> None:
    with contextlib.suppress(ChildProcessError):  # none is left
        while True:
            os.waitpid(-1, os.WNOHANG)
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)
