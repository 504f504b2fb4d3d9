"""The strategies that prove an optimum."""

import math
import shutil
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import QUICK_FLAGS, SCALE, edit
from tests.tuner.strategies.driver import Driver, space_of
from tuner.core.config import key_of
from tuner.space.expression import Expression
from tuner.space.structure import Bound, Structure
from tuner.space.values import Steps

GROUPS = [["A", "B"], ["C"], ["D", "E"]]
SPACE = space_of(
    {"S": [0, 1], **{name: [1, 2, 3] for name in "ABCDE"}}, "A <= B + S", E="D > 1 and S == 1"
)


def bounded_by(text, space):
    return Structure(bound=Bound([(Expression(text, space.knobs, "bytes"), 1)]))


def noise(seed, *parts):
    return Random(key_of([seed, *parts])).random()


def best_of(configs, cost):
    return min(cost(config) or math.inf for config in configs)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.integers(),
    st.sampled_from(["A * B", "9 / (A + C) + D", "max(A, B) if S else C", "E + 1", "3 / (A - 1)"]),
    st.sampled_from([1, 5]),
)
def test_dfs_finds_the_optimum_under_any_true_bound(seed, text, ahead):
    structure = bounded_by(text, SPACE)

    def cost(config):
        extra = noise(seed, config)
        return None if extra > 0.8 else structure.bound.at(config) + 0.1 + extra

    driver = Driver("dfs", SPACE, cost, structure=structure)
    assert best_of(driver.run(ahead=ahead), cost) == best_of(SPACE.walk(), cost)
    assert driver.strategy.is_proven()


def test_dfs_skips_whole_branches_of_a_huge_space():
    space = space_of({"A": Steps(1, 10**9, 1), "B": Steps(1, 10**9, 1)})
    driver = Driver("dfs", space, lambda c: 3.5, structure=bounded_by("A + B", space))
    driver.run(2)
    assert not driver.strategy.is_proven()
    assert [(c["A"], c["B"]) for c in driver.run()] == [(1, 1), (1, 2), (2, 1)]
    assert driver.strategy.is_proven()


def test_dfs_stops_pruning_when_a_result_refutes_the_bound():
    space = space_of({"A": range(2, 12)})
    driver = Driver("dfs", space, lambda c: 1 / c["A"], structure=bounded_by("A", space))
    assert len(driver.run()) == 10


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(), st.sampled_from([1, 5]), st.sampled_from([0, 0.3]))
def test_dp_finds_the_optimum_of_any_sum_over_groups(seed, ahead, failing):
    def cost(config):
        terms = [noise(seed, config["S"], g, [config.get(name) for name in g]) for g in GROUPS]
        return None if min(*terms, 3 * noise(seed, config)) < failing else sum(terms)

    driver = Driver("dp", SPACE, cost, structure=Structure(GROUPS))
    tried = driver.run(ahead=ahead)
    assert best_of(tried, cost) == best_of(SPACE.walk(), cost)
    assert driver.strategy.is_proven()
    if not failing:
        assert len(tried) <= (6 + 3 + 3 - 1) + (8 + 3 + 7 - 1)


def test_dp_tries_a_value_that_failed_beside_other_values():
    def cost(config):
        return None if config["A"] * config["B"] > 6 else 40 - 10 * config["A"] - config["B"]

    space = space_of({"A": [1, 2, 3], "B": [3, 2, 1]})
    driver = Driver("dp", space, cost, structure=Structure(["A", "B"]))
    assert (best_of(driver.run(), cost), driver.strategy.is_proven()) == (8, True)


def test_dp_claims_no_proof_if_the_groups_are_not_independent():
    space, times = space_of({"A": [0, 1], "B": [0, 1]}), [[5, 4], [4, 9]]
    driver = Driver("dp", space, lambda c: times[c["A"]][c["B"]], structure=Structure(["A", "B"]))
    assert len(driver.run()) == 4
    assert not driver.strategy.is_proven()


@pytest.mark.parametrize(
    "times",
    [
        [[5, 4, None], [4, 9, 9], [6, 3, 9]],  # A value fails alone.
        [[5, 4, 4.5], [4, None, 9], [6, 3, 9]],  # The best values fail together.
    ],
)
def test_a_failure_does_not_hide_from_dp_that_the_groups_are_not_independent(times):
    space = space_of({"A": [0, 1, 2], "B": [0, 1, 2]})
    driver = Driver("dp", space, lambda c: times[c["A"]][c["B"]], structure=Structure(["A", "B"]))
    assert {"A": 2, "B": 1} not in driver.run()
    assert not driver.strategy.is_proven()


@pytest.fixture
def task(tmp_path):
    return shutil.copytree(SCALE, tmp_path / "scale") / "task.toml"


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ('[["BLOCK"], ["UNROLL"]]', "links BLOCK and UNROLL"),
        ('[["BLOCK"], ["BLOCK"]]', "BLOCK is listed twice"),
        ('[["block"]]', "Did you mean 'BLOCK'"),
    ],
)
def test_groups_that_cannot_be_independent_are_refused(fleet, task, groups, cause):
    edit(task, "[knobs]", f"[search]\ngroups = {groups}\n[knobs]")
    assert cause in fleet("submit", task, status=2).stderr


@pytest.mark.parametrize("name", ["dfs", "dp"])
def test_a_solver_says_when_it_can_leave_nothing_out(fleet, task, name):
    done = fleet("tune", task, "--strategy", name, "--budget", 1, *QUICK_FLAGS)
    assert f"{name} tries every config" in done.stderr


def test_tune_says_when_the_roofline_proves_the_optimum(fleet, task):
    fleet("peaks", "--gflops", 1, "--bandwidth", 1)
    edit(task, 'name = "scale"', 'name = "scale"\nflops = "1e15 * (BLOCK > 64)"')
    assert "optimum proven" in fleet("tune", task, "--strategy", "dfs", *QUICK_FLAGS).stdout
    assert {trial["config"]["BLOCK"] for trial in fleet.json("trials")} == {64}
    again = fleet.json("tune", task, "--strategy", "dfs", *QUICK_FLAGS)
    assert again["outcome"] == "cache-replay"
