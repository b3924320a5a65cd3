"""The built notebooks. `make book` is what executes the solved ones."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from minikv.course.checking import source
from minikv.course.checking.lift import lift
from minikv.course.exercises import EXERCISES
from minikv.course.lessons import LESSONS
from minikv.course.notebooks.reader import read_cells

nbformat = pytest.importorskip("nbformat")
build = pytest.importorskip("minikv.course.build", exc_type=ImportError)

ROOT = Path(__file__).parents[2]
RELEASE = "821f6c5"


def path_of(number, folder="lessons"):
    return ROOT / folder / f"{LESSONS[number]}.ipynb"


def cells_of(number, folder="lessons"):
    return nbformat.read(path_of(number, folder), 4).cells


def exercises_of(number):
    return [exercise for exercise in EXERCISES.values() if exercise.lesson == number]


def leaks(exercise, text):
    """Does the text hold most of the solution's statements, however they are spaced?"""
    kinds = ast.Assign | ast.AugAssign | ast.Return | ast.Expr
    shown = source.show(exercise.solution)
    nodes = [node for node in ast.walk(ast.parse(shown)) if isinstance(node, kinds)]
    code = [node.value for node in nodes if not isinstance(node.value, ast.Constant | ast.Name)]
    pieces = [re.sub(r"[\s()'\"]", "", ast.get_source_segment(shown, value)) for value in code]
    text = re.sub(r"[\s()'\"]", "", text)
    return sum(len(piece) for piece in pieces if piece in text) > 0.6 * sum(map(len, pieces))


@pytest.mark.parametrize(("folder", "edition"), build.FOLDERS.items())
def test_the_notebooks_are_not_stale(folder, edition):
    stored = {path.name: path.read_text("utf-8") for path in (ROOT / folder).glob("*.ipynb")}
    assert stored == build.notebooks(edition), "run `make lessons`"


@pytest.mark.parametrize("number", LESSONS)
def test_a_lesson_leaks_no_answer_of_its_own_or_of_a_later_one(number):
    blank, solved = (
        "\n".join(cell.source for cell in cells_of(number, folder)) for folder in build.FOLDERS
    )
    assert all(leaks(exercise, solved) for exercise in exercises_of(number))
    ahead = [exercise for exercise in EXERCISES.values() if exercise.lesson >= number]
    assert [exercise.name for exercise in ahead if leaks(exercise, blank)] == []
    assert "SOLUTION" not in blank
    for exercise in exercises_of(number):
        assert source.is_blank(lift(read_cells(path_of(number)), exercise.name), exercise.name)


@pytest.mark.parametrize("folder", build.FOLDERS)
@pytest.mark.parametrize("number", LESSONS)
def test_every_exercise_has_its_two_graded_cells(number, folder):
    notebook = nbformat.read(path_of(number, folder), 4)
    nbformat.validate(notebook)
    graded = {c.id: c.metadata.nbgrader for c in notebook.cells if "nbgrader" in c.metadata}
    names = [exercise.name for exercise in exercises_of(number)]
    assert list(graded) == [*(f"{k}-{n}" for n in names for k in ("answer", "check")), "written"]
    for name in names:
        answer, check = graded[f"answer-{name}"], graded[f"check-{name}"]
        assert (answer.solution, answer.grade, answer.locked) == (True, False, False)
        assert (check.solution, check.grade, check.locked, check.points) == (False, True, True, 1)
    assert not any(cell.get("outputs") for cell in notebook.cells)


@pytest.mark.parametrize("number", LESSONS)
def test_a_lesson_has_the_shape_of_a_lesson(number):
    text = "\n\n".join(cell.source for cell in cells_of(number) if cell.cell_type == "markdown")
    prose = re.sub(r"<details>.*?</details>|```.*?```|\$\$.*?\$\$", "", text, flags=re.DOTALL)
    assert 900 <= len(re.findall(r"\S*\w\S*", prose)) <= 1500
    assert all(x in text for x in ("You need", "You will build", "**Predict:**", "## The problem"))
    sections = text.split("\n## ")
    assert [section.split("\n")[0] for section in sections[-2:]] == ["Explain", "In production"]
    hints = [section.count("<details>") for section in sections if section.startswith("Exercise")]
    assert 3 <= len(hints) == len(exercises_of(number)) <= 5
    assert set(hints) <= {2, 3}


def execute(path, folder, **environment):
    nbclient = pytest.importorskip("nbclient")
    notebook = nbformat.read(path, 4)
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    client = nbclient.NotebookClient(notebook, timeout=300, allow_errors=True)
    client.execute(cwd=str(folder), env=os.environ | environment | {"PATH": search})
    return notebook.cells


@pytest.mark.slow
@pytest.mark.parametrize("number", [1, 2, 7, 8, 9, 10, 11, 12, 16, 17, 18, 19])
def test_a_solved_lesson_runs_with_no_network_and_no_model(number, tmp_path):
    shutil.copytree(ROOT / "solutions", tmp_path / "work")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    cells = execute(path_of(number, "solutions"), tmp_path / "work", **offline)
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"] == []
    printed = "".join(output.get("text", "") for output in outputs)
    assert "leaked and doubled: ([], [])" in printed or number != 19
    assert "sabotaged reply passes: True" not in printed
    assert "tiny random model" in printed and "minikv's (" not in printed
    assert not re.search(r"(the same (text|tokens)|unchanged).*False", printed)


@pytest.mark.slow
def test_in_jupyter_a_failure_is_a_message_and_a_figure_with_no_traceback(tmp_path):
    notebook = json.loads(path_of(2).read_bytes())
    (cell,) = (cell for cell in notebook["cells"] if cell["id"] == "answer-slot_mapping")
    cell["source"] = "def slot_mapping(page_table, positions, page_size):\n    return positions"
    notebook["cells"] = notebook["cells"][: notebook["cells"].index(cell) + 6]
    (tmp_path / "lesson.ipynb").write_text(json.dumps(notebook))
    outputs = {c.id: c.get("outputs") for c in execute(tmp_path / "lesson.ipynb", tmp_path)}
    figure, error = outputs["check-slot_mapping"]
    assert "<img alt=" in figure.data["text/html"]
    assert error.traceback == error.evalue.splitlines()
    assert "the table is never read" in error.traceback[-1]
    assert "not attempted" in outputs["check-PageAllocator"][0].evalue


@pytest.mark.slow
def test_the_released_notebooks_still_run(tmp_path):
    """The book runs those whose code is still today's, and the grader's tests mark them."""
    git = ["git", "-C", ROOT, "archive", "--output", tmp_path / "old.zip", RELEASE, "solutions"]
    if subprocess.run(git, capture_output=True).returncode:
        pytest.skip("needs the repository's history")
    shutil.unpack_archive(tmp_path / "old.zip", tmp_path)
    paths = sorted((tmp_path / "solutions").glob("*.ipynb"))
    assert len(paths) == 19
    for path in paths:
        if read_cells(path) != read_cells(ROOT / "solutions" / path.name):
            offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
            outputs = [
                o for c in execute(path, path.parent, **offline) for o in c.get("outputs", [])
            ]
            assert [o for o in outputs if o.output_type == "error"] == [], path.name
