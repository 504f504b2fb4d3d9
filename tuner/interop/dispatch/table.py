"""The table of shapes by configs, and the choice of a few configs that serve all its shapes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from tuner.core.activity import checkpoint
from tuner.core.config import Shape, Value, key_of, label_of
from tuner.core.errors import InputError
from tuner.interop.dispatch.rule import Legality, Sizes, Variant
from tuner.interop.formats.sweep import Sweep, active
from tuner.interop.sweep_replay import Workload

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

MAX_CELLS = 20_000_000
# A shape that no config serves costs more than any slowness can.
MAX_RATIO, UNSERVED = 1e3, 1e6
# The share of the workload's time that it is worth to have a legal config for every ragged shape.
REACH_WEIGHT = 0.05
RAGGED_SHAPES = 64
SWAP_ROUNDS = 4
MIN_GAIN = 1e-6


@dataclass(frozen=True)
class Table:
    """One device's costs, with a row for each shape and a column for each variant.

    A cost is infinite where the config failed or is not `legal` by its conditions, and NaN where it
    was not measured. `best` has each shape's least cost, which may be of a config with no column.
    `reach` says where each is legal among some ragged shapes that were not tuned.
    `defaults` and `values` are as in `Rule`.
    """

    variables: list[str]
    sizes: Ints
    calls: Floats
    best: Floats
    variants: list[Variant]
    costs: Floats
    legal: Flags
    reach: Flags
    defaults: Shape = field(default_factory=dict)
    values: dict[str, list[Value]] = field(default_factory=dict)

    @property
    def shares(self) -> Floats:
        """Each shape's best cost over each cost: 1 for the best, and 0 for a failure."""
        return self.best[:, None] / self.costs

    @property
    def weights(self) -> Floats:
        """Each shape's part of the workload's time. If none is called, they count alike."""
        times = self.calls * self.best if self.calls.any() else np.ones(len(self.calls))
        return np.asarray(times / times.sum())

    def shape(self, row: int) -> Sizes:
        return dict(zip(self.variables, self.sizes[row].tolist(), strict=True))

    def label(self, row: int) -> str:
        shape = self.shape(row).items()
        given = {k: size for k, size in shape if self.defaults.get(k) != size}
        return label_of({k: self.values[k][n] if k in self.values else n for k, n in given.items()})

    def rows(self, which: Flags | Ints) -> "Table":
        parts = "sizes", "calls", "best", "costs", "legal"
        return replace(self, **{name: getattr(self, name)[which] for name in parts})

    def columns(self, which: Sequence[int]) -> "Table":
        kept = [self.variants[each] for each in which]
        parts = {name: getattr(self, name)[:, which] for name in ("costs", "legal", "reach")}
        return replace(self, variants=kept, **parts)

    def column_of(self, variant: Variant) -> int:
        return [key_of(each.config) for each in self.variants].index(key_of(variant.config))

    def workload_ratio(self, costs: Floats) -> float:
        """The workload's time with these costs of the shapes, over its time with their best."""
        called = (weights := self.weights) > 0
        return float(weights[called] @ (costs / self.best)[called])


def table_of_sweep(sweep: Sweep, workload: Workload = ()) -> Table:
    """A row that the sweep lacks counts as a failure. A shape that a workload lacks has no call."""
    recordings = list(sweep.recordings.values())
    configs = {id(m.config): m.config for each in recordings for m in each.measurements}
    if len(recordings) * len(configs) > MAX_CELLS:
        raise InputError(
            f"{sweep.path}: {len(recordings):,} shapes by {len(configs):,} configs are over "
            f"{MAX_CELLS:,} cells. Leave out the configs that are slow everywhere."
        )
    column = {identity: at for at, identity in enumerate(configs)}
    costs = np.full((len(recordings), len(configs)), np.inf)
    for row, recording in enumerate(recordings):
        for each in recording.measurements:
            costs[row, column[id(each.config)]] = each.time_ms or np.inf
    written = [sweep.as_written(each.shape) for each in recordings]
    values = {
        name: sorted({shape[name] for shape in written}, key=lambda v: (isinstance(v, str), v))
        for name in sweep.variables
        if sweep.written[name]
    }
    sizes = [[values[k].index(v) if k in values else v for k, v in s.items()] for s in written]
    called = {key_of(shape): calls for shape, calls in workload}
    return Table(
        sweep.variables,
        np.array(sizes, np.int64),
        np.array([called.get(key, 0.0) if workload else 1.0 for key in sweep.recordings]),
        costs.min(axis=1),
        [Variant(active(config)) for config in configs.values()],
        costs,
        np.ones(costs.shape, bool),
        np.ones((1, len(configs)), bool),
        values=values,
    )


def legal_at(sizes: Ints, variables: list[str], variants: Sequence[Variant]) -> Flags:
    legal = np.ones((len(sizes), len(variants)), bool)
    if bound := [at for at, each in enumerate(variants) if not each.is_always_legal]:
        distinct, places = np.unique(sizes, axis=0, return_inverse=True)
        shapes = [dict(zip(variables, each, strict=True)) for each in distinct.tolist()]
        for at in bound:
            allows = Legality(variants[at], variables).allows
            legal[:, at] = np.array(list(map(allows, shapes)))[places.ravel()]
    return legal


def ragged_sizes(sizes: Ints, is_extent: Sequence[bool]) -> Ints:
    """Some of these shapes, with each extent a little larger."""
    rng = np.random.default_rng(0)
    drawn = sizes[rng.integers(len(sizes), size=RAGGED_SHAPES)]
    return np.asarray(drawn + rng.integers(8, size=drawn.shape) * np.array(is_extent))


def select(table: Table, count: int) -> list[int]:
    """Up to `count` columns that serve every shape, with the least workload time.

    With several, the shapes' mean share of their best speed counts as much as that time, since a
    few large shapes would otherwise take all of them, and a fallback for ragged shapes counts a
    little. It is a greedy choice, improved by swaps.
    """
    ratios = np.minimum(table.costs / table.best[:, None], MAX_RATIO)
    ratios[np.isinf(table.costs)] = np.inf
    weights = table.weights

    def losses(beside: list[int]) -> Floats:
        """The loss with each column, beside these."""
        checkpoint()
        least = np.minimum(ratios, ratios[:, beside].min(axis=1, initial=np.inf)[:, None])
        loss = weights @ np.minimum(least, MAX_RATIO) + UNSERVED * np.isinf(least).sum(axis=0)
        reached = table.reach | table.reach[:, beside].any(axis=1, keepdims=True)
        loss -= REACH_WEIGHT * reached.mean(axis=0) if count > 1 else 0
        return np.asarray(loss - (1 / least).mean(axis=0) if count > 1 else loss)

    chosen: list[int] = []
    loss = np.inf
    while len(chosen) < count and (found := losses(chosen)).min() < loss - MIN_GAIN:
        chosen, loss = [*chosen, int(found.argmin())], found.min()
    for _ in range(SWAP_ROUNDS):
        before = loss
        for at in range(len(chosen)):
            if (found := losses(chosen[:at] + chosen[at + 1 :])).min() < loss - MIN_GAIN:
                chosen[at], loss = int(found.argmin()), found.min()
        if loss == before:
            break
    return chosen
