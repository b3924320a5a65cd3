"""The causes that the checks of lessons 08 to 25 read from behaviour, and what they accept."""

import sys

import pytest

from minikv.course import CheckError, check
from minikv.course.checking import diagnosis, source
from minikv.course.checking.inputs import RandomInputs
from minikv.course.checking.judge import compare, judge
from minikv.course.checking.observe import Observation
from minikv.course.checking.verdict import observe_safely
from minikv.course.exercises import EXERCISES
from tests.course.notebooks import case_of, define, solved
from tests.course.wrong_answers import WRONG_ANSWERS

PLAIN = 'torch.einsum("tr,hwr->thw", latents, key_up)'
MISPLACED = {  # a bracket, an axis or a cut in the wrong place
    "expand_latents": [
        ({PLAIN: "(latents @ key_up.mT).reshape(len(rows), heads, -1)"}, "in the wrong places"),
        ({PLAIN: "(latents @ key_up.reshape(heads, rank, -1)).transpose(0, 1)"}, "key_up is read"),
    ],
    "expand_output": [
        (
            {'hwr->thw", out, value_up': 'hrw->thw", out, value_up.reshape(value_up.mT.shape)'},
            "is read",
        ),
    ],
    "latent_scores": [
        (
            {
                "products += ": "products += scale * 1.442695 * ",
                "(scale * 1.4426950408889634)": "1",
            },
            "the latent products are not scaled",
        ),
    ],
    "index_views": [
        (
            {
                "pages[:, : page_size * width]": "pages.view(-1)[: len(pages) * page_size * width]",
                "keys.view(": "keys.view(len(pages), -1).view(",
            },
            "the whole pool is cut in two",
        ),
    ],
    "quantise_twin": [({".clamp(min=1e-4)": ".add(1e-4)"}, "It is a floor")],
    "choose_splits": [({"ideal // 2": "ideal // 3"}, "150 / 100 = 1.5, which should become 2")],
}
ANSWERS = [
    case_of(name, *answer, label=f"-{kind}{number}", slow=EXERCISES[name].is_kernel)
    for kind, table in {"": WRONG_ANSWERS, "misplaced-": MISPLACED}.items()
    for name, answers in table.items()
    for number, answer in enumerate(answers)
]


@pytest.mark.parametrize(("name", "edits", "words"), ANSWERS)
def test_a_wrong_answer_is_told_which_rule_it_breaks(name, edits, words):
    exercise, text = EXERCISES[name], solved(name, *edits.items())
    answer = define(name, text)
    for _, args in exercise.cases(RandomInputs(0)):
        (seen,) = observe_safely(exercise, source.PREAMBLE + text, answer, [args])
        if found := judge(exercise, args, seen):
            assert words in (found.text.partition("Likely cause: ")[2] or found.symptom or "")
            return
    pytest.fail("It passes.")


def test_an_error_keeps_its_line_and_gets_one_cause():
    with pytest.raises(CheckError) as caught:
        check(define("evict_pages", solved("evict_pages", ("next(iter(idle))", "idle[0]"))))
    assert "KeyError" in str(caught.value) and "node = idle[0]" in str(caught.value)
    assert str(caught.value).count("Likely cause") == 1


@pytest.mark.parametrize("name", ["share_budget", "tree_mask", "merge_runs", "audit_pages"])
@pytest.mark.parametrize("result", [None, "a word", 1.5, [], [[None]], [["a", 1, 2]]])
def test_a_result_of_any_form_is_judged(name, result):
    exercise = EXERCISES[name]
    args = next(iter(exercise.cases(RandomInputs(0)))).args
    assert judge(exercise, args, Observation(dict.fromkeys(exercise.oracle(**args), result)))


@pytest.mark.parametrize(
    "loop",
    [
        "for tokens, pages in (waiting[i] for i in range(len(waiting))):",
        "for tokens, pages in iter(lambda: next(waiting, None), None):",
    ],
)
def test_count_admitted_may_take_its_queue_as_a_list_or_an_iterator(loop):
    edit = ("for tokens, pages in waiting:", loop)
    assert check(define("count_admitted", solved("count_admitted", edit))) is None


def test_hashing_the_whole_prefix_is_slow_but_right():
    edit = ("(previous, tuple(tokens[end - page_size : end]))", "tuple(tokens[:end])")
    assert check(define("chain_hashes", solved("chain_hashes", edit))) is None


SCANNING = """
def next_uses(prompts):
    where, end = {}, len(prompts)
    for i, prompt in enumerate(prompts):
        for block in prompt:
            where.setdefault(block, []).append(i)
    return [[next((j for j in where[b] if j > i), end) for b in p] for i, p in enumerate(prompts)]
"""


def test_next_uses_may_bisect_a_blocks_uses_but_not_scan_them():
    with pytest.raises(CheckError, match="steps for each block"):
        check(define("next_uses", SCANNING))
    assert sys.gettrace() is None
    quick = "where[b][k] if (k := bisect.bisect(where[b], i)) < len(where[b]) else end"
    text = SCANNING.replace("next((j for j in where[b] if j > i), end)", quick)
    assert (
        check(define("next_uses", text.replace("    where,", "    import bisect\n    where,")))
        is None
    )


def test_a_list_that_is_compared_whole_is_not_shown_as_a_string():
    assert compare("x", "[1, 2]", "[2]").text == "x should be [1, 2], but yours is [2]."
    assert compare("x", [1], "[1]").text == 'x should be [1], but yours is "[1]".'


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("balance_work", "shortest * places", "(shortest + 1) * places"),
        ("balance_work", "-lengths[tile] / counts[tile]", "-(lengths[tile] // counts[tile])"),
        ("find_groups", "pages * (len(requests) - 1) > saved", "pages * sum(requests) > saved"),
        (
            "cascade_decode",
            "attend(q[r : r + 1], *own[r])",
            "[x[r : r + 1] for x in attend(q, *own[r])]",
        ),
        ("add_sinks", "torch.sigmoid(lse - sinks)", "((a := (lse - sinks).exp()) / (1 + a))"),
        (
            "add_sinks",
            "torch.sigmoid(lse - sinks)",
            "((1 + (b := (sinks - lse).exp()) * 0) / (1 + b))",
        ),
    ],
)
def test_an_answer_that_is_wrong_only_at_an_edge_fails(name, old, new, monkeypatch):
    monkeypatch.setattr(diagnosis, "find_repair", lambda *_: None)
    with pytest.raises(CheckError, match="should be"):
        check(define(name, solved(name, (old, new))))


def test_a_repair_must_hold_beyond_the_cases_that_were_run(monkeypatch):
    name, verdicts = "balance_work", []
    known = [case.args["lengths"] for case in EXERCISES[name].cases(RandomInputs(0))]
    lucky = solved(name, ("    total = ", f"    assert lengths in {known}\n    total = "))

    def try_both(module, model, culprit, passes, effort):
        verdicts.extend(passes(source.PREAMBLE + text) for text in (solved(name), lucky))

    monkeypatch.setattr(diagnosis, "find_repair", try_both)
    assert check(define(name, lucky)) is None
    with pytest.raises(CheckError):
        check(define(name, solved(name, ("shortest * places", "(shortest + 1) * places"))))
    assert verdicts == [True, False]
