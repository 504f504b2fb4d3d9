import math
from collections import Counter
from random import Random

import pytest

from tuner.strategies.uct import Uct


def arms(path):
    return [] if path else ["a", "b"]


def tree_of(rewards, seed=0, **options):
    tree = Uct(arms, Random(seed), **options)
    for arm, found in rewards.items():
        for reward in found:
            tree.back_up((arm,), reward)
    return tree


def test_the_score_is_the_mean_plus_c_root_2_ln_n_over_n():
    tree = tree_of({"a": [1, 0.5, 0.5, 1], "b": [0.25]})
    even = (0.75 - 0.25) / (math.sqrt(2 * math.log(5)) - math.sqrt(2 * math.log(5) / 4))
    assert (tree.select(0.999 * even), tree.select(1.001 * even)) == (("a",), ("b",))


def test_worth_may_be_the_best_reward():
    rewards = {"a": [0.6, 0.6], "b": [0, 1]}
    assert tree_of(rewards).select(0) == ("a",)
    assert tree_of(rewards, worth=lambda node: node.best).select(0) == ("b",)


def test_an_untried_action_is_expanded_first():
    assert tree_of({"a": [9]}).select(0) == ("b",)


def test_nan_rewards_are_dropped():
    root = tree_of({"a": [1, math.nan], "b": [math.nan]}).root
    assert (root.visits, root.mean, list(root.children)) == (1, 1, ["a"])


def test_ties_are_broken_at_random():
    picks = Counter(tree_of({"a": [1], "b": [1]}, seed).select(1) for seed in range(200))
    assert 70 < picks["a",] < 130


@pytest.mark.parametrize("seed", range(5))
def test_it_finds_the_best_of_4096_paths_in_far_fewer_rounds(seed):
    secret = (2, 0, 3, 1, 1, 2)
    tree = Uct(lambda path: range(4 * (len(path) < 6)), Random(seed))
    assert tree.search(lambda path: sum(map(int.__eq__, path, secret)) / 6, 800, c=0.2) == secret


def test_graphviz_quotes_its_labels():
    text = tree_of({"a": [1, 0], "b": [0.25]}).graphviz(lambda path: f'"{len(path)}\\')
    assert 'n_1 [label="\\"1\\\\\\nbest 0.250, mean 0.250\\nvisits 1"];' in text
    assert text.startswith("digraph") and text.count("->") == 2
