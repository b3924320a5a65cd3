"""`minikv chat`: a conversation, each of whose turns finds the earlier ones in the prefix cache."""

import io
import sys
from collections.abc import Iterator
from contextlib import suppress

from ..cache import PoolFullError
from ..engine import LLM
from .console import count, note
from .generate import Request, introduce
from .prompts import as_text

ENDINGS = {"stop": "", "length": ", which was the limit"}


def converse(llm: LLM, request: Request, system: str | None) -> None:
    opening = [] if system is None else [{"role": "system", "content": as_text(system)}]
    llm.encode([*opening, {"role": "user", "content": "Hello"}])  # a model may have no template
    introduce(llm)
    messages, room = (
        opening,
        min(llm.engine.context, llm.engine.pool.num_pages * llm.engine.pool.page_size),
    )
    for line in _turns():
        if line == "/quit":
            return
        if line == "/new":
            messages = opening
            note("A new conversation begins.")
            continue
        asked = [*messages, {"role": "user", "content": line}]
        try:
            ids = llm.encode(asked)
            length = max(min(request.max_new_tokens, room - len(ids) + 1), 1)
            options = request._replace(max_new_tokens=length)._asdict()
            options["prompt"] = ids
            reply = llm.stream(**options)
        except (ValueError, PoolFullError) as error:
            note(f"{error} That turn was left out; /new starts again.")
            continue
        with suppress(KeyboardInterrupt):
            for piece in reply:
                print(piece, end="", flush=True)
        print(flush=True)
        messages = [*asked, {"role": "assistant", "content": reply.text}]
        ending = ENDINGS.get(str(reply.finish_reason), ", interrupted")
        given, new = count(len(ids), "prompt token"), len(reply.tokens)
        note(f"[Reused {reply.reused:,} of {given}; {new:,} new{ending}.]")


def _turns() -> Iterator[str]:
    """Yield each line that has some text. A terminal gets a prompt, and a pipe is read as UTF-8."""
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.strip()
