"""Lift one answer, with the helpers and imports that it needs, out of a list of cells.

The result is a module of its own. Triton compiles only source that it can find in a file, and
nothing else in the notebook (a model being loaded, a failing check) has to run again.
"""

import ast
import builtins
import contextlib
import importlib.util
import inspect
import re
import symtable
import sys
import tempfile
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..notebooks.reader import NotebookError
from .exercise import unwrap

MAX_MAGICS = 100  # in one cell; each costs a parse
MAGIC = re.compile(r"(\s*)(?:(?:\w+\s*=\s*)?[%!].*|\?.*|[\w.]+\?{1,2}\s*)")


@dataclass(frozen=True)
class Statement:
    text: str
    binds: frozenset[str]
    changes: frozenset[str]  # as in `x[0] = 1` or `x.append(1)`
    reads_now: frozenset[str]
    reads_later: frozenset[str]  # inside function bodies, so once every cell has run


def lift(cells: Sequence[str], name: str) -> str | None:
    """Return a module that defines `name` as running the cells in order would, or None."""
    statements: list[Statement] = []
    broken = None
    for cell in cells:
        try:
            found = _statements(cell)
        except SyntaxError as error:
            if defines(cell, name):
                broken = error
            continue
        statements += found
        if any(name in statement.binds for statement in found):
            broken = None
    if broken:
        raise NotebookError(f"Its cell has a syntax error on line {broken.lineno}: {broken.msg}.")
    if not any(name in statement.binds for statement in statements):
        return None

    return "\n\n".join(statements[index].text for index in _needed(statements, name)) + "\n"


def _needed(statements: Sequence[Statement], name: str) -> list[int]:
    """Return the statements that `name` needs, in the order in which to run them.

    That is the notebook's, except that a name which is bound only further down is bound in time:
    its cell was run first and moved later.
    """
    after: dict[int, list[int]] = {}  # for each chosen statement, those that must run before it
    end = len(statements)
    wanted = [(name, end)]
    while wanted:
        needed, before = wanted.pop()
        found = sorted(_providers(statements[:before], needed))
        if before < end:
            if not found and not hasattr(builtins, needed):
                found = sorted(_providers(statements, needed))
            after[before] += found
        for index in (index for index in found if index not in after):
            after[index] = []
            wanted += [(read, index) for read in sorted(statements[index].reads_now)]
            wanted += [(read, end) for read in sorted(statements[index].reads_later)]

    order: list[int] = []

    def place(index: int) -> None:
        if index in after:
            for earlier in after.pop(index):
                place(earlier)
            order.append(index)

    for index in sorted(after):
        place(index)
    return order


def defines(cell: str, name: str) -> bool:
    """Does a cell, which need not be valid Python, seem to define a function or class `name`?"""
    return bool(re.search(rf"^[ \t]*(def|class)[ \t]+{name}\b", cell, re.MULTILINE))


def lift_live(answer: Any) -> str | None:
    """Lift an answer that is defined in this process, from the cells that were run or its file."""
    definition = unwrap(answer)
    module = sys.modules.get(definition.__module__)
    namespace = getattr(definition, "__globals__", vars(module) if module else {})
    cells = list(namespace.get("In", []))  # IPython's history
    if not cells and (file := namespace.get("__file__")) and Path(file).is_file():
        cells = [Path(file).read_text(encoding="utf-8")]
    with contextlib.suppress(OSError, TypeError):  # a class in a notebook; the history has it
        cells.append(textwrap.dedent(inspect.getsource(definition)))
    return lift(cells, definition.__name__)


@cache
def load(module: str, name: str) -> Any:
    """Write a lifted module to a file, import it, and return its `name`."""
    module_name = f"answer_{sha256(module.encode()).hexdigest()[:16]}"
    path = Path(_scratch().name, f"{module_name}.py")
    path.write_text(module, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec is not None and spec.loader is not None
    sys.modules[module_name] = loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return getattr(loaded, name)


def forget_modules() -> None:
    """Remove the files of all that `load` has imported. The next go into a new folder."""
    _scratch().cleanup()
    _scratch.cache_clear()
    load.cache_clear()


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="minikv-")


def _providers(statements: Sequence[Statement], name: str) -> Iterator[int]:
    """Yield the last statement that binds `name`, and those after it that change its value."""
    changers: list[int] = []
    for index in reversed(range(len(statements))):
        statement = statements[index]
        if name in statement.binds:
            yield index
            if not statement.text.startswith(("import ", "from ")):  # torch.manual_seed(0) is not
                yield from changers
            return
        if name in statement.changes:
            changers.append(index)
    yield from (index for index, statement in enumerate(statements) if "*" in statement.binds)


@lru_cache(maxsize=512)
def _statements(cell: str) -> list[Statement]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree, lines = _parse(textwrap.dedent(cell))
            return [_describe(text) for node in tree.body for text in _texts(node, lines)]
    except (RecursionError, MemoryError):
        raise SyntaxError("it is nested too deeply", ("", 1, 1, "")) from None


def _parse(cell: str) -> tuple[ast.Module, list[str]]:
    """Parse a cell, passing over IPython's `%magic`, `!shell` and `help?` lines."""
    lines = cell.split("\n")
    for _ in range(MAX_MAGICS + 1):
        try:
            return ast.parse("\n".join(lines)), lines
        except SyntaxError as error:
            index = min((error.lineno or 1), len(lines)) - 1
            if not (magic := MAGIC.fullmatch(lines[index])):
                raise
            lines[index] = f"{magic[1]}pass"
        except ValueError as error:  # a NUL byte, or half a surrogate pair
            raise SyntaxError(str(error), ("", 1, 1, "")) from None
    raise SyntaxError(f"it has over {MAX_MAGICS} magic lines", ("", 1, 1, ""))


def _texts(node: ast.stmt, lines: list[str]) -> list[str]:
    if isinstance(node, ast.Import):  # one name each, so that only what is used comes along
        return [ast.unparse(ast.Import([alias])) for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [ast.unparse(ast.ImportFrom(node.module, [a], node.level)) for a in node.names]
    if decorators := getattr(node, "decorator_list", None):
        return ["\n".join(lines[decorators[0].lineno - 1 : node.end_lineno])]
    own = [line.encode() for line in lines[node.lineno - 1 : node.end_lineno]]
    own[-1] = own[-1][: node.end_col_offset]  # columns count bytes
    return [b"\n".join(own)[node.col_offset :].decode()]


def _describe(text: str) -> Statement:
    table = symtable.symtable(text, "<cell>", "exec")
    binds = {s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()}
    now = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_referenced()}
    later, scopes = set(), table.get_children()
    for scope in scopes:
        later |= {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global()}
        scopes += scope.get_children()

    (node,) = ast.parse(text).body
    if any("jit" in ast.unparse(line) for line in getattr(node, "decorator_list", [])):
        later.add("tl")  # the interpreter wants it in sight, even of a step that never names it
    changes = set()
    if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
        binds.add("*")
    if not isinstance(node, ast.FunctionDef | ast.ClassDef):
        for part in ast.walk(node):
            if isinstance(part, ast.AugAssign) and isinstance(part.target, ast.Name):
                now.add(part.target.id)
            elif isinstance(part, ast.Attribute | ast.Subscript) and type(part.ctx) is ast.Store:
                changes.add(_root(part))
            elif isinstance(part, ast.Expr) and isinstance(part.value, ast.Call):
                method = part.value.func
                changes |= {_root(method)} if isinstance(method, ast.Attribute) else set()
    return Statement(text, frozenset(binds), frozenset(changes), frozenset(now), frozenset(later))


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
