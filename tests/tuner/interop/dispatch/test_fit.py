"""Choosing configs, learning the rule, and which cells and samples are asked for."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest

from tuner.core.errors import TuningError
from tuner.interop.dispatch.fit import costs_with, folds_of, held_out_scores, learn, scores_of
from tuner.interop.dispatch.rule import Chooser, Goal, Node, Rule, Variant
from tuner.interop.dispatch.samples import samples_of
from tuner.interop.dispatch.table import Table, legal_at, select
from tuner.interop.dispatch.wanted import (
    MAX_SHAPES,
    complete_columns,
    shapes_to_measure,
    wanted_cells,
)


def table_of(sizes, costs, calls=None, require=()):
    sizes, costs = np.array(sizes).reshape(len(costs), -1), np.array(costs, float)
    names, needs = ["M", "N", "T"][: sizes.shape[1]], dict(require)
    variants = [Variant({"B": at}, needs.get(at, [])) for at in range(costs.shape[1])]
    legal = legal_at(sizes, names, variants)
    costs = np.where(legal, costs, np.inf)
    calls = np.ones(len(costs)) if calls is None else np.array(calls, float)
    reach = legal_at(sizes + 1, names, variants)
    return Table(names, sizes, calls, costs.min(axis=1), variants, costs, legal, reach)


def tiles(sizes, count=6):
    """Config B is best where M is 4 ** B."""
    return table_of(sizes, 1 + np.abs(np.log2(sizes)[:, None] / 2 - np.arange(count)) / 2)


def chosen(rule, **shape):
    config = Chooser(rule).config(shape)
    return config and config["B"]


@pytest.mark.parametrize(("calls", "best"), [([1, 1], 1), ([1000, 1], 0)])
def test_one_config_is_the_one_with_the_least_workload_time(calls, best):
    rule = learn(table_of([8, 800], [[1, 3], [200, 100]], calls), Goal(1))
    assert [each.config for each in rule.variants] == [{"B": best}]


@pytest.mark.parametrize("seed", range(10))
def test_a_few_configs_are_nearly_as_good_as_any_few(seed):
    table = table_of(range(1, 21), np.random.default_rng(seed).uniform(1, 3, (20, 9)))
    ratios = {
        each: table.workload_ratio(table.costs[:, each].min(axis=1))
        for each in combinations(range(9), 3)
    }
    assert ratios[tuple(sorted(select(table, 3)))] < 1.02 * min(ratios.values())


def test_within_keeps_the_fewest_configs_that_are_enough():
    table = tiles(2 ** np.arange(11))
    rule = learn(table, Goal(64, 1.2))
    fewer = learn(table, Goal(len(rule.variants) - 1))
    ratios = [table.workload_ratio(costs_with(each, table)) for each in (rule, fewer)]
    assert ratios[0] <= 1.2 < ratios[1]


def test_the_rule_holds_between_the_tuned_shapes():
    rule = learn(tiles(4 ** np.arange(6)), Goal())
    assert [chosen(rule, M=m) for m in (1, 5, 13, 20, 50, 300, 900, 10**6)] == [
        0,
        1,
        2,
        2,
        3,
        4,
        5,
        5,
    ]


def test_between_two_shapes_the_config_that_loses_less_reaches_further():
    costs = [[1, 1.05]] * 4 + [[3, 1]] * 4
    rule = learn(table_of([2, 4, 8, 16, 1024, 2048, 4096, 8192], costs), Goal())
    assert [chosen(rule, M=m) for m in (8, 100)] == [0, 1]


def test_it_learns_from_a_product_of_sizes_and_from_divisibility():
    sizes = list(product([16, 35, 64, 99, 256, 515, 1024], [4, 16, 64, 256, 1024]))
    costs = [[1 + (m % 16 > 0), 3 if m * n > 9000 else 0.5, 1.5] for m, n in sizes]
    rule = learn(table_of(sizes, costs), Goal())
    shapes = (512, 512), (333, 512), (48, 8), (512, 5)
    assert [chosen(rule, M=m, N=n) for m, n in shapes] == [0, 2, 1, 1]


def test_a_fallback_is_kept_for_ragged_shapes_although_it_wins_nowhere():
    table = table_of([16, 32, 64], [[1, 2]] * 3, require={0: ["M % 16 == 0"]})
    assert [chosen(learn(table, Goal(2)), M=m) for m in (48, 49)] == [0, 1]
    assert chosen(learn(table, Goal(1)), M=49) is None


def test_a_config_is_never_chosen_where_it_failed():
    rule = learn(
        table_of(range(1, 10), [[np.inf if m == 5 else 1, 9] for m in range(1, 10)]), Goal()
    )
    assert [chosen(rule, M=m) for m in (1, 5, 9)] == [0, 1, 0]


def test_too_few_configs_for_every_shape_says_how_many_it_takes():
    with pytest.raises(TuningError, match=r"leaves 1 without .* such as M=.*--configs 3 or more"):
        learn(table_of([1, 2, 3], np.where(np.eye(3), 1, np.inf)), Goal(2))


def test_a_held_out_shapes_times_have_no_part_in_its_choice():
    costs = np.random.default_rng(0).permuted([[1, 2]] * 20, axis=1)
    folds = folds_of(table := table_of(range(1, 21), costs))
    swapped = table_of(range(1, 21), np.where(folds[:, None] == 0, 3 - costs, costs))
    before, after = (held_out_scores(each, 2, folds)[folds == 0] for each in (table, swapped))
    assert list(before + after) == [1.5] * 4


def test_the_scores_name_the_odd_shape_and_the_gain_of_one_more_config():
    table = table_of(range(1, 11), [[1, 2]] * 6 + [[4, 1]] + [[1, 2]] * 3)
    scores = scores_of(learn(table, Goal(1)), table)
    assert (scores.worst_shape, scores.worst) == ({"M": 7}, 0.25)
    assert [scores.workload, scores.one_more] == pytest.approx([1.3, 3 / 13])


def test_the_layouts_of_one_size_share_a_fold():
    sizes = list(product([8, 16, 32], [8, 16, 32, 64], [0, 1]))
    folds = folds_of(table_of(sizes, np.ones((len(sizes), 1))))
    assert (folds[::2] == folds[1::2]).all()
    assert set(folds) == set(range(5))


def test_a_part_of_the_cells_is_enough_for_a_good_rule():
    whole = tiles(np.unique(np.geomspace(1, 4**5, 30).astype(int)), count=40)
    known = np.zeros(whole.costs.shape, bool)
    known[:, 7] = True  # Every shape has tried one poor config.
    while True:
        costs = np.where(known, whole.costs, np.nan)
        table = replace(whole, costs=costs, best=np.nanmin(costs, axis=1))
        if not (wanted := wanted_cells(table, Goal(6))).any():
            break
        assert not (wanted & known).any()
        known |= wanted
    rule = learn(table.columns(complete_columns(table)), Goal(6))
    assert known.mean() < 0.4
    assert (whole.best / costs_with(rule, whole)).mean() > 0.97


def test_of_very_many_shapes_it_measures_the_heaviest_and_the_unusual():
    sizes = np.array([[1], *([1000 + at] for at in range(999))])
    rows = shapes_to_measure(sizes, np.arange(1000.0))
    assert len(set(rows)) == MAX_SHAPES
    assert {0, *range(950, 1000)} <= set(rows)


def test_samples_are_untuned_ragged_where_they_may_be_and_sent_to_their_config():
    variants = [Variant({"B": 0}), Variant({"B": 1}, ["M % 16 == 0"])]
    nodes = [Node([], ["M"], 100, 0, 1, 2), Node([0]), Node([1])]
    chooser = Chooser(Rule(["M", "T"], variants, nodes, [[64, 1], [512, 1]]))
    samples = samples_of(chooser, {"M"}, lambda shape: shape["M"] != 63, 4)
    assert [list(map(chooser.index, own)) for own in samples] == [[0] * 4, [1] * 4]
    assert (samples[0][0]["M"] % 2, samples[1][0]["M"] % 32) == (1, 16)
    assert all(s["M"] not in (63, 64, 512) and s["T"] == 1 for own in samples for s in own)
