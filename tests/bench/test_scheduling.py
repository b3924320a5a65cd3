import cProfile
import pstats

from minikv.bench import scheduling
from minikv.bench.suites import run_suites


def test_the_work_for_each_request_does_not_grow_with_their_number(monkeypatch):
    def calls_each(count):
        with cProfile.Profile() as profile:
            scheduling.serve(count)
        return pstats.Stats(profile).total_calls / count

    assert calls_each(2500) < 1.15 * calls_each(250)


def test_the_suite_compares_many_requests_with_few(monkeypatch, device):
    monkeypatch.setattr(scheduling, "serve", float)
    (row,) = run_suites(["scheduler"], device)
    assert (row["ours_us"], row["peer_us"]) == (10_000, 1000)
