"""Which cells of a sparse table are worth measuring.

Missing cells are guessed only to decide that. A rule is learned from measured cells alone.
"""

from dataclasses import replace

import numpy as np

from tuner.interop.dispatch.fit import fewest
from tuner.interop.dispatch.rule import Goal
from tuner.interop.dispatch.table import Flags, Floats, Ints, Table, select
from tuner.interop.formats.results import in_rising_order
from tuner.interop.formats.sweep import INACTIVE

MAX_SHAPES = 200
NEIGHBOURS = 4
# For each config that is kept, this many are measured on every shape, and a few more.
POOL_RATIO, SPARE = 1.5, 2
# The guess for a config that was measured on no similar shape, and its weight against measurements.
PRIOR_SHARE, PRIOR_WEIGHT = 0.9, 0.1


def shapes_to_measure(sizes: Ints, weights: Floats) -> list[int]:
    """At most `MAX_SHAPES` rows: half for their time, and then each the farthest from those."""
    if len(sizes) <= MAX_SHAPES:
        return list(range(len(sizes)))
    points, rows = np.log2(1.0 + sizes), list[int]()
    heaviest, nearest = np.argsort(-weights, kind="stable"), np.full(len(sizes), np.inf)
    for at in range(MAX_SHAPES):
        rows.append(int(heaviest[at] if at < MAX_SHAPES // 2 else nearest.argmax()))
        nearest = np.minimum(nearest, np.abs(points - points[rows[-1]]).sum(axis=1))
    return sorted(rows)


def complete_columns(table: Table) -> list[int]:
    return [int(each) for each in np.flatnonzero(~np.isnan(table.costs).any(axis=0))]


def wanted_cells(table: Table, goal: Goal) -> Flags:
    """The cells to measure next. There is none once there is enough to choose from.

    It depends on the table alone, so twins agree, and a later run goes on where this one stopped.
    """
    missing = np.isnan(table.costs)
    if (wanted := missing & _near_the_best(table)).any():
        return wanted
    return missing & np.isin(np.arange(len(table.variants)), _promising_columns(table, goal))


def _near_the_best(table: Table) -> Flags:
    """For each shape, the legal configs that are most like its best.

    A workload gives its light shapes few trials, and they may want quite another config.
    """
    configs = [each.config for each in table.variants]
    knobs = list(dict.fromkeys(name for config in configs for name in config))
    places = np.zeros((len(configs), len(knobs)))
    for at, name in enumerate(knobs):
        rising = in_rising_order(values := [config.get(name, INACTIVE) for config in configs])
        places[:, at] = np.array(list(map(rising.index, values))) / max(1, len(rising) - 1)
    near = np.zeros(table.costs.shape, bool)
    for row, costs in enumerate(np.nan_to_num(table.costs, nan=np.inf, posinf=np.inf)):
        distances = np.abs(places - places[costs.argmin()]).sum(axis=1)
        order = np.argsort(distances, kind="stable")
        near[row, order[table.legal[row, order]][: 1 + NEIGHBOURS]] = True
    return near


def _promising_columns(table: Table, goal: Goal) -> list[int]:
    """Those that would be kept if the guesses were right, until enough are complete."""
    complete, guessed = complete_columns(table), replace(table, costs=_guessed_costs(table))
    count = fewest(guessed, goal)
    # One more than is kept, to tell what that would gain.
    best = dict.fromkeys([*select(guessed, count), *select(guessed, count + 1)])
    room = round(POOL_RATIO * count) + SPARE - len(complete)
    if complete and not _is_served(table.columns(complete), count) and _is_served(guessed, count):
        room = max(room, 1)
    return [column for column in best if column not in complete][: max(0, room)]


def _is_served(table: Table, count: int) -> bool:
    return bool(np.isfinite(table.costs[:, select(table, count)]).any(axis=1).all())


def _guessed_costs(table: Table) -> Floats:
    """Each missing cell is its config's mean share of the best speed, weighted by nearness."""
    points = np.log2(1.0 + table.sizes)
    distances = np.abs(points[:, None] - points).sum(axis=2)
    likeness = np.exp(-2 * distances / max(float(np.median(distances)), 1e-9))
    known = ~np.isnan(table.costs) & table.legal
    total = likeness @ np.where(known, table.shares, 0) + PRIOR_WEIGHT * PRIOR_SHARE
    shares = total / (likeness @ known + PRIOR_WEIGHT)
    return np.where(np.isnan(table.costs), table.best[:, None] / shares, table.costs)
