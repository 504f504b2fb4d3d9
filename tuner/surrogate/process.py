"""A Gaussian process: smooth trends, plus an exponential kernel for what is local and rough."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.linalg.lapack import dpotri
from scipy.spatial.distance import cdist

from tuner.surrogate.features import Points
from tuner.surrogate.grid import Floats

NOISE = 0.01
# The standard deviation of a rate's logarithm, before anything is measured.
RATE_DOUBT = 0.7
LEARNING_RATE = 0.25


@dataclass(frozen=True)
class Forecast:
    """`means` has a column for each of the targets'. `deviation` is the first target's."""

    means: Floats
    deviation: Floats


class Process:
    """Each forecast also moves the rates one step up their likelihood, so that none takes long."""

    def __init__(self, rates: Floats) -> None:
        self._prior = np.log(rates)
        self._log_rates = self._prior.copy()
        self._steepness = np.ones_like(rates)

    def forecast(self, seen: Points, targets: Floats, wanted: Points) -> Forecast:
        """Points past the last target are about to be measured: they only narrow the deviation."""
        rates, n = np.exp(self._log_rates), len(targets)
        local = _likeness(seen, seen, rates)
        covariance = local + seen.trend_covariance(seen) + NOISE * np.eye(len(seen))
        lower = cholesky(covariance, lower=True, check_finite=False)
        weights = cho_solve((lower[:n, :n], True), targets, check_finite=False)
        scale = float(targets[:, 0] @ weights[:, 0]) / n or 1.0
        across = _likeness(wanted, seen, rates) + wanted.trend_covariance(seen)
        explained = solve_triangular(lower, across.T, lower=True, check_finite=False)
        variance = 1 + wanted.trend_variance() - np.einsum("ij,ij->j", explained, explained)

        half = dpotri(lower[:n, :n], lower=True)[0]
        surprise = np.outer(weights[:, 0], weights[:, 0] / scale) - half - np.tril(half, -1).T
        self._learn(seen.columns[:n], surprise * local[:n, :n], rates)
        return Forecast(across[:, :n] @ weights, np.sqrt(scale * np.maximum(variance, 1e-9)))

    def _learn(self, columns: Floats, pull: Floats, rates: Floats) -> None:
        slopes = [np.vdot(np.abs(column[:, None] - column), pull) for column in columns.T.copy()]
        gradient = -0.5 * rates * slopes - (self._log_rates - self._prior) / RATE_DOUBT**2
        self._steepness += 0.1 * (gradient**2 - self._steepness)
        self._log_rates += LEARNING_RATE * gradient / (np.sqrt(self._steepness) + 0.3)


def _likeness(these: Points, those: Points, rates: Floats) -> Floats:
    return np.asarray(np.exp(-cdist(these.columns * rates, those.columns * rates, "cityblock")))
