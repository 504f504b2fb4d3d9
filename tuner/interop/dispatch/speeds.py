"""Predicts each config's share of the best speed at any shape, by a Gaussian process."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from tuner.interop.dispatch.table import Flags, Floats, Ints, Table

DIVISORS = 2, 4, 8, 16, 32, 64, 128
MAX_PAIRED = 6
# Below this, a product is as exact in C's doubles as in Python's integers.
MAX_PRODUCT = 2.0**52
MAX_ROWS, MAX_ROWS_FOR_SCALES = 1200, 400
STEPS, STEP = 15, 0.3
# The medians of the prior. The scale is for all features together.
FIRST_SCALE, FIRST_NOISE = 0.3, 0.05


@dataclass(frozen=True)
class Feature:
    """The product of some variables or, with `divisors`, how many of those do not divide it."""

    variables: tuple[int, ...]
    divisors: tuple[int, ...] = ()

    def of(self, sizes: Ints) -> Floats:
        if self.divisors:
            ragged = sizes[:, self.variables] % np.array(self.divisors) != 0
            return np.asarray(ragged.sum(axis=1), float)
        return np.asarray(sizes[:, self.variables].astype(float).prod(axis=1))


def extents_of(table: Table) -> list[int]:
    """The variables that act as sizes. One with two values may be a layout or a type."""
    columns = zip(table.variables, table.sizes.T, strict=True)
    return [
        at
        for at, (name, sizes) in enumerate(columns)
        if name not in table.values and len(np.unique(sizes)) > 2
    ]


def features_of(table: Table) -> list[Feature]:
    """Each variable that varies, the products of sizes, and each size's divisibility."""
    extents = extents_of(table)
    varying = [(at,) for at, sizes in enumerate(table.sizes.T) if sizes.min() < sizes.max()]
    products: list[tuple[int, ...]] = list(combinations(extents[:MAX_PAIRED], 2))
    products += [tuple(extents)] if len(extents) > 2 else []
    largest = table.sizes.max(axis=0).astype(float)
    found = [Feature(each) for each in varying]
    found += [Feature(each) for each in products if largest[list(each)].prod() < MAX_PRODUCT]
    for at in extents:
        if divisors := _telling_divisors(np.unique(table.sizes[:, at])):
            found.append(Feature((at,), divisors))
    return found


def _telling_divisors(sizes: Ints) -> tuple[int, ...]:
    """Among powers of two, divisibility only repeats the size, and would mislead at other sizes."""

    def tells(divisor: int) -> bool:
        multiples = sizes[(sizes % divisor == 0) & (sizes > 0)]
        return len(multiples) > 1 and (sizes[sizes % divisor != 0] > multiples[0]).sum() > 1

    return tuple(filter(tells, DIVISORS))


class SpeedModel:
    """One process for each config, with an exponential kernel whose scales they share.

    `points` has a column for each feature. Only the `known` shares are used.
    """

    def __init__(self, points: Floats, shares: Floats, known: Flags) -> None:
        rows = np.random.default_rng(0).permutation(len(points))[:MAX_ROWS]
        points, shares, known = points[rows], shares[rows], known[rows]
        self._mean = (shares * known).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
        residuals = np.where(known, shares - self._mean, 0)
        spread = np.maximum(points.std(axis=0), 1e-9)
        few = slice(MAX_ROWS_FOR_SCALES)
        scales, noise = _fit_scales(points[few] / spread, residuals[few])
        self._scales = scales / spread
        self._points = (points * self._scales).astype(np.float32)
        covariance = self._kernel(points) + noise * np.eye(len(points))
        self._weights = np.linalg.solve(covariance, residuals)
        for column in np.flatnonzero(~known.all(axis=0)):
            own = known[:, column]
            self._weights[:, column] = 0
            weights = np.linalg.solve(covariance[np.ix_(own, own)], residuals[own, column])
            self._weights[own, column] = weights

    def predict(self, points: Floats) -> Floats:
        parts = np.array_split(points, 1 + len(points) // 128)  # Each fits in the CPU's cache.
        return np.vstack([self._mean + self._kernel(part) @ self._weights for part in parts])

    def _kernel(self, points: Floats) -> Floats:
        distances = np.zeros((len(points), len(self._points)), np.float32)
        scaled = (points * self._scales).astype(np.float32)
        for own, theirs in zip(scaled.T, self._points.T.copy(), strict=True):
            distances += np.abs(own[:, None] - theirs)
        return np.exp(-distances).astype(float)


def _fit_scales(points: Floats, residuals: Floats) -> tuple[Floats, float]:
    """Each feature's scale and the noise, by Adam on the likelihood with a log-normal prior."""
    count, width = points.shape
    distances = np.abs(points[:, None] - points).reshape(-1, width)
    logs = prior = np.log([*[FIRST_SCALE / width] * width, FIRST_NOISE])
    mean = square = np.zeros(width + 1)
    for step in range(1, 1 + STEPS * bool(residuals.any())):
        values = np.exp(logs)
        kernel = np.exp(-distances @ values[:-1]).reshape(count, count)
        inverse = np.linalg.inv(kernel + values[-1] * np.eye(count))
        weights = inverse @ residuals
        variance = (weights * residuals).mean()
        slope = weights @ weights.T / variance - residuals.shape[1] * inverse
        gradient = np.append(-(slope * kernel).ravel() @ distances, np.trace(slope))
        gradient = gradient * values / 2 - (logs - prior)
        mean, square = 0.7 * mean + 0.3 * gradient, 0.9 * square + 0.1 * gradient**2
        logs = logs + STEP * mean / (1 - 0.7**step) / np.sqrt(square / (1 - 0.9**step) + 1e-9)
    return np.exp(logs[:-1]), float(np.exp(logs[-1]))
