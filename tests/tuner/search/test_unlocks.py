from random import Random

import pytest

from tuner.core.trial import Rejection, Status, Trial
from tuner.search.memo import Memo
from tuner.search.proposals import Unlocks
from tuner.space.expression import Expression
from tuner.space.space import Region, Space

KNOBS = {"A": range(100), "ON": [False, True], "T": range(100)}
SPACE = Space(KNOBS, [], {}, {"T": Expression("ON", KNOBS, "")})


def promoted(branch_ms, margin=1.25, contended=False):
    """The turns, of 60, that went to the branch, and their configs."""
    memo = Memo(SPACE, SPACE, lambda trial: trial.status is not Status.CONTENDED)
    memo.add(Trial({"A": 7, "ON": False}, figures={"time_ms": 1}))
    if contended:
        memo.add(Trial({"A": 0, "ON": True, "T": 0}, rejection=Rejection(Status.CONTENDED, "", "")))
    unlocks, taken = Unlocks(memo, margin, Random(0)), {}
    region = Region(SPACE, lambda config: memo.status(config) is None)
    for turn in range(60):
        if config := unlocks.take(region):
            memo.add(Trial(taken.setdefault(turn, config), figures={"time_ms": branch_ms}))
    return taken


def test_a_branch_is_tried_first_on_the_best_config_and_dropped_once_it_has_lost():
    taken = promoted(1.3)
    assert list(taken) == [0, 1, 2]
    assert {(config["A"], config["ON"]) for config in taken.values()} == {(7, True)}


@pytest.mark.parametrize(
    "case", [{"branch_ms": 1.2}, {"branch_ms": 3, "margin": 4}, {"branch_ms": 3, "contended": True}]
)
def test_it_is_promoted_until_it_has_lost_uncontended_by_the_margin(case):
    assert max(promoted(**case)) > 50


def test_a_branch_that_leads_is_left_to_the_strategy():
    assert len(promoted(0.5)) == 3
