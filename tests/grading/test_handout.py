"""`minikv handout`, and a student's use of what it writes."""

import base64
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pytest

from minikv.cli.handout import handout
from minikv.course import CheckError, check, failing_case
from minikv.course.checking import extras, source, workers
from minikv.course.checking.inputs import RandomInputs
from minikv.course.checking.lift import lift, load
from minikv.course.checking.verdict import Outcome, assess
from minikv.course.exercises import EXERCISES
from minikv.course.notebooks.answers import Folder
from tests.course.notebooks import define, no_search, solved, with_triton  # noqa: F401
from tests.oracle import ROOT

EXTRA = '''
import math
import torch
from minikv.course import Case, Exercise, Mistake, tl, triton
from minikv.course.checking.inputs import output

LABEL = "the count"  # HIDDEN comment

def wasted_slots(seq_lens: list, page_size):
    """Return how many slots hold no token."""
    return sum((page_size - HIDDEN_n % page_size) % page_size for HIDDEN_n in seq_lens)
    # HIDDEN afterthought

def cases(draws):
    for seq_lens in ([5], [8, 0], [draws.integer(10**6, 10**7)]):
        yield Case(f"lengths {seq_lens}", {"seq_lens": seq_lens, "page_size": 4})

def HIDDEN_pages(seq_lens, page_size):
    return sum(math.ceil(n / page_size) for n in seq_lens)

def oracle(seq_lens, page_size):
    return {LABEL: HIDDEN_pages(seq_lens, page_size) * page_size - sum(seq_lens)}

@triton.jit
def double_kernel(x, out, n, TILE: tl.constexpr):
    """Store twice each of x's n elements in out."""
    HIDDEN_i = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out + HIDDEN_i, 2 * tl.load(x + HIDDEN_i, HIDDEN_i < n), HIDDEN_i < n)

def run_double(answer, x):
    out = output(len(x))
    answer[(math.ceil(len(x) / 4),)](x, out, len(x), 4)
    return {"out": out}

EXERCISES = [
    Exercise(
        solution=wasted_slots, lesson=50, cases=cases, oracle=oracle,
        run=lambda answer, **args: {LABEL: answer(**args)},
        mistakes=(Mistake("a full page wastes nothing.", {") % page_size for H": ") for H"}),),
    ),
    Exercise(
        solution=double_kernel, lesson=50, run=run_double,
        cases=lambda draws: [Case(f"{n} long", {"x": draws.normal(n)}) for n in (4, 8, 10)],
        oracle=lambda x: {"out": x + x + 0 * len("HIDDEN")},
        mistakes=(Mistake("it only copies.", {"2 * tl.load": "tl.load"}),),
    ),
]
'''
OWN = 'own = ["extra.py"]\nexercises = ["wasted_slots"]\n'
WASTED = "def wasted_slots(seq_lens, page_size):\n    return sum({} for n in seq_lens)"
DOUBLE = """@triton.jit
def double_kernel(x, out, n, TILE: tl.constexpr):
    i = tl.arange(0, TILE) + TILE * tl.program_id(0)
    tl.store(out + i, tl.load(x + i, mask=i < n) * {}, mask=i < n)"""
HOMEWORK = """
title = "Pages <b>& $5</b>"
lessons = [1]
exercises = ["grow_tables", "wasted_slots", "speculation.rollback"]
own = ["extra.py"]
seed = 918273645
deadline = 2027-02-06T05:59:00Z
timezone = "America/Chicago"
resubmission = "best"
points = { grow_tables = 2.5, speculation = 4, written = 3 }
late = { grace_minutes = 15, percent_a_day = 10, most_days = 3 }
extensions = { "Ada Lovelace" = 2027-03-09 12:00:00 }
cases.wasted_slots = [{ seq_lens = [564738], page_size = 7 }]
"""


@pytest.fixture
def forget():
    """Forget the instructor's exercises, which a student's process has never seen."""
    known, added = dict(EXERCISES), list(extras.ADDED)

    def restore():
        EXERCISES.clear()
        EXERCISES.update(known)
        extras.ADDED[:] = added
        workers.INTERPRETER.stop(), workers.COMPILER.stop()  # they have loaded them too

    yield restore
    restore()


@pytest.fixture
def make(tmp_path, forget):
    def run(settings, extra=EXTRA, name="out", **options):
        (tmp_path / "extra.py").write_text(extra)
        (tmp_path / "a.toml").write_text(settings)
        handout(tmp_path / "a.toml", tmp_path / name, **options)
        (tmp_path / "extra.py").unlink()
        forget()
        return tmp_path / name

    return run


def cells(path):
    return {cell.id: cell for cell in nbformat.read(path, 4).cells}


def write(path, name, text):
    notebook = nbformat.read(path, 4)
    next(cell for cell in notebook.cells if cell.id == f"answer-{name}").source = text
    nbformat.write(notebook, path)
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


def test_only_what_is_set_is_asked_for(make):
    out = make(HOMEWORK)
    points = {
        cell.id: cell.metadata.nbgrader.points
        for path in out.glob("*.ipynb")
        for cell in cells(path).values()
        if cell.metadata.get("nbgrader", {}).get("grade")
    }
    first = {f"check-{name}": 1 for name, each in EXERCISES.items() if each.lesson == 1}
    others = {"check-grow_tables": 2.5, "check-wasted_slots": 1, "check-speculation-rollback": 4}
    assert points == first | others | {"written": 3}
    pages = "\n".join(cell.source for cell in cells(out / "02_pages.ipynb").values())
    assert pages.count("raise NotImplementedError") == 1
    assert pages.count("<summary>Hint 1") == 1
    assert "## Explain" not in pages
    assert "mine(grow_tables)" in pages
    project = (out / "11b_project_speculation.ipynb").read_text("utf-8")
    assert "copy your `MyEngine`" in project
    assert 'score_project(\\"' not in project


def test_no_link_is_a_dead_end(make):
    out = make(HOMEWORK)
    text = "".join(path.read_text("utf-8") for path in [*out.glob("*.ipynb"), out / "README.md"])
    targets = set(re.findall(r"\]\((\w+\.(?:ipynb|md))", text))
    assert targets == {path.name for path in out.glob("*.ipynb")} | {"README.md"}
    assert "](01_why_a_kv_cache.ipynb#" in (out / "02_pages.ipynb").read_text("utf-8")


def test_the_readme_gives_the_rules_in_words(make):
    text = (make(HOMEWORK, repository="https://example.org/kv") / "README.md").read_text("utf-8")
    for words in [
        r"# Pages \<b\>\&",
        "worth 14.5 points",
        "Friday, 5 February 2027, at 23:59, America/Chicago",
        "15 minutes",
        "10% for each day begun",
        "more than 3 days late",
        "best mark",
        "pip install git+https://example.org/kv",
    ]:
        assert words in text


@with_triton
def test_no_byte_is_private(make):
    out = make(HOMEWORK.replace('"wasted_slots", ', '"wasted_slots", "double_kernel", '))
    data = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    secrets = ["HIDDEN", "def oracle", "def cases", "918273645", "564738", "Lovelace", "extra.py"]
    secrets += [str(RandomInputs(918273645).integer(10**6, 10**7)), "BEGIN SOLUTION"]
    secrets += [base64.b64encode(RandomInputs(918273645).normal(4).numpy().tobytes()).decode()]
    for exercise in (each for each in EXERCISES.values() if each.lesson <= 2):
        lines = {*source.show(exercise.solution).splitlines()}
        lines -= {*source.blank(exercise).splitlines()}
        secrets += [json.dumps(line.strip())[1:-1] for line in lines if len(line.strip()) > 40]
    assert [secret for secret in secrets if secret.encode() in data] == []
    assert str(RandomInputs(0).integer(10**6, 10**7)).encode() in data


def test_a_recorded_exercise_is_checked_and_diagnosed(make):
    out = make(OWN)
    extras.add_exercises(out / "checks" / "wasted_slots.py")
    check(define("wasted_slots", WASTED.format("-n % page_size")))
    wrong = define("wasted_slots", WASTED.format("page_size - n % page_size"))
    with pytest.raises(CheckError, match="Likely cause: a full page wastes nothing"):
        check(wrong)
    assert failing_case(wrong).expected == {"the count": 0}
    with pytest.raises(CheckError) as other:
        check(define("wasted_slots", WASTED.format("n")))
    assert "a full page" not in str(other.value)
    with pytest.raises(CheckError, match="not attempted"):
        check(
            define("wasted_slots", cells(out / "wasted_slots.ipynb")["answer-wasted_slots"].source)
        )


def test_a_recording_of_another_format_is_refused(make):
    path = make(OWN) / "checks" / "wasted_slots.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    with pytest.raises(ValueError, match="another release"):
        extras.add_exercises(path.with_suffix(".py"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("answer(**args)}", "answer(**args), '_': oracle(**args)}", "uses the oracle of wasted"),
        ("answer(**args)}", "answer(**args) + 0 * wasted_slots([], 1)}", "uses the solution"),
        ("answer(**args)}", "answer(**args), '_': double_kernel}", "solution of double_kernel"),
        ("answer(**args)}", "answer(**args), '_': EXERCISES[0].lesson}", "uses the solution"),
        ("answer(**args)}", "answer(**args), '_': globals()['oracle']}", "KeyError"),
        ("solution=wasted_slots,", "solution=[wasted_slots][0],", "cannot be found"),
        ("- sum(seq_lens)}", "+ 1}", r"fails the recorded case lengths \[5\]"),
        ('"page_size": 4', '"page_size": 4, "more": {1}', "cannot be handed out"),
    ],
)
def test_an_exercise_that_cannot_be_separated_is_refused(make, tmp_path, old, new, cause):
    with pytest.raises(ValueError, match=cause):
        make(OWN, EXTRA.replace(old, new))
    assert not (tmp_path / "out").exists()


def test_an_oracle_with_no_name_is_recognised(make):
    table = "TABLE = {'key': LABEL, 'right': lambda **a: {LABEL: wasted(**a)}}\nEXERCISES = ["
    extra = EXTRA.replace("EXERCISES = [", table).replace("oracle=oracle", "oracle=TABLE['right']")
    with pytest.raises(ValueError, match="uses the oracle"):
        make(OWN, extra.replace("{LABEL: answer", "{TABLE['key']: answer"))


def test_a_module_that_students_lack_is_refused(make, tmp_path, monkeypatch):
    (tmp_path / "my_labels.py").write_text("LABEL = 'the count'")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match="imports my_labels"):
        make(OWN, EXTRA.replace('LABEL = "the count"', "from my_labels import LABEL"))


def test_the_pages_example_is_handed_out(make):
    page = (ROOT / "book" / "own-exercises.md").read_text("utf-8")
    code, settings = (re.search(rf"```{k}\n(.*?)```", page, re.S)[1] for k in ("python", "toml"))
    out = make(settings, code)
    assert all((out / name).is_file() for name in re.findall(r"^\| `(\S+)` \|", page, re.M))


def test_a_lent_answer_may_be_used_but_earns_nothing(make):
    path = make('exercises = ["grow_tables"]') / "02_pages.ipynb"
    honest = solved("grow_tables") + "\n    assert PageAllocator(1).free_pages() == [0]"
    module = lift(write(path, "grow_tables", honest), "grow_tables")
    assert assess(EXERCISES["grow_tables"], module, load(module, "grow_tables")).outcome == "passed"
    assert Folder(path.parent).standing(EXERCISES["to_csr"]).outcome == Outcome.NOT_ATTEMPTED
    borrowed = (
        "from minikv.course.handout.lent import grow_tables as theirs\n"
        "def grow_tables(*args): return theirs(*args)"
    )
    assert "hands the work to minikv" in assess(EXERCISES["grow_tables"], borrowed).message


def test_progress_shows_the_assignment(make, minikv, monkeypatch):
    out = make(HOMEWORK.replace("lessons = [1]", "").replace(", written = 3", ""))
    write(out / "02_pages.ipynb", "grow_tables", solved("grow_tables"))
    write(out / "wasted_slots.ipynb", "wasted_slots", WASTED.format("-n % page_size"))
    monkeypatch.chdir(out)
    code, text, _ = minikv("progress")
    assert (code, text.splitlines()[0]) == (0, "Pages <b>& $5</b>")
    assert "Passed: 2 of 3, worth 3.5 of 7.5 points." in text
    assert "Next: speculation.rollback" in text
    assert "slot_mapping" not in text
    (out / "minikv-assignment.json").write_text("<<<<<<< HEAD")
    assert "is damaged" in minikv("progress", ".").err


@pytest.mark.parametrize("words", [(), (".",)])
def test_lab_adds_nothing(make, minikv, monkeypatch, words):
    launches = []
    monkeypatch.setattr("minikv.cli.lab.LabApp.launch_instance", launches.append)
    monkeypatch.chdir(out := make('exercises = ["to_csr"]'))
    before = {path: path.read_bytes() for path in out.iterdir()}
    assert minikv("lab", *words).code == 0
    assert "whole lesson" in minikv("lab", *words, "--reset", "02").err
    assert {path: path.read_bytes() for path in out.iterdir()} == before
    assert [arguments[1].rpartition("/")[2] for arguments in launches] == ["02_pages.ipynb"]


def test_git_keeps_all_the_work(make):
    out = make(OWN)
    files = {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}
    for litter in (".venv", ".minikv", ".ipynb_checkpoints", "checks/__pycache__"):
        (out / litter).mkdir()
        (out / litter / "file").touch()
    subprocess.run(["git", "init", "-q"], cwd=out, check=True)
    listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=out)
    assert set(listed.decode().split()) == files


def test_a_zip_holds_the_same_and_nothing_is_overwritten(make):
    out, archive = make(OWN), make(OWN, name="out.zip")
    with zipfile.ZipFile(archive) as opened:
        held = {out.parent / name: opened.read(name) for name in opened.namelist()}
    for name in ("out", "out.zip"):
        with pytest.raises(ValueError, match="exists already"):
            make("lessons = [1]", name=name)
    assert held == {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_a_full_disk_leaves_no_half_folder(make, tmp_path, monkeypatch):
    def write_bytes(path, data):
        path.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    with pytest.raises(OSError, match="No space"):
        make('exercises = ["to_csr"]')
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@with_triton
def test_a_solved_handout_runs_in_a_real_kernel(make):
    nbclient = pytest.importorskip("nbclient")
    out = make('own = ["extra.py"]\nexercises = ["grow_tables", "double_kernel"]')
    write(out / "02_pages.ipynb", "grow_tables", solved("grow_tables"))
    write(out / "double_kernel.ipynb", "double_kernel", DOUBLE.format(2))
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": search, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(out)}

    def run(name, *more):
        notebook = nbformat.read(out / name, 4)
        notebook.cells += map(nbformat.v4.new_code_cell, more)
        nbclient.NotebookClient(notebook, timeout=300).execute(cwd=str(out), env=environment)
        return json.dumps([cell.get("outputs") for cell in notebook.cells])

    pages = run("02_pages.ipynb")
    assert "Yours: grow_tables\\n" in pages
    assert "(failed)" not in pages
    caught = "try: check(double_kernel)\nexcept AssertionError as error: print(error)"
    kernel = run("double_kernel.ipynb", DOUBLE.format(1), caught)
    assert "double_kernel: all 3 cases pass" in kernel
    assert "Likely cause: it only copies." in kernel
