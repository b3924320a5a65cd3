"""The prompt of `minikv generate`, from the command line or from a file."""

import os
import re
import sys
from pathlib import Path

MAX_BYTES = 64 * 2**20  # millions of tokens; more is a wrong file, and would take minutes to refuse


def read_prompt(argument: str | None, file: Path | None) -> str:
    if argument is not None and file is not None:
        raise ValueError("Give either a PROMPT or --prompt-file, not both.")
    if file is not None:
        return _read(file)
    if argument is None:
        raise ValueError("Give a PROMPT, or --prompt-file FILE.")
    if not argument:
        raise ValueError("The prompt is empty.")
    return as_text(argument)


def as_text(argument: str) -> str:
    if not re.search("[\udc80-\udcff]", argument):
        return argument
    try:  # in the C locale, Python hands over each byte beyond ASCII as half a surrogate pair
        return os.fsencode(argument).decode("utf-8")
    except UnicodeError:
        raise ValueError("The prompt holds bytes that are not text; pass it as UTF-8.") from None


def _read(file: Path) -> str:
    name = "Standard input" if str(file) == "-" else file
    try:
        if str(file) == "-":
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with file.expanduser().open("rb") as opened:
                data = opened.read(MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(f"{name} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise ValueError(f"{name} is larger than {MAX_BYTES // 2**20} MiB, too long for a prompt.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8 text; save it again as UTF-8.") from None
    if not text:
        raise ValueError(f"{name} is empty.")
    return text.replace("\r\n", "\n")
