from random import Random

import pytest

from tests.tuner.strategies.driver import space_of
from tuner.core.trial import Rejection, Status, Trial
from tuner.search.hints import hints_from
from tuner.space.expression import Expression

SPACE = space_of(
    {"A": [1, 2, 4, 8, 16], "B": [1, 2, 3, 4, 6], "C": ["x", "y", "z"], "D": [False, True]}
)


def trials(fails, count=100, seed=0):
    crash = Rejection(Status.CRASH, "SIGSEGV", "")
    return [
        Trial(c, rejection=crash) if fails(c) else Trial(c, figures={"time_ms": 10.0 ** c["B"]})
        for c in Random(seed).sample(list(SPACE.walk()), count)
    ]


@pytest.mark.parametrize(
    "rule", ["A >= 8", "C == 'y'", "A >= 4 and D == true", "A * B >= 24", "B <= 2 and C == 'z'"]
)
def test_a_region_that_only_fails_is_found_with_its_evidence(rule):
    fails = Expression(rule, SPACE.knobs, "")
    (hint,) = hints_from(found := trials(fails))
    assert (hint.where, hint.cause) == (rule, "crash: SIGSEGV")
    assert hint.failed == sum(trial.cost is None for trial in found)


def test_two_regions_give_two_hints():
    found = hints_from(trials(lambda config: config["A"] == 16 or config["C"] == "x"))
    assert [hint.where for hint in found] == ["C == 'x'", "A >= 16"]


def test_one_config_that_works_keeps_its_region_open():
    found = trials(lambda config: config["A"] == 16, 150)
    lucky = next(trial.config for trial in found if trial.rejection)
    found = [Trial(lucky, figures={"time_ms": 1e6}) if t.config == lucky else t for t in found]
    hints = hints_from(found)
    assert hints and not any(Expression(h.where, SPACE.knobs, "")(lucky) for h in hints)


def test_slowness_and_scattered_failures_suggest_nothing():
    assert hints_from(trials(lambda config: False)) == []
    rng = Random(0)
    assert not any(hints_from(trials(lambda c: rng.random() < 0.3, seed=s)) for s in range(20))
