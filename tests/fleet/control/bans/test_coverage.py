from random import Random

from fleet.control.bans.coverage import BanCounter
from fleet.control.bans.scope import allowed
from tests.tuner.space.test_tree import RULES, random_spaces
from tuner.space.expression import Expression
from tuner.space.space import Space


def test_counts_agree_with_checking_each_config_at_each_shape(monkeypatch):
    monkeypatch.setattr("fleet.control.bans.coverage.COUNTING_S", 1e9)
    partly = 0
    for seed in range(30):
        (first, _), counter = random_spaces(rng := Random(seed)), BanCounter(rng.choice([2, 9]))
        for size in 3, 30, 3:
            space = Space(first.knobs, first.rules, {"N": size}, first.when)
            names = dict(zip("abc", rng.sample("ABCD", 3), strict=True))
            text = " and ".join(f"({each.format(**names, n=20)})" for each in rng.sample(RULES, 2))
            count = counter.coverage(space, Expression(text, "ABCDN", ""))
            is_left = list(map(allowed(space, [text]).__contains__, space.walk()))
            total, left = len(is_left), sum(is_left)
            assert (count.closed, count.total, count.leaves_none) == (total - left, total, not left)
            partly += 0 < left < total
    assert partly > 10


def test_shapes_with_the_same_active_knobs_share_one_list(monkeypatch):
    monkeypatch.setattr("fleet.control.bans.coverage.COUNTING_S", 1e9)
    walked, walk = [], Space.walk
    monkeypatch.setattr(Space, "walk", lambda s, **k: walked.append(s.shape) or walk(s, **k))
    knobs, counter = {"A": [1, 2], "B": [1, 2, 3]}, BanCounter(40)
    when, where = {"B": Expression("N > 12 * A", "AN", "")}, Expression("B == 3", "B", "")
    counts = [counter.coverage(Space(knobs, [], {"N": n}, when), where) for n in range(1, 41)]
    assert [(c.closed, c.total) for c in counts] == [(0, 2)] * 12 + [(1, 4)] * 12 + [(2, 6)] * 16
    assert walked == [{"N": 1}, {"N": 13}, {"N": 25}]
