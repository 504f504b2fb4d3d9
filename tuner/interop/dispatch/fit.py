"""Learns a rule from a table, and scores it on shapes that it has not seen.

A model of the configs' speeds generalises better than a tree, but no person can read it. So it
labels many shapes near the tuned ones, and the tree learns from those.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tuner.core.activity import counting, doing
from tuner.core.errors import TuningError
from tuner.core.thread_pools import thread_pools
from tuner.interop.dispatch import MAX_CONFIGS
from tuner.interop.dispatch.rule import Chooser, Goal, Node, Rule, Scores, Use
from tuner.interop.dispatch.speeds import DIVISORS, Feature, SpeedModel, extents_of, features_of
from tuner.interop.dispatch.table import Floats, Ints, Table, legal_at, select
from tuner.interop.dispatch.tree import Examples, tree_of

MIN_SHAPES = 2
FOLDS = 5
NEIGHBOURS_A_SHAPE, MIN_NEIGHBOURS, MAX_NEIGHBOURS = 100, 1000, 24_000
SPREAD_OCTAVES, MOVED_SHARE = 1.2, 0.6
# The weight of the tuned shapes in the tree's examples: each alike, and by their workload time.
TUNED_WEIGHT, WORKLOAD_WEIGHT = 0.1, 0.1
# A leaf has to add this to the mean score, over the square root of the number of tuned shapes.
LEAF_COST = 0.0004


@doing("Fitting the rule")
def learn(table: Table, goal: Goal) -> Rule:
    """Raises `TuningError` if so few configs cannot serve every shape. No cost may be unknown."""
    for count in range(fewest(table, goal), goal.configs + 1):
        columns = select(table, count)
        _check_served(table, columns, count)
        rule = rule_for(table, columns)
        if goal.within is None or len(columns) < count:
            break
        if table.workload_ratio(costs_with(rule, table)) <= goal.within:
            break
    return rule


def fewest(table: Table, goal: Goal) -> int:
    """How many configs the goal needs, if each shape gets the best of them."""
    for count in range(1, goal.configs) if goal.within else ():
        costs = table.costs[:, columns := select(table, count)].min(axis=1)
        is_within = np.isfinite(costs).all() and table.workload_ratio(costs) <= (goal.within or 1)
        if is_within or len(columns) < count:
            return count
    return goal.configs


def _check_served(table: Table, columns: list[int], count: int) -> None:
    def unserved(columns: list[int]) -> Ints:
        return np.flatnonzero(np.isinf(table.costs[:, columns]).all(axis=1))

    if not len(rows := unserved(columns)):
        return
    more = (n for n in range(count + 1, MAX_CONFIGS + 1) if not len(unserved(select(table, n))))
    remedy = "Measure the same configs at every shape, or leave such shapes out."
    if needed := next(more, None):
        remedy = f"Give --configs {needed} or more, or tune a config that suits them all."
    what = "no one config is legal and works" if count == 1 else f"no {count} configs work"
    raise TuningError(
        f"{what} at every tuned shape. The best choice leaves {len(rows)} without a legal config, "
        f"such as {table.label(int(rows[0]))}. {remedy}"
    )


def rule_for(table: Table, columns: list[int]) -> Rule:
    """The rule among these columns. It has the best all-rounder first, as the first fallback."""
    means = table.shares.mean(axis=0)
    kept = table.columns(sorted(columns, key=lambda column: -means[column]))
    failed = np.isinf(kept.costs) & kept.legal
    variants = [
        replace(variant, failed=kept.sizes[own].tolist())
        for variant, own in zip(kept.variants, failed.T, strict=True)
    ]
    nodes = [Node([0])]
    if len(columns) > 1 and len(table.sizes) > 1:
        with thread_pools().limit(limits=1, user_api="blas"):
            nodes = tree_of(
                _examples_of(kept), table.variables, LEAF_COST / len(table.sizes) ** 0.5
            )
    sizes = table.sizes.tolist()
    return _trimmed(Rule(table.variables, variants, nodes, sizes, table.defaults, table.values))


def _trimmed(rule: Rule) -> Rule:
    """Without the variants that no shape can reach."""
    always = (at for at, each in enumerate(rule.variants) if each.is_always_legal)
    reached = set(range(1 + next(always, len(rule.variants) - 1)))
    leaves = (node.prefers for node in rule.nodes if not node.names)
    if all(any(rule.variants[at].is_always_legal for at in leaf) for leaf in leaves):
        reached = set()
    kept = sorted(reached.union(*(node.prefers for node in rule.nodes)))
    nodes = [replace(node, prefers=list(map(kept.index, node.prefers))) for node in rule.nodes]
    return replace(rule, variants=[rule.variants[at] for at in kept], nodes=nodes)


def _examples_of(table: Table) -> Examples:
    features, count = features_of(table), len(table.sizes)
    sizes = np.vstack([table.sizes, others := _neighbours(table, features)])
    values = np.stack([each.of(sizes) for each in features], axis=1)
    points = np.where([bool(each.divisors) for each in features], values, np.log2(1 + values))
    shares = SpeedModel(points[:count], table.shares, table.legal).predict(points)
    shares[:count] = np.where(table.legal, table.shares, shares[:count])
    weights = np.append(
        TUNED_WEIGHT / count + WORKLOAD_WEIGHT * table.weights,
        np.full(len(others), (1 - TUNED_WEIGHT - WORKLOAD_WEIGHT) / len(others)),
    )
    legal = np.vstack([table.legal, legal_at(others, table.variables, table.variants)])
    return Examples(features, values, shares, legal, weights)


def _neighbours(table: Table, features: list[Feature]) -> Ints:
    """Tuned shapes in which most sizes are replaced by others, within the tuned range.

    Where divisibility counts, a new size is as round as the tuned size that is nearest to it.
    """
    rng, tuned = np.random.default_rng(0), table.sizes
    count = min(max(NEIGHBOURS_A_SHAPE * len(tuned), MIN_NEIGHBOURS), MAX_NEIGHBOURS)
    shapes = tuned[np.arange(count) % len(tuned)]
    for at in extents_of(table):
        logs = np.log2(1.0 + (sizes := np.unique(tuned[:, at])))
        moved = np.log2(1.0 + shapes[:, at]) + rng.normal(0, SPREAD_OCTAVES, count)
        moved = moved.clip(logs[0], min(logs[-1], 62))
        nearest = sizes[np.searchsorted((logs[1:] + logs[:-1]) / 2, moved)]
        tells = any(each.divisors and each.variables == (at,) for each in features)
        steps = (nearest & -nearest).clip(1, DIVISORS[-1])
        multiples = np.rint((2**moved - 1) / steps).astype(np.int64).clip(1)
        new = steps * (multiples | (steps < DIVISORS[-1])) if tells else np.rint(2**moved - 1)
        shapes[:, at] = np.where(
            rng.random(count) < MOVED_SHARE, new.astype(np.int64), shapes[:, at]
        )
    return shapes


def _choices(rule: Rule, table: Table) -> list[int | None]:
    return list(map(Chooser(rule).index, map(table.shape, range(len(table.sizes)))))


def costs_with(rule: Rule, table: Table) -> Floats:
    """Each shape's cost with the rule's choice. It is infinite for a failure, or no choice."""
    columns = list(map(table.column_of, rule.variants))
    choices = enumerate(_choices(rule, table))
    return np.array(
        [np.inf if at is None else table.costs[row, columns[at]] for row, at in choices]
    )


def folds_of(table: Table, seed: int = 0) -> Ints:
    """Each shape's fold. Shapes that differ only in a layout or a type share one."""
    groups = np.arange(len(table.sizes))
    if extents := extents_of(table):
        groups = np.unique(table.sizes[:, extents], axis=0, return_inverse=True)[1].ravel()
    return np.asarray(np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % FOLDS)


def held_out_scores(
    table: Table, count: int, folds: Ints, between: Callable[[], None] = lambda: None
) -> Floats:
    """Each shape's score, by the configs and the rule that the other folds give."""
    scores = np.empty(len(folds))
    for fold in counting("Scoring on held-out shapes", np.unique(folds)):
        between()
        seen, unseen = table.rows(folds != fold), table.rows(folds == fold)
        scores[folds == fold] = unseen.best / costs_with(
            rule_for(seen, select(seen, count)), unseen
        )
    return scores


def scores_of(rule: Rule, table: Table, between: Callable[[], None] = lambda: None) -> Scores:
    """`between` is called before each fit, and may raise to stop."""
    count, costs = len(rule.variants), costs_with(rule, table)
    scores = held_out_scores(table, count, folds_of(table), between)
    ideal = table.costs[:, list(map(table.column_of, rule.variants))].min(axis=1)
    with_one = min(table.workload_ratio(np.minimum(ideal, own)) for own in table.costs.T)
    times = table.weights * costs / table.best
    choices = np.array(_choices(rule, table))
    return Scores(
        float(scores.mean()),
        float(np.percentile(scores, 5)),
        float(scores.min()),
        rule.as_written(table.shape(int(scores.argmin()))),
        table.workload_ratio(costs),
        1 - with_one / table.workload_ratio(ideal),
        [
            Use(int((choices == at).sum()), float(times[choices == at].sum() / times.sum()))
            for at in range(count)
        ],
    )
