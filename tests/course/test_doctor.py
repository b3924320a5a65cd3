import os
import socket
import tomllib
from pathlib import Path

import pytest
import torch

from minikv.course import doctor
from minikv.course.checking import source, workers
from minikv.course.doctor import State, examine
from minikv.kernels.runtime import NO_TRITON, triton

KERNEL_TOPICS = ["Interpreter", "Guard", "Compiler"]


@pytest.fixture(autouse=True)
def connections(monkeypatch, tmp_path):
    """No model and no network. Attempts to reach one are listed."""
    attempts = []

    def refuse(*address, **_):
        attempts.append(address)
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    return attempts


@pytest.fixture
def no_triton(monkeypatch):
    monkeypatch.setattr(doctor, "HAVE_TRITON", False)


def findings():
    return {finding.topic: finding for finding in examine()}


def test_a_sound_machine_runs_kernels_and_downloads_nothing(needs_triton, connections):
    found = findings()
    for topic in ["Engine", "Triton", *KERNEL_TOPICS]:
        assert found[topic].state == State.WORKS, found[topic]
    assert (found["GPU"].state == State.WORKS) == torch.cuda.is_available()
    assert found["Model"].state == State.ABSENT
    assert "269 MB" in found["Model"].remedy
    assert connections == []


@pytest.mark.parametrize(
    ("body", "broken"),
    [
        (lambda lines: [*lines, "tl.store(out, 12345.0)"], "Interpreter"),
        (lambda lines: [*lines, "for _ in range(width):", "    break"], "Compiler"),
    ],
)
def test_the_kernel_is_really_run_and_really_compiled(needs_triton, monkeypatch, body, broken):
    show = source.show
    monkeypatch.setattr(source, "show", lambda kernel: show(kernel, body))
    found = findings()
    assert [topic for topic in KERNEL_TOPICS if found[topic].state == State.BROKEN] == [broken]
    assert "pip install" in found[broken].remedy


def test_a_guard_that_no_longer_fits_is_noticed(needs_triton, monkeypatch, tmp_path):
    # Python runs this file as the worker starts, and the guard then finds no interpreter to wrap.
    (tmp_path / "sitecustomize.py").write_text(
        "import minikv.kernels.runtime as runtime\nruntime.INTERPRETED = False\n"
    )
    search = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])])
    worker = workers.Worker(TRITON_INTERPRET="1", PYTHONPATH=search)
    monkeypatch.setattr(workers, "INTERPRETER", worker)
    found = findings()
    worker.stop()
    assert found["Guard"].state == State.BROKEN
    # Triton 3.6 cannot loop under NumPy 2.4 without the guard's help.
    if not triton.__version__.startswith("3.6."):
        assert found["Interpreter"].state == State.WORKS


def test_a_crashed_worker_does_not_end_the_report(needs_triton, monkeypatch):
    def crash(*_):
        raise workers.WorkerError("It crashed.\nAt length.")

    monkeypatch.setattr(doctor, "observe_in_worker", crash)
    found = findings()
    assert found["Interpreter"][1:3] == (State.BROKEN, "It crashed.")
    assert list(found)[-1] == "Model"


def test_without_triton_nothing_is_broken(no_triton):
    found = findings()
    assert {found[topic].state for topic in ["Triton", *KERNEL_TOPICS]} == {State.ABSENT}
    assert found["Triton"].remedy == NO_TRITON
    assert found["Engine"].state == State.WORKS


def test_a_bad_back_end_is_named(no_triton, monkeypatch):
    monkeypatch.setenv("MINIKV_BACKEND", "fast")
    engine = findings()["Engine"]
    assert engine.state == State.BROKEN
    assert "MINIKV_BACKEND" in engine.text


def test_a_damaged_download_is_broken(no_triton, monkeypatch, tmp_path):
    (tmp_path / "config.json").write_text("{")
    monkeypatch.setattr(doctor, "find_model", lambda name, download: tmp_path)
    model = findings()["Model"]
    assert model.state == State.BROKEN
    assert "config.json" in model.text
    assert "--force-download" in model.remedy


@pytest.mark.parametrize(("cuda", "advice"), [(None, "CPU build"), ("13.0", "CUDA 13.0")])
def test_a_card_that_torch_cannot_see_gets_advice(no_triton, monkeypatch, cuda, advice):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(doctor.shutil, "which", lambda name: f"/usr/bin/{name}")
    assert advice in findings()["GPU"].remedy


def test_the_tested_ranges_are_those_that_an_install_keeps_to():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    wanted = {line.partition(";")[0] for line in project["dependencies"]}
    assert {name + versions for name, versions in doctor.TESTED.items()} <= wanted


@pytest.mark.parametrize(("version", "fine"), [("3.9.1", True), ("3.10.0", False), ("3.5", False)])
def test_a_version_outside_its_range_is_named(no_triton, monkeypatch, version, fine):
    versions = {"torch": "2.13.0+cpu", "triton": version, "transformers": "5.20", "typer": "0.20"}
    monkeypatch.setattr(doctor.metadata, "version", versions.get)
    found = doctor._versions()
    assert found.state == (State.WORKS if fine else State.UNTESTED)
    assert f"triton {version}" in found.text and (fine or "'triton>=3.6,<3.10'" in found.remedy)
