"""`minikv generate --mine`."""

import pytest

from minikv import LLM
from minikv.course.checking.verdict import Outcome, Verdict
from minikv.course.notebooks import answers

WRONG_LOCATE_TILE = """
from minikv.course import tl, triton

@triton.jit
def locate_tile(page_table, positions, live, PAGE_SIZE: tl.constexpr):
    return (positions * 0).to(tl.int64), (positions * 0).to(tl.int64)
"""


@pytest.fixture
def generate(minikv, work):
    flags = ["--model", "tiny-random", "--max-new-tokens", 3, "--dtype", "float32"]
    return lambda: minikv("generate", "Hello you", *flags, "--mine", work)


@pytest.fixture(scope="module")
def expected():
    return LLM("tiny-random", device="cpu").generate("Hello you", 3)


@pytest.fixture
def unchecked(monkeypatch):
    """Let every attempt pass, to show that it is the learner's code that runs."""

    def assess(exercise, module):
        return Verdict(Outcome.PASSED if module else Outcome.NOT_ATTEMPTED, "")

    monkeypatch.setattr(answers, "assess", assess)


def test_passing_answers_run_and_their_prints_stay_off_stdout(generate, answer, expected):
    answer(
        "share_budget", {"    return counts": "    print('fed', pending[:0])\n    return counts"}
    )
    answer("kv_bytes_per_token", {"return 2 *": "return"})
    code, out, err = generate()
    assert (code, out) == (0, expected)
    assert "Yours: share_budget\n" in err
    assert "minikv's (failed): kv_bytes_per_token\n" in err
    assert "fed []" in err
    assert "512 bytes a token" in err


@pytest.mark.slow
def test_a_passing_kernel_picks_triton_unless_the_variable_says_otherwise(
    generate, answer, expected, needs_triton, device, monkeypatch
):
    answer("locate_tile")
    answer("slot_mapping")
    answer("merge_twin")  # the engine calls it on neither back end
    code, out, err = generate()
    assert (code, out) == (0, expected)
    assert "Yours: locate_tile\n" in err
    assert "triton back end" in err
    assert "MINIKV_BACKEND=torch would run 1 other answer of yours." in err
    assert ("over a second a token" in err) == (device.type == "cpu")

    monkeypatch.setenv("MINIKV_BACKEND", "torch")
    code, out, err = generate()
    assert (code, out) == (0, expected)
    assert "Yours: slot_mapping\n" in err
    assert "torch back end" in err
    assert "over a second" not in err


def test_the_learners_kernel_is_the_one_that_runs(
    generate, answer, expected, needs_triton, unchecked
):
    answer("locate_tile", text=WRONG_LOCATE_TILE)
    code, out, _ = generate()
    assert code == 0
    assert out != expected


def test_kernels_that_cannot_run_leave_the_twins_to_it(
    generate, answer, expected, unchecked, monkeypatch
):
    monkeypatch.setattr("minikv.cli.work.triton_obstacle", lambda *_: "No interpreter.")
    answer("locate_tile", text=WRONG_LOCATE_TILE)
    _, out, err = generate()
    assert out == expected
    assert "Your kernels will not run. No interpreter.\nYours: none\n" in err


def test_an_answer_that_raises_in_the_model_has_its_line_named(generate, answer, unchecked):
    answer("packed_positions", text="def packed_positions(a, b):\n    return a[7]")
    code, out, err = generate()
    assert (code, out) == (1, "")
    assert "IndexError" in err.splitlines()[-1]
    assert "In packed_positions: return a[7]" in err.splitlines()[-1]


def test_an_unreadable_notebook_is_named_and_left_alone(generate, answer, work, expected):
    answer("kv_bytes_per_token")
    (broken := work / "[red]notes.ipynb").write_text("{")
    code, out, err = generate()
    assert (code, out) == (0, expected)
    assert "[red]notes.ipynb is not a notebook" in err
    assert "Yours: kv_bytes_per_token\n" in err
    assert broken.read_text() == "{"
