"""One model of a task over shapes, configs and devices. It says what each shape can still gain.

Each fit covers one neighbourhood of shapes and a bounded number of their results. So its time does
not depend on the size of the workload.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from random import Random

import numpy as np

from tuner.core.config import Config, Shape
from tuner.core.thread_pools import thread_pools
from tuner.space.space import Space
from tuner.strategies.model.grid import INACTIVE, Floats, Grid, Rows
from tuner.strategies.model.joint import Data, JointProcess
from tuner.strategies.model.process import Features

NEIGHBOURS = 48
MAX_RESULTS = 360
FOCUS_SHARE = 3
# Slow configs say little about fast ones, so a log ratio to the best is compressed beyond this.
COMPRESSION = 0.3
FAILURE_LOG_RATIO = 1.0
# Before anything is measured, a shape's cost is taken to grow as this power of each size.
GROWTH = 0.5

# A space of up to this many configs is listed whole. A larger one is sampled.
POOL = 400
DRAWS = 16
KEPT_OF_POOL = 60
LEADERS = 5
NEAR_LEADERS = 200
# For each shape: the candidates with the best means, and random others, whose gain is computed.
BEST_MEANS = 24
AT_RANDOM = 8
MAX_CHECKS = 60
MAX_REMEMBERED = 600

# The gain that a shape's first trial is credited with.
FIRST_GAIN = 0.2
MAX_OPTIMISM = 1.5
# Real kernels have outliers that no normal distribution expects. This share of a prediction's
# weight goes to a deviation that is so many times larger.
SURPRISE_SHARE = 0.05
SURPRISE_RATIO = 3.0
MIN_GAIN = 1e-6
SCENARIOS = 16


@dataclass(frozen=True)
class Forecast:
    """What trials at one shape are expected to find. Gains are shares of `cost`.

    `cost` is the best so far, or the predicted best if the shape is not `measured`. `gain` is that
    of the next trial, and `remaining` that of all further ones. `rows` are the candidates for the
    next trial, best first, and `promises` their worth beside the first's.
    """

    cost: float
    measured: bool
    gain: float
    remaining: float
    needs_build: bool
    rows: Rows
    promises: Floats


@dataclass(eq=False)
class Series:
    """The results of one shape on one device, by the bytes of each config's row."""

    columns: Floats
    device: int
    costs: dict[bytes, float | None] = field(default_factory=dict)

    @cached_property
    def size(self) -> float:
        """The binary logarithm of the product of the shape's sizes."""
        return float(self.columns.sum())


@dataclass(eq=False)
class Target:
    """A series to forecast, and the configs that it may try.

    `build_share` is the share of a trial's time that goes to building, if the config is not built.
    """

    series: Series
    space: Space
    build_share: float = 0.0
    fitted: dict[bytes, bytes | None] = field(default_factory=dict)
    """For each candidate that was checked: its row at this shape, or None if it is not legal."""


class WorkloadModel:
    """The model of the task whose knobs `space` has. `variables` are the task's shape variables."""

    def __init__(self, space: Space, variables: Sequence[str], rng: Random) -> None:
        self._grid = Grid(space)
        self._variables = variables
        self._rng = rng
        self._draws = np.random.default_rng(rng.getrandbits(64))
        self._devices: dict[object, int] = {}
        self._types: dict[str, int] = {}
        self._pool: dict[bytes, None] = {}
        self._listed: set[Series] = set()
        self._is_large = False
        self._fit: tuple[Features, JointProcess] | None = None

    def series(self, sizes: Shape, device: object) -> Series:
        """An empty series. Two with an equal `device` were measured alike."""
        numbers = np.array([self._number(sizes.get(name, 0)) for name in self._variables], float)
        columns = np.sign(numbers) * np.log2(1 + np.abs(numbers))
        return Series(columns, self._devices.setdefault(device, len(self._devices)))

    def _number(self, size: int | str) -> int:
        """Each element type is as far from the last as a size is from its double."""
        if isinstance(size, str):
            return self._types.setdefault(size, (1 << min(len(self._types), 8)) - 1)
        return size

    def add(self, series: Series, config: Config, cost: float | None) -> bool:
        """Returns whether it is news. A config with a value that the task now lacks is ignored."""
        knobs = self._grid.space.knobs
        own = {name: knobs[name].own(value) for name, value in config.items() if name in knobs}
        known = {name: value for name, value in own.items() if value is not None}
        if len(known) < len(own) or series.costs.get(row := self._bytes(known), -1) == cost:
            return False
        series.costs[row] = cost
        return True

    def nearest(self, focus: Series, among: Sequence[Series]) -> list[Series]:
        """Those that are most like the focus, by the learned weight of each shape variable."""
        if not among:
            return []
        gaps = np.abs(np.array([each.columns for each in among]) - focus.columns)
        apart = gaps @ self._fit[1].shape_rates if self._fit else gaps.sum(axis=1)
        return [among[at] for at in np.argsort(apart, kind="stable")[:NEIGHBOURS]]

    def configs(self, target: Target, forecast: Forecast) -> Iterator[tuple[Config, float]]:
        """The forecast's candidates that are legal and not yet tried, with their promises."""
        for row, promise in zip(forecast.rows, forecast.promises.tolist(), strict=True):
            if self._is_open(target, row.tobytes()):
                yield target.space.fitted(self._config(row.tobytes())), promise

    def forecast(
        self,
        targets: Sequence[Target],
        others: Sequence[Series],
        is_built: Callable[[Config], bool],
    ) -> list[Forecast]:
        """Fits to the targets' series and the others. It gives nothing if no result works.

        Earlier targets get more candidates near their best, and the first has more results fitted.
        """
        everyone = list(dict.fromkeys([*(each.series for each in targets), *others]))
        series, rows, log_costs = _fitted_results(everyone)
        if not rows or not self._grid.axes:
            return []
        tried = {row: at for at, row in enumerate(dict.fromkeys(rows))}
        bests = [self._best(target) for target in targets]
        candidates = self._candidates(targets[0], [row for row, _ in filter(None, bests)], tried)
        points = self._rows(candidates)
        if self._fit is None:
            features = Features(self._grid, points)
            self._fit = features, JointProcess(features.rates, len(self._variables))
        features, process = self._fit
        shapes = np.array([each.columns for each in everyone])
        growth = GROWTH * math.log(2) * shapes.sum(axis=1)
        data = Data(
            shapes,
            np.array([each.device for each in everyone]),
            features(self._rows(list(tried))),
            np.array(series),
            np.array([tried[row] for row in rows]),
            np.array(log_costs) - growth[series],
        )
        built = np.array([row in tried and is_built(self._config(row)) for row in candidates])
        # Idle BLAS threads would spin on the cores that are being timed.
        with thread_pools().limit(limits=1):
            prediction = process.fit(data).predict(np.arange(len(targets)), features(points))
            means = prediction.means + growth[: len(targets), None]
            columns = self._shortlists(targets, candidates, means)
            deviations = prediction.deviations(columns)
        means = np.take_along_axis(means, columns, axis=1)
        least = np.array([best[1] if best else math.nan for best in bests])
        scenarios = self._draws.standard_normal((SCENARIOS, 1, columns.shape[1]))
        scenarios[self._draws.random(scenarios.shape) < SURPRISE_SHARE] *= SURPRISE_RATIO
        costs, gains, remaining = _gains(least, means, deviations, scenarios)
        shares = np.array([target.build_share for target in targets])
        scores = gains * (1 - shares[:, None] * ~built[columns])
        forecasts = []
        for at, target in enumerate(targets):
            order = np.argsort(-scores[at], kind="stable")
            order = order[np.isfinite(means[at, order])]
            while len(order) and not self._is_open(target, candidates[columns[at, order[0]]]):
                order = order[1:]
            ranked, found = columns[at, order], len(order) > 0
            forecasts.append(
                Forecast(
                    cost=float(costs[at]),
                    measured=bests[at] is not None,
                    gain=float(gains[at, order[0]]) if found else MIN_GAIN,
                    remaining=float(remaining[at]),
                    needs_build=found and not built[ranked[0]],
                    rows=points[ranked].astype(np.int64),
                    promises=scores[at, order] / scores[at, order[:1]],
                )
            )
        return forecasts

    def _best(self, target: Target) -> tuple[bytes, float] | None:
        """The best result that is still legal: a ban may have closed better ones."""
        working = sorted((cost, row) for row, cost in target.series.costs.items() if cost)
        return next(((row, cost) for cost, row in working if self._at(target, row)), None)

    def _candidates(
        self, focus: Target, leaders: list[bytes], tried: dict[bytes, int]
    ) -> list[bytes]:
        """The configs that the neighbours tried, and others: all, or a sample and near the best."""
        space, grid, rng = focus.space, copy(self._grid), self._draws
        if not self._is_large and focus.series not in self._listed:
            self._listed.add(focus.series)
            listed = list(space.first(POOL + 1))
            self._is_large = len(listed) > POOL or len(self._pool) > POOL
            if not self._is_large:
                self._pool |= dict.fromkeys(map(self._bytes, listed))
        if not self._is_large:
            return list({**tried, **self._pool})
        count = DRAWS if len(self._pool) >= KEPT_OF_POOL else POOL
        drawn = (config for _ in range(count) if (config := space.draw(self._rng)) in space)
        self._pool = dict.fromkeys([*map(self._bytes, drawn), *list(self._pool)[:KEPT_OF_POOL]])
        near = [grid.power_draws(DRAWS, rng)]
        for row in self._rows(leaders[:LEADERS]):
            near += [grid.one_away(row, rng), grid.several_away(row, 2, DRAWS, rng)]
        grid.space = space
        moved = grid.fitted(rng.permutation(np.concatenate(near))[:NEAR_LEADERS], space, rng)
        return list({**tried, **self._pool, **dict.fromkeys(row.tobytes() for row in moved)})

    def _shortlists(
        self, targets: Sequence[Target], candidates: list[bytes], means: Floats
    ) -> Rows:
        """Each target's most promising columns. It sets the mean of a closed one to infinity."""
        column_of = {row: at for at, row in enumerate(candidates)}
        for target, own in zip(targets, means, strict=True):
            if len(target.fitted) > MAX_REMEMBERED:
                target.fitted.clear()
            costs = target.series.costs
            closed = [*costs, *(row for row, at in target.fitted.items() if not at or at in costs)]
            own[[column_of[row] for row in closed if row in column_of]] = math.inf
            for column in np.argsort(own)[:MAX_CHECKS].tolist():
                if self._is_open(target, candidates[column]):
                    break
                own[column] = math.inf
        ranks = np.argsort(np.argsort(means, axis=1), axis=1)
        later = BEST_MEANS + self._draws.random(means.shape) + np.isinf(means)
        order = np.argsort(np.where(ranks < BEST_MEANS, ranks, later), axis=1)
        return order[:, : BEST_MEANS + AT_RANDOM]

    def _is_open(self, target: Target, row: bytes) -> bool:
        return (at := self._at(target, row)) is not None and at not in target.series.costs

    def _at(self, target: Target, row: bytes) -> bytes | None:
        """The row without the knobs that are inactive at the target's shape. None if not legal."""
        if row not in target.fitted:
            config = self._config(row)
            fitted = target.space.fitted(config)
            legal = fitted.items() <= config.items() and fitted in target.space
            same = len(fitted) == len(config)
            target.fitted[row] = (row if same else self._bytes(fitted)) if legal else None
        return target.fitted[row]

    def _bytes(self, config: Config) -> bytes:
        return self._grid.rows([config]).tobytes() or b"-"

    def _rows(self, rows: Sequence[bytes]) -> Rows:
        return np.frombuffer(b"".join(rows), np.int64).reshape(len(rows), len(self._grid.axes))

    def _config(self, row: bytes) -> Config:
        grid, ranks = self._grid, np.frombuffer(row, np.int64).tolist()
        fixed = {name: values[0] for name, values in grid.space.knobs.items() if len(values) == 1}
        pairs = zip(grid.axes, ranks, strict=True)
        return fixed | {axis.name: axis.values[rank] for axis, rank in pairs if rank != INACTIVE}


def _fitted_results(everyone: Sequence[Series]) -> tuple[list[int], list[bytes], list[float]]:
    """The series, row and compressed log cost of about `MAX_RESULTS` results, shared equally."""
    lengths = np.array([len(each.costs) for each in everyone])
    caps = np.arange(1, MAX_RESULTS // FOCUS_SHARE)
    fitting = np.minimum(lengths, caps[:, None]).sum(axis=1) <= MAX_RESULTS
    cap = max(2, int(caps[fitting].max(initial=0)))
    series, rows, log_costs = [], [], []
    for index, each in enumerate(everyone):
        results = sorted(each.costs.items(), key=lambda result: result[1] or math.inf)
        if not (results and (best := results[0][1])):
            continue
        if len(results) > (most := cap if index else min(FOCUS_SHARE * cap, len(caps))):
            half = most // 2  # The best, and an even sample of the rest.
            spread = np.linspace(len(results) - 1, half, most - half, endpoint=False)
            results = results[:half] + [results[int(at)] for at in spread]
        for row, cost in results:
            ratio = math.log(cost / best) if cost else FAILURE_LOG_RATIO
            series.append(index)
            rows.append(row)
            log_costs.append(math.log(best) + COMPRESSION * math.log1p(ratio / COMPRESSION))
    return series, rows, log_costs


def _gains(
    least: Floats, means: Floats, deviations: Floats, scenarios: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each target's cost, each candidate's expected gain, and the gain of trying them all.

    `least` is NaN for a target that is not measured. Its first trial is its predicted best.
    """
    measured, means = ~np.isnan(least), np.minimum(means, 100)
    predicted = means.min(axis=1)
    log_best = np.where(measured, np.log(least), predicted)
    lead = log_best[:, None] - means
    gains = (1 - SURPRISE_SHARE) * _expected_excess(lead, deviations)
    gains += SURPRISE_SHARE * _expected_excess(lead, SURPRISE_RATIO * deviations)
    gains = np.where(
        measured[:, None], gains, FIRST_GAIN * np.exp(np.minimum(lead, 0) / FIRST_GAIN)
    )
    remaining = 1 - np.exp(-(lead + scenarios * deviations).max(axis=2).clip(0).mean(axis=0))
    optimism = np.minimum(deviations[:, 0], MAX_OPTIMISM)
    costs = np.where(measured, least, np.exp(np.minimum(predicted, 30) + optimism))
    return costs, np.clip(gains, MIN_GAIN * 1e-6, 1), remaining


def _expected_excess(mean: Floats, deviation: Floats) -> Floats:
    """The expectation of max(0, x) for a normal x, with a cubic logistic curve as its CDF."""
    z = np.clip(mean / deviation, -5, 5)
    below = 1 / (1 + np.exp(-1.5976 * z - 0.070566 * z**3))
    excess = mean * below + deviation * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    return np.asarray(np.where(z > -5, np.maximum(excess, 0), 0))
