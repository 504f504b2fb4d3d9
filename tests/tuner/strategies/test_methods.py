"""The behaviour that is particular to each strategy."""

from collections import Counter
from itertools import islice
from random import Random
from statistics import mean

import pytest

from tests.tuner.strategies.driver import Driver, space_of
from tuner.space.values import Steps
from tuner.strategies.base import Result
from tuner.strategies.beam import round_robin

CUBE = space_of({name: range(10) for name in "ABCDEF"})
MIDDLE = dict.fromkeys("ABCDEF", 4)
LEARNERS = "auto model anneal evolve beam mcts greedy sequential downsampled".split()  # noqa: SIM905


def bowl(config):
    return 1 + sum((value - 6) ** 2 for value in config.values())


def apart(one, other):
    return {name: one[name] - other[name] for name in one if one[name] != other[name]}


def from_middle(name, cost=bowl, space=CUBE, **settings):
    driver = Driver(name, space, cost, **settings)
    driver.tell(MIDDLE, "baseline")
    return driver


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=pytest.mark.slow) if n in ("auto", "model") else n for n in LEARNERS],
)
def test_it_beats_random_on_a_bowl(name):
    def score(name):
        return mean(min(map(bowl, Driver(name, CUBE, bowl, seed).run(120))) for seed in range(4))

    assert score(name) < 0.7 * score("random")


@pytest.mark.parametrize("name", LEARNERS)
def test_it_builds_on_what_an_earlier_run_found(name):
    driver, rng = Driver(name, CUBE, bowl), Random(1)
    for _ in range(80):
        driver.tell(CUBE.draw(rng))
    usual = mean(map(bowl, driver.tried.values()))
    assert mean(map(bowl, driver.run(100)[80:])) < 0.7 * usual


def test_greedy_tries_three_neighbours_for_ten_rounds_and_restarts():
    driver = from_middle("greedy")
    driver.run(40, ahead=16)
    current = MIDDLE
    for batch in driver.batches[:10]:
        assert [sum(map(abs, apart(config, current).values())) for config in batch] == [1, 1, 1]
        current = min([current, *batch], key=bowl)
    (restart,) = driver.batches[10]
    assert len(apart(restart, current)) > 2


def test_greedy_moves_up_to_its_distance():
    tried = from_middle("greedy", distance=2, neighbours=500).run(85, ahead=500)
    assert Counter(sum(map(abs, apart(c, MIDDLE).values())) for c in tried) == {0: 1, 1: 12, 2: 72}


@pytest.mark.parametrize(("name", "branches"), [("sequential", 9), ("downsampled", 2)])
def test_knobs_are_settled_in_turn(name, branches):
    driver, current = from_middle(name), MIDDLE
    driver.run(1 + 6 * branches, ahead=16)
    for knob, batch in zip("ABCDEF", driver.batches, strict=True):
        assert [list(apart(config, current)) for config in batch] == [[knob]] * branches
        current = min([current, *batch], key=bowl)


def test_a_value_that_breaks_a_rule_changes_later_knobs_too():
    driver = from_middle("sequential", space=space_of(CUBE.knobs, "A == D"))
    assert [set(apart(config, MIDDLE)) for config in driver.run(10)[1:]] == [{"A", "D"}] * 9


def test_round_robin_continues_when_one_kind_runs_out():
    assert "".join(islice(round_robin(map(iter, ["aaaaaa", "b", "", "ccc"])), 8)) == "abcacaca"


def test_the_beams_menu_is_filtered_before_its_cap():
    space = space_of(CUBE.knobs | {"F": [4, 5]})
    driver = from_middle(
        "beam", space=space, width=1, cap=5, banned=lambda c: c["A"] * c["B"] != 16
    )
    driver.run(6, ahead=16)
    moves = [sorted(apart(config, MIDDLE).values()) for config in driver.batches[0]]
    assert len(moves) == 5
    assert all(kind in moves for kind in ([1], [-1], [-1, 1]))
    assert any(config["F"] == 5 for config in driver.batches[0])


def test_evolve_breeds_generations_of_16_from_what_works():
    space = space_of({name: Steps(0, 10**6, 1) for name in "ABCDEF"})
    driver = Driver("evolve", space, lambda config: config["A"] + 1 if config["B"] % 2 else None)
    tried = driver.run(120, ahead=99)
    assert [len(batch) for batch in driver.batches[-4:-1]] == [16] * 3
    wrong = [config for config in tried[:8] if not driver.cost(config)]
    genes = {(name, config[name]) for config in wrong for name in config}
    assert wrong and not any(genes & set(child.items()) for child in tried[8:])


def test_a_parent_that_is_found_wrong_breeds_no_more():
    space = space_of({name: Steps(0, 10**6, 1) for name in "ABCDEF"})
    driver = Driver("evolve", space, lambda config: config["A"] + 1)
    best = min(driver.run(8), key=driver.cost)
    driver.ask()
    driver.strategy.tell(Result(best, None))
    assert not any(set(driver.ask().items()) & set(best.items()) for _ in range(15))


def test_anneal_takes_a_loss_when_hot_and_not_when_cold():
    def strayed(temperature):
        driver = from_middle("anneal", lambda c: 1 + 0.1 * (c != MIDDLE), temperature=temperature)
        return mean(len(apart(config, MIDDLE)) for config in driver.run(30)[10:])

    assert strayed(1e-4) < 3 < strayed(10.0)


def test_the_trees_reward_is_the_gain_over_the_baseline():
    driver = Driver("mcts", space_of({"A": [1, 2], "B": ["x", "y"]}), None)
    results = (2, "x", 6.0, ""), (1, "x", 8.0, "baseline"), (2, "y", 2.0, ""), (1, "y", None, "")
    for a, b, cost, origin in results:
        driver.strategy.tell(Result({"A": a, "B": b}, cost, origin=origin))
    text = driver.strategy.graphviz("top")
    assert "A=2\\nbest 0.750, mean 0.500\\nvisits 2" in text
    assert "A=1\\nbest 0.000, mean -0.500\\nvisits 2" in text


def test_rollouts_are_bounded_batches():
    driver = from_middle("mcts", rollouts=3)
    driver.run(31, ahead=16)
    assert {len(batch) for batch in driver.batches} == {3}


@pytest.mark.slow
def test_the_model_learns_where_configs_fail():
    def cost(config):
        return None if config["A"] + config["B"] > 7 else 1 + Random(str(config)).random()

    def failed(name):
        runs = (Driver(name, CUBE, cost, seed).run(80)[30:] for seed in range(3))
        return mean(cost(config) is None for tried in runs for config in tried)

    assert failed("model") < 0.4 * failed("random")


def test_the_model_finds_an_optimum_that_is_no_power_of_two():
    space = space_of({"A": Steps(1, 5000, 1), "B": range(1, 25), "C": list("pqrs")})

    def cost(c):
        return 1 + abs(c["A"] / 1500 - 1) + abs(c["B"] / 11 - 1) + 0.5 * (c["C"] != "r")

    assert min(map(cost, Driver("model", space, cost).run(80))) < 1.05


def test_the_model_keeps_its_batches_small_until_it_knows_more():
    driver = Driver("model", CUBE, bowl)
    driver.run(90, ahead=16)
    sizes = [len(batch) for batch in driver.batches]
    assert sizes[:8] == [4] * 8 and max(sizes) >= 9


@pytest.mark.slow
def test_the_model_still_leads_to_the_best_among_thousands_of_results():
    driver, rng = Driver("model", CUBE, bowl), Random(0)
    for _ in range(3000):
        driver.tell(CUBE.draw(rng))
    assert min(map(bowl, driver.tried.values())) > 1
    assert min(map(bowl, driver.run(len(driver.tried) + 25))) == 1


@pytest.mark.parametrize(
    ("gains", "seconds", "favourite"),
    [
        ((0.01, 0), (1, 1), "random"),
        ((0, 0.01), (1, 1), "exhaustive"),
        ((0.02, 0.01), (20, 1), "exhaustive"),
    ],
)
def test_auto_favours_what_has_lately_gained_per_second(gains, seconds, favourite):
    members = "random", "exhaustive"
    driver = Driver("auto", CUBE, None, members=",".join(members), others=0.5)
    cost, rng = 1, Random(0)
    for phase in gains[::-1], gains:
        for _ in range(40):
            for member, gain, took_s in zip(members, phase, seconds, strict=True):
                cost *= 1 - gain
                driver.strategy.tell(Result(CUBE.draw(rng), cost, took_s, member))
    turns = Counter(driver.ask() and driver.strategy.proposer for _ in range(300))
    assert 200 < turns[favourite] < 300
