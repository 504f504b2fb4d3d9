from collections import Counter
from itertools import product
from random import Random

import pytest

from tests.tuner.strategies.driver import space_of
from tuner.core.config import key_of
from tuner.core.errors import InputError
from tuner.space import space as module
from tuner.space.listed import ListedSpace
from tuner.space.space import Region
from tuner.space.values import Steps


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
    monkeypatch.setattr(module, "MAX_DEAD_ENDS", 1000)
    knobs = {f"K{i}": list(range(10)) for i in range(12)}
    with pytest.raises(InputError, match="refuse 1,000 choices in a row"):
        next(space_of(knobs, f"({' + '.join(knobs)}) % 7 == 9").walk())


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


@pytest.mark.parametrize("seed", range(300))
def test_bounds_and_conditions_lose_no_config(seed, monkeypatch):
    monkeypatch.setattr(module, "SHORT_RUN", 2)
    rng = Random(seed)
    pool = rng.choice([[-3, -1, 0, 1, 2, 5, 0.5, 7], [1, 2, 2.5, 4, 5, 7]])
    knobs = {name: sorted(rng.sample(pool, rng.randint(2, 5))) for name in rng.sample("ABCD", 4)}

    def number(depth):
        if depth == 0:
            return rng.choice(["A", "B", "C", "D", "N", "2", "-1"])
        forms = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "({} // {})", "({} % {})"]
        forms += [
            "min({}, {})",
            "ceil({} / 2)",
            "-{}",
            "({} or {})",
            "2 ** {}",
            "abs({})",
            "{} * {}",
            "({} < {})",
        ]
        return rng.choice(forms).format(number(depth - 1), number(rng.randrange(depth)))

    def truth():
        links = [rng.choice(["<", "<=", ">", ">=", "==", "!="]) for _ in range(2)]
        plain = f"{number(rng.randint(0, 2))} {links[0]} {number(1)}"
        forms = [f"{plain} {links[1]} {number(0)}", f"not {plain}", number(1), plain, plain]
        forms += [f"{number(1)} {word} [{number(0)}, 5]" for word in ("in", "not in")]
        forms += [f"{number(0)} * {number(0)} * {number(0)} == {rng.choice([5, 10, 14, 'N'])}"] * 2
        return rng.choice(forms)

    rules = [rng.choice(["{} and {}", "{} or {}", "{}"]).format(truth(), truth())]
    when = dict(rng.sample([("B", "A > 0"), ("C", "B != 1 or A < 0"), ("D", "N > 5")], seed % 3))
    space = space_of(knobs, *rules, shape={"N": 5}, **when)
    every = (dict(zip(knobs, values, strict=True)) for values in product(*knobs.values()))
    legal = sorted({key_of(c) for c in map(space.fitted, every) if c in space})
    assert sorted(map(key_of, space.walk())) == sorted(map(key_of, space.walk(rng))) == legal


@pytest.mark.parametrize(
    "rule", ["{sum} >= 115", "{sum} == 100", "{product} == 2 ** 36", "9e11 < {product} or K0 < 0"]
)
def test_a_rule_over_all_the_knobs_is_met_in_few_steps(rule, monkeypatch):
    monkeypatch.setattr(module, "MAX_DEAD_ENDS", 2000)
    knobs = {f"K{i}": [1, 2, 4, 8] if "**" in rule else range(1, 11) for i in range(12)}
    space = space_of(knobs, rule.format(sum=" + ".join(knobs), product=" * ".join(knobs)))
    assert next(space.walk()) in space and next(space.walk(Random(0))) in space


@pytest.mark.parametrize(
    "rule",
    [
        "A * B == 12288 and C % A == 0",
        "A * B * C == 720720",
        "abs(A + B + C - 25000) < 10",
        "A + B + C in [20000, 25000]",
        "(A + B + C) << 1 > 50000",
        "(A if C > 5000 else B) > 9000",
    ],
)
def test_usual_rules_over_long_ranges_are_met_in_few_steps(rule, monkeypatch):
    monkeypatch.setattr(module, "MAX_DEAD_ENDS", 4000)
    space = space_of(dict.fromkeys("ABC", Steps(1, 10000, 1)), rule)
    assert space.count_up_to(20) == 20
    assert all(Region(space, bool).sample(Random(seed)) in space for seed in range(10))


def test_divisors_are_found_in_a_long_range(monkeypatch):
    monkeypatch.setattr(module, "MAX_DEAD_ENDS", 20_000)
    space = space_of({"B": Steps(2, 10**9, 1)}, "N % B == 0", shape={"N": 1009 * 1013})
    assert [config["B"] for config in space.walk()] == [1009, 1013, 1009 * 1013]


def test_an_inactive_knob_has_no_value_and_its_rules_hold():
    space = space_of({"U": [1, 2, 4], "ON": [False, True]}, "U > 1", U="ON")
    assert list(space.walk()) == [{"ON": False}, {"U": 2, "ON": True}, {"U": 4, "ON": True}]
    assert all(config not in space for config in ({"ON": True}, {"U": 2, "ON": False}))


@pytest.mark.parametrize("rule", ["U > 1 and N > 1", "N > 1 and U > 1"])
def test_a_rule_that_fails_whatever_an_inactive_knob_is_fails(rule):
    space = space_of({"N": [1, 2], "U": [1, 2]}, rule, U="N > 9")
    assert list(space.walk()) == [{"N": 2}]


def test_steps_are_as_written():
    assert list(Steps(0, 0.5, 0.1)) == [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]
    assert list(Steps(-4, 5, 4)) == [-4, 0, 4]
    long = Steps(3, 10**18, 7)
    assert (long.place(long[10**16]), long[-1]) == (10**16, 999_999_999_999_999_995)
    assert all(value not in long for value in (4, 10.0, True, "3", -4, 10**18 + 2))
    assert Steps(0, 1, 0.1).place(0.7) == 7 and 0.1 + 0.2 not in Steps(0, 1, 0.1)


def test_a_listed_space_has_only_its_configs():
    configs = [{"A": 2, "B": "y"}, {"A": 1, "B": "x"}, {"A": 2, "B": "x"}]
    space = ListedSpace({"A": [1, 2], "B": ["x", "y"]}, configs, {})
    assert list(space.walk()) == sorted(configs, key=key_of)
    assert {"A": 1, "B": "y"} not in space
    basin = space.narrowed({"A": 2})
    assert (basin.count_up_to(9), configs[1] in basin, configs[0] in basin) == (2, False, True)
    assert Region(basin.narrowed({"A": 1}).narrowed({"B": "y"}), bool).sample(Random(0)) is None


@pytest.mark.parametrize("rule", ["B & (B - 1) == 0", "not (B - 1) & B"])
def test_powers_of_two_are_found_in_a_long_range(rule, monkeypatch):
    monkeypatch.setattr(module, "MAX_DEAD_ENDS", 100)
    found = [config["B"] for config in space_of({"B": Steps(-3, 2**40, 1)}, rule).walk()]
    assert found == [0, *(2**bits for bits in range(41))]


def test_knobs_may_depend_on_each_other_in_a_long_chain():
    knobs = {f"K{at}": [1, 2] for at in range(1100)}
    space = space_of(knobs, **{f"K{at}": f"K{at + 1} == 1" for at in range(1099)})
    assert (space.order, next(space.walk())) == ([*knobs][::-1], dict.fromkeys(knobs, 1))
