"""Build lessons/ and solutions/ from book/lessons/. With --book, lay out the book's source."""

import argparse
import shutil
from pathlib import Path

from .editions import Edition, render
from .lessons import LESSONS

ROOT = Path(__file__).parents[2]
FOLDERS: dict[str, Edition] = {"lessons": "blank", "solutions": "solved"}


def notebooks(edition: Edition) -> dict[str, str]:
    """Return each notebook's file name and text."""
    sources = [ROOT / "book" / "lessons" / f"{name}.md" for name in LESSONS.values()]
    return {f"{path.stem}.ipynb": render(path, edition) for path in sources}


def write(folder: Path, edition: Edition) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in notebooks(edition).items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")


def stage_book() -> None:
    staged = ROOT / "book" / "_build" / "source"
    shutil.rmtree(staged, ignore_errors=True)
    shutil.copytree(ROOT / "book", staged, ignore=shutil.ignore_patterns("_build", "lessons"))
    write(staged / "lessons", "book")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m minikv.course.build", description=__doc__)
    parser.add_argument("--book", action="store_true", help="write book/_build/source instead")
    book = parser.parse_args().book
    if not (ROOT / "book" / "lessons").is_dir():
        parser.error("the lessons' sources are in the repository, so run this from a clone of it")
    if book:
        stage_book()
    else:
        for folder, edition in FOLDERS.items():
            write(ROOT / folder, edition)


if __name__ == "__main__":
    main()
