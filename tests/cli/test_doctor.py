import pytest

from minikv.course import doctor
from minikv.course.doctor import Finding, State


@pytest.mark.parametrize(("state", "code"), [(State.ABSENT, 0), (State.BROKEN, 1)])
def test_only_what_is_broken_fails_the_command(minikv, monkeypatch, state, code):
    findings = [Finding("GPU", state, "[/no]", "Run [this]."), Finding("Model", State.WORKS, "Ok.")]
    monkeypatch.setattr(doctor, "examine", lambda: findings)
    result = minikv("doctor")
    assert result.code == code
    assert result.out.split() == f"GPU {state} [/no] Run [this]. Model works Ok.".split()
