"""Which files are whose, and what a student's notebooks hold."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from ..notebooks.reader import Notebook, NotebookError, parse_notebook
from . import files
from .files import File, FileError

MAX_NOTEBOOKS = 200

# Canvas names a file after the student, their id, the upload's id and then its own name.
CANVAS = re.compile(r"(?P<name>.+?)(?P<late>_LATE|_late)?_(?P<id>\d{3,})_\d{3,}_.+")


@dataclass
class Student:
    name: str
    files: list[File]
    notes: list[str] = field(default_factory=list)


@dataclass
class Work:
    notebooks: list[Notebook] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)  # a sentence for each file


def find_students(
    paths: Sequence[Path], stack: ExitStack, skip: Container[Path] = (), one: str | None = None
) -> list[Student]:
    """Sort the files into students, or give them all to the `one`."""
    paths = list({path.resolve(): path for path in paths}.values())
    for path in paths:
        if not path.exists():
            raise ValueError(f"There is no {path}.")
    listings = {
        path: files.list_folder(path, skip) if path.is_dir() else [files.on_disk(path, path.name)]
        for path in paths
    }
    if one is not None:
        return [Student(one, [file for listing in listings.values() for file in listing])]
    found: list[tuple[str, str, list[File]]] = []  # with a longer name, in case two are alike
    from_canvas: dict[str, Student] = {}
    for path, listing in listings.items():
        if not any(file.matters for file in listing) and not _canvas(path.name):
            raise ValueError(f"{path} is not a notebook or a zip, and holds none.")
        title = path.resolve().name if path.is_dir() else _stem(path.name)
        for name, own in _sort(title, listing, stack):
            if match := _canvas(name):
                key = f"{match['name']}_{match['id']}"
                student = from_canvas.setdefault(key, Student(key, []))
                student.files += own
                student.notes = ["Canvas marks it late."] if match["late"] else student.notes
            else:
                found.append((name, str(path if name == title else path / name), own))
    repeats = Counter(name for name, _, _ in found)
    named: dict[str, Student] = {}  # ada/ and ada.zip side by side are one student
    for name, longer, own in found:
        name = longer if repeats[name] > 1 else name
        named.setdefault(name, Student(name, [])).files.extend(own)
    students = named.values()
    return sorted([*students, *from_canvas.values()], key=lambda student: student.name.casefold())


def read_work(student: Student) -> Work:
    work, queue = Work(), [file for file in student.files if file.matters]
    room, count = files.MAX_STUDENT_BYTES, 0
    with ExitStack() as stack:
        for file in queue:
            room, count = room - min(file.size, files.MAX_STUDENT_BYTES // 2), count + 1
            if room < 0 or count > MAX_NOTEBOOKS:
                limits = f"{MAX_NOTEBOOKS} notebooks or {files.MAX_STUDENT_BYTES >> 20:,} MiB"
                return Work([], [f"The submission holds over {limits}."])
            try:
                if not file.is_zip:
                    work.notebooks.append(parse_notebook(file.name, files.read(file)))
                elif file.size > room:
                    raise FileError(f"{file.name} is over {room >> 20:,} MiB.")
                else:
                    inner = (e for e in files.list_zip(file, stack, room) if e.matters)
                    queue += [e._replace(parts=file.parts + e.parts) for e in inner]
            except (FileError, NotebookError) as error:
                work.unreadable.append(str(error))
    return work


def _sort(title: str, listing: list[File], stack: ExitStack) -> Iterator[tuple[str, list[File]]]:
    """Yield each student's name and files. A Canvas file keeps its whole name."""
    wrappers: list[str] = []
    while True:
        loose = [file for file in listing if len(file.parts) == 1 and file.parts[0]]
        folders: dict[str, list[File]] = defaultdict(list)
        for file in listing:
            if len(file.parts) > 1:
                folders[file.parts[0]].append(file._replace(parts=file.parts[1:]))
        handed_in = [file for file in loose if file.matters or _canvas(file.name)]
        from_canvas = any(_canvas(file.name) for file in loose)
        if len(folders) + len(handed_in) != 1 or from_canvas:
            break
        if folders:
            ((name, listing),) = folders.items()
            wrappers.append(name)
        elif handed_in[0].is_zip:
            listing = files.list_zip(handed_in[0], stack, files.MAX_CLASS_BYTES)
        else:
            break
    filled = sum(any(file.matters for file in own) for own in folders.values())
    with_notebooks = any(file.is_notebook for file in loose)
    if not from_canvas and ((with_notebooks and filled < 2) or not (folders or handed_in)):
        yield "/".join(wrappers) or title, listing
        return
    yield from folders.items()
    yield from ((f.name if _canvas(f.name) else _stem(f.name), [f]) for f in handed_in)


def _canvas(name: str) -> re.Match[str] | None:
    return CANVAS.fullmatch(name)


def _stem(name: str) -> str:
    return files.NOTEBOOK.sub("", name) if files.NOTEBOOK.search(name) else Path(name).stem
