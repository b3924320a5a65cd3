"""The set-up cell, against stand-ins for Colab and pip."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from minikv.course import mine
from minikv.course.checking.lift import lift
from minikv.course.lessons import LESSONS
from minikv.course.notebooks import colab
from tests.course.notebooks import hand_in, solved

editions = pytest.importorskip("minikv.course.notebooks.editions", exc_type=ImportError)

ADDRESS = "https://git.invalid/course.git"
SOURCE = Path(__file__).parents[2] / "book" / "lessons" / f"{LESSONS[2]}.md"


@pytest.fixture
def pip(monkeypatch):
    monkeypatch.setattr(subprocess, "run", run := Mock(return_value=Mock(returncode=0)))
    return run


@pytest.fixture
def drive(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.colab", Mock())
    monkeypatch.setitem(sys.modules, "google.colab.drive", drive := Mock(spec=["mount"]))
    return drive


@pytest.fixture
def run_cell(pip, monkeypatch, tmp_path):
    """Run the cell with Colab's /content moved to a folder of the test's own."""
    monkeypatch.chdir(tmp_path)

    def run(address=ADDRESS):
        monkeypatch.setattr(colab, "REPOSITORY", address)
        exec(colab.setup_cell().replace("/content", tmp_path.as_posix()), {})

    return run


@pytest.mark.parametrize("edition", ["blank", "solved", "book"])
def test_it_comes_first_except_in_the_book(edition):
    cells = json.loads(editions.render(SOURCE, edition))["cells"]
    places = [i for i, cell in enumerate(cells) if "".join(cell["source"]) == colab.setup_cell()]
    assert places == ([] if edition == "book" else [0])


def test_elsewhere_it_does_nothing(run_cell, pip, tmp_path, capsys):
    run_cell("not set")
    assert (pip.called, Path.cwd(), list(tmp_path.iterdir())) == (False, tmp_path, [])
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("address", ["PUT-THE-REPOSITORY-ADDRESS-HERE", "minikv", ""])
def test_without_an_address_nothing_is_installed(run_cell, pip, drive, address):
    with pytest.raises(ValueError, match="git address"):
        run_cell(address)
    assert not pip.called and not drive.mount.called


@pytest.mark.parametrize(("triton", "extra"), [(Mock(), []), (None, ["triton"])])
def test_colabs_own_packages_stay(run_cell, pip, drive, monkeypatch, triton, extra):
    monkeypatch.setattr(importlib.util, "find_spec", {"triton": triton}.get)
    run_cell()
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", f"git+{ADDRESS}"]
    assert [call.args[0] for call in pip.call_args_list] == [install + extra]


def test_earlier_answers_are_found_in_drive(run_cell, drive, tmp_path, capsys):
    def mount(mountpoint):
        (folder := Path(mountpoint, "MyDrive", "minikv")).mkdir(parents=True)
        hand_in(folder, "slot_mapping", solved("slot_mapping"))

    drive.mount.side_effect = mount
    run_cell()
    mine(lessons=[2])
    assert "Yours: slot_mapping\n" in capsys.readouterr().out


def test_a_failed_install_shows_pips_reason(run_cell, pip, drive):
    pip.return_value = Mock(returncode=1, stderr="repository not found")
    with pytest.raises(RuntimeError, match="repository not found"):
        run_cell()


def test_the_lesson_goes_on_without_drive(run_cell, drive, tmp_path, capsys):
    drive.mount.side_effect = ValueError("mount failed")
    run_cell()
    assert "no earlier answers (mount failed)" in capsys.readouterr().out
    assert list(tmp_path.iterdir()) == []


def test_it_is_never_lifted_with_an_answer():
    answer = "def answer():\n    return os, sys, subprocess, folder, repository, done, wanted"
    assert lift([colab.setup_cell(), answer], "answer") == answer + "\n"
