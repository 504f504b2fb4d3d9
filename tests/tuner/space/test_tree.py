from collections import Counter
from itertools import product
from random import Random

import pytest

from tuner.core.config import key_of
from tuner.space import tree as module
from tuner.space.expression import Expression
from tuner.space.space import Space
from tuner.space.tree import BranchState, Tree
from tuner.space.values import Listed, Steps

RULES = [
    "{a} * {b} <= {n}", "{a} + {b} > {n} / 4", "{n} % {a} == 0", "{a} != {b}", "N > {n}",
    "{a} // {b} < 3 or {c} > 2", "{a} * {b} == {n}", "not ({a} in [1, 2, 4] and {b} > 3)",
    "max({a}, {b}) - {c} < N", "{n} / ({a} - {b}) > 0", "({a} if {c} > 2 else {b}) < 5",
]  # fmt: skip


def space_of(knobs, rules=(), when=None, shape=None):
    names = [*knobs, *(shape or {})]
    conditions = {name: Expression(text, names, "") for name, text in (when or {}).items()}
    return Space(knobs, [Expression(text, names, "") for text in rules], shape or {}, conditions)


def random_spaces(rng):
    """One with a menu for each knob, and one with its lattice."""
    names = rng.sample("ABCD", 4)
    lattice = {name: rng.sample(range(-2, 14), rng.choice([2, 3, 5])) for name in sorted(names)}
    lattice[rng.choice(names)] = list(range(rng.randint(0, 1), rng.randint(9, 24)))
    menu = {name: values[: len(values) - rng.randint(0, 1)] for name, values in lattice.items()}
    when = {
        name: f"{rng.choice([*names[:at], 'N'])} {rng.choice('<>')} {rng.randint(1, 8)}"
        for at, name in enumerate(names)
        if rng.random() < 0.3
    }
    rules = [
        text.format(**dict(zip("abc", rng.sample(names, 3), strict=True)), n=rng.randint(2, 48))
        for text in rng.sample(RULES, rng.randint(0, 3))
    ]
    shape = {"N": rng.randint(1, 40)}
    return space_of(menu, rules, when, shape), space_of(lattice, rules, when, shape)


def brute_force(space):
    every = (dict(zip(space.knobs, each, strict=True)) for each in product(*space.knobs.values()))
    return {tuple(config.items()): config for config in map(space.fitted, every)}


def leaves(tree, branch):
    if branch.state is BranchState.OPEN and branch.depth == len(tree.order):
        yield branch.decided
    for child in tree.children(branch):
        yield from leaves(tree, child)


def totals(tally):
    return sum((Counter({state: count}) for (state, _), count in tally.items()), Counter())


@pytest.mark.slow
def test_the_leaves_are_the_legal_set_and_the_counts_add_up():
    refuted = 0
    for seed in range(300):
        space, wide = random_spaces(Random(seed))
        every, tree = brute_force(space), Tree(space, wide.knobs)
        legal = sorted(key_of(config) for config in every.values() if config in space)
        assert sorted(map(key_of, leaves(tree, tree.root))) == legal, seed
        counts = [len(legal), len(every) - len(legal), len(brute_force(wide)) - len(every), 0]
        found = totals(tree.tally(tree.root))
        assert [found[state] for state in BranchState] == counts, seed
        refuted += 0 < len(legal) < len(every)
    assert refuted > 100


def test_a_box_is_refuted_at_its_best_corner_and_never_expanded():
    space = space_of({"A": Steps(1, 10**12, 1), "B": Steps(8, 10**12, 1)}, ["A * B <= 64"])
    tree = Tree(space)
    _, upper = tree.children(tree.root)
    assert (upper.state, upper.reason, list(tree.children(upper))) == (
        "refuted",
        "breaks A * B <= 64",
        [],
    )
    assert totals(tree.tally(tree.root))[BranchState.OPEN] == sum(64 // a - 7 for a in range(1, 9))


def test_knobs_that_unlock_others_are_decided_first():
    space = space_of({"A": [1, 2], "T": [4, 8], "ON": [False, True]}, when={"T": "ON"})
    tree = Tree(space, {"A": Listed([1, 2, 3])})
    off, _ = tree.children(tree.root)
    assert [(each.label, each.state) for each in tree.children(off)] == [
        ("A=1", "open"), ("A=2", "open"), ("A: 1 more", "excluded")
    ]  # fmt: skip


@pytest.mark.timeout(60)
def test_what_is_too_much_to_count_is_called_uncounted(monkeypatch):
    monkeypatch.setattr(module, "MAX_STEPS", 500)
    tree = Tree(space_of(dict.fromkeys("AB", Steps(1, 10**6, 1)), ["(A * B) % 7 == 3"]))
    counts = totals(tree.tally(tree.root))
    assert (sum(counts.values()), counts[BranchState.UNCOUNTED] > 10**11) == (10**12, True)


def test_many_switches_and_long_ranges_are_counted_or_called_uncounted(monkeypatch):
    monkeypatch.setattr(module, "MAX_STEPS", 1000)
    knobs = {f"S{at}": [False, True] for at in range(40)} | {f"T{at}": [1, 2] for at in range(40)}
    knobs |= {f"L{at}": Steps(1, 2**40, 1) for at in range(30)}
    rule = " + ".join(f"L{at}" for at in range(30)) + " > 30"
    tree = Tree(space_of(knobs, [rule], {f"T{at}": f"S{at}" for at in range(40)}))
    assert sum(tree.tally(tree.root).values()) == 3**40 * 2**1200


def test_a_rule_that_is_sure_to_hold_costs_no_more_branches(monkeypatch):
    monkeypatch.setattr(module, "MAX_STEPS", 100)
    knobs = dict.fromkeys("ABC", Steps(1, 1000, 1))
    tree = Tree(space_of(knobs, ["A * B * C < 2**31", "C <= 300"]))
    assert totals(tree.tally(tree.root)) == {"open": 3 * 10**8, "refuted": 7 * 10**8}


@pytest.mark.parametrize(
    "rule", ["8 / B > 0 or A > 0", "not (8 % B > 9 and A < 0)", "not 8 / B < A < 0"]
)
def test_a_rule_with_no_value_refutes_though_its_bounds_are_true(rule):
    tree = Tree(space_of({"A": [1, 2], "B": [0, 1, 2]}, [rule]))
    assert totals(tree.tally(tree.root)) == {"open": 4, "refuted": 2}
