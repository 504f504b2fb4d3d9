from collections import Counter
from itertools import product
from random import Random

import pytest

from tuner.config import key_of
from tuner.errors import InputError
from tuner.space import space as space_module
from tuner.space.expression import Expression
from tuner.space.region import Region
from tuner.space.space import Space


def space_of(knobs, *rules, shape=None):
    shape = shape or {}
    return Space(knobs, [Expression(rule, [*knobs, *shape], "rule") for rule in rules], shape)


@pytest.mark.parametrize("seed", range(60))
def test_the_walk_gives_exactly_the_legal_configs(seed):
    rng = Random(seed)
    knobs = {name: rng.sample(range(6), rng.randint(1, 4)) for name in "ABCDE"}
    forms = ["{} <= {}", "{} % {} == 0", "{} + {} != N", "{} * {} < 9", "{} > 0"]
    rules = [rng.choice(forms).format(*rng.sample("ABCDE", 2)) for _ in range(rng.randint(0, 4))]
    space = space_of(knobs, *rules, shape={"N": 5})
    every = (dict(zip(knobs, values, strict=True)) for values in product(*knobs.values()))
    legal = [config for config in every if config in space]
    assert list(space.walk()) == legal
    assert sorted(map(key_of, space.walk(rng))) == sorted(map(key_of, legal))


def test_a_space_of_10_to_the_12_is_never_enumerated():
    knobs = {f"K{i}": list(range(10)) for i in range(12)}
    space = space_of(knobs, "K0 == 9 and K11 == 9", "K1 + K10 == 18", "K2 * K9 == 81")
    assert next(space.walk())["K0"] == 9
    assert Region(space, lambda config: True).sample(Random(0)) in space
    assert space.count_up_to(100) == 100
    assert space_of(knobs, "K11 > 9").count_up_to(1) == 0


def test_rules_that_no_walk_can_meet_are_named(monkeypatch):
    monkeypatch.setattr(space_module, "MAX_DEAD_ENDS", 1000)
    knobs = {f"K{i}": list(range(10)) for i in range(12)}
    with pytest.raises(InputError, match="refuse 1,000 choices in a row"):
        next(space_of(knobs, " + ".join(knobs) + " < 0").walk())


def test_membership_tells_true_from_1():
    space = space_of({"A": [1, 2]})
    assert {"A": 1} in space
    assert all(config not in space for config in ({"A": True}, {"A": 1.0}, {}, {"A": 1, "B": 1}))


def test_samples_are_uniform_over_the_legal_configs():
    region = Region(space_of({"A": [1, 4], "B": [1, 2, 3, 4]}, "B <= A"), lambda config: True)
    rng = Random(0)
    counts = Counter(key_of(region.sample(rng)) for _ in range(5000))
    assert len(counts) == 5
    assert all(850 < count < 1150 for count in counts.values())
