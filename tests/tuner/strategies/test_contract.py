"""What every strategy of the roster promises."""

from random import Random
from statistics import mean

import pytest

from tuner.config import key_of
from tuner.space.expression import Expression
from tuner.space.region import Region
from tuner.space.space import Space
from tuner.strategies import ROSTER

KNOBS = {"A": [1, 2, 4, 8], "B": [1, 2, 4, 8], "C": ["x", "y", "z"], "D": [False, True]}
SPACE = Space(KNOBS, [Expression("B <= A", KNOBS, "rule")], {})

every_strategy = pytest.mark.parametrize("name", ROSTER)


def drive(name, cost, space=SPACE, seed=0, budget=1000, delay=0, closed=lambda config: False):
    strategy, tried, late = ROSTER[name](Random(seed)), {}, []
    region = Region(space, lambda config: key_of(config) not in tried and not closed(config))
    while len(tried) < budget and (config := strategy.ask(region)) is not None:
        assert config in region
        tried[key_of(config)] = config
        late.append(config)
        if len(late) > delay:
            while late:
                strategy.tell(late[-1], cost(late.pop()))
    return list(tried.values())


@every_strategy
@pytest.mark.parametrize("delay", [0, 7])
@pytest.mark.parametrize("cost", [lambda c: c["A"] / c["B"], lambda c: None], ids=["ok", "failing"])
def test_the_space_is_exhausted_without_a_repeat(name, delay, cost):
    assert len(drive(name, cost, delay=delay)) == 60


@every_strategy
def test_one_seed_gives_one_order(name):
    assert drive(name, lambda c: c["A"], seed=3) == drive(name, lambda c: c["A"], seed=3)


@every_strategy
def test_closed_configs_are_never_proposed(name):
    tried = drive(name, lambda c: 1 / c["A"], closed=lambda c: c["A"] == 8)
    assert len(tried) == 36


@every_strategy
def test_a_basin_is_searched_with_what_was_learnt_outside_it(name):
    strategy = ROSTER[name](Random(0))
    for config in SPACE.narrowed({"A": 8}).walk():
        strategy.tell(config, config["B"])
    assert strategy.ask(Region(SPACE.narrowed({"A": 2}), lambda config: True))["A"] == 2


def test_evolve_beats_random_on_a_bowl():
    space = Space({name: list(range(10)) for name in "ABCDEF"}, [], {})

    def bowl(config):
        return 1 + sum((value - 6) ** 2 for value in config.values())

    def score(name):
        return mean(min(map(bowl, drive(name, bowl, space, seed, 150))) for seed in range(10))

    assert score("evolve") < 0.5 * score("random")
