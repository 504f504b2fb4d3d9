import numpy as np
import pytest

import tuner
from tests.recordings import BEST, KNOBS, LEGAL, time_of
from tuner.strategies.registry import BUILT_IN

RULE = "unroll <= tile + 1"


def value_of(config):
    return None if isinstance(time := time_of(config), str) else time


@pytest.mark.parametrize("strategy", BUILT_IN)
def test_each_legal_config_is_asked_once_with_several_pending(strategy):
    searcher, asked = tuner.Searcher(KNOBS, [RULE], strategy=strategy), []
    while batch := [config for _ in range(3) if (config := searcher.ask())]:
        asked += batch
        for config in reversed(batch):
            searcher.tell(config, value_of(config))
    assert len(asked) == len({tuple(config.items()) for config in asked}) == LEGAL
    assert (searcher.best, searcher.best_value) == (BEST, 2)


@pytest.mark.parametrize("sign", [1, -1])
def test_it_learns_in_either_direction_and_from_values_below_zero(sign):
    searcher = tuner.Searcher({"a": range(100), "b": np.arange(100)}, maximise=sign < 0)
    for _ in range(60):
        config = searcher.ask()
        searcher.tell(config, sign * (abs(config["a"] - 70) + abs(config["b"] - 20) - 30))
    assert sign * searcher.best_value <= -27


def test_a_seed_gives_one_order_and_what_was_told_unasked_is_not_asked():
    def order(seed):
        searcher = tuner.Searcher({"a": range(9)}, strategy="random", seed=seed)
        searcher.tell({"a": np.int64(4)}, float("nan"))
        assert searcher.best is None
        return [config["a"] for config in iter(searcher.ask, None)]

    assert order(1) == order(1) != order(2)
    assert sorted(order(1)) == [0, 1, 2, 3, 5, 6, 7, 8]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: tuner.Searcher({}), "knobs should be like"),
        (lambda: tuner.Searcher({"a": 4}), r"should be a list: \[4\]"),
        (lambda: tuner.Searcher({"BM": [1]}, ["bm > 0"]), "Did you mean 'BM'"),
        (lambda: tuner.Searcher({"a": [1]}, [lambda a: a]), "a rule is text"),
        (lambda: tuner.Searcher({"a": [1]}, "a > 1"), "no config meets"),
        (lambda: tuner.Searcher({"a": [1]}, strategy="Anneal"), "Did you mean 'anneal'"),
        (lambda: tuner.Searcher({"a": [1]}, settings=["x=1"]), "settings: should be like"),
        (lambda: tuner.Searcher({"a": [1]}).tell({"A": 1}, 1), "Did you mean 'a'"),
        (lambda: tuner.Searcher({"a": [1]}).tell({"a": 2}, 1), "a = 2 is not among"),
        (lambda: tuner.Searcher({"a": [1]}).tell({"a": 1}, "1"), "a number or None"),
        (lambda: tuner.Searcher({"a": [1, 2]}, "a < 2").tell({"a": 2}, 1), "breaks the rule"),
    ],
)
def test_bad_input_is_named(use, message):
    with pytest.raises(tuner.InputError, match=message):
        use()
