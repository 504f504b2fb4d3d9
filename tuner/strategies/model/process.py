"""A Gaussian process: smooth trends, plus an exponential kernel for what is local and rough.

Only the factorisation needs double precision. The rest is in single, which halves its time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tuner.strategies.model.features import Points, Singles
from tuner.strategies.model.grid import Floats

NOISE = 0.01
# The standard deviation of a rate's logarithm, before anything is measured.
RATE_PRIOR_STD = 0.7
LEARNING_RATE = 0.25
SMALL_BLOCK = 32


@dataclass(frozen=True)
class Forecast:
    """A prediction. `means` has a column for each target, and `deviation` is the first target's."""

    means: Floats
    deviation: Floats


@dataclass(frozen=True)
class _Fit:
    rates: Floats
    whitener: Singles
    weights: Singles
    scale: float


class Process:
    """A Gaussian process with one decay rate (inverse length scale) for each column.

    Each fit takes one gradient step on the rates' likelihood, so that no single fit is slow.
    """

    def __init__(self, rates: Floats) -> None:
        self._prior = np.log(rates)
        self._log_rates = self._prior.copy()
        self._mean_square = np.ones_like(rates)

    def forecast(self, seen: Points, targets: Floats, wanted: Points) -> Forecast:
        """Predicts at `wanted`. Points of `seen` with no target yet only narrow the deviation."""
        fit = self._fit(seen, targets)
        across = _covariance(wanted, seen, fit.rates)
        explained = across @ fit.whitener.T
        variance = 1 + wanted.trend_variance() - np.einsum("ij,ij->i", explained, explained)
        deviation = np.sqrt(fit.scale * np.maximum(variance, 1e-6, dtype=float))
        return Forecast((across[:, : len(targets)] @ fit.weights).astype(float), deviation)

    def fit_mean(self, seen: Points, targets: Floats) -> Callable[[Points], Floats]:
        """Fits once, and returns the mean as a function that is cheap to call."""
        fit = self._fit(seen, targets[:, None])
        rates, weights = fit.rates, fit.weights[:, 0]
        return lambda wanted: (_covariance(wanted, seen, rates) @ weights).astype(float)

    def _fit(self, seen: Points, targets: Floats) -> _Fit:
        rates, n = np.exp(self._log_rates), len(targets)
        local = _local_kernel(seen, seen, rates)
        covariance = (local + seen.trend_covariance(seen)).astype(float)
        covariance[np.diag_indices(len(seen))] += NOISE
        whitener = _inverted(np.linalg.cholesky(covariance)).astype(np.float32)
        inverse = whitener[:n, :n].T @ whitener[:n, :n]
        weights = inverse @ targets.astype(np.float32)
        scale = float(targets[:, 0] @ weights[:, 0]) / n or 1.0
        residual = np.outer(weights[:, 0], weights[:, 0] / scale) - inverse
        self._update_rates(seen.columns[:n], residual * local[:n, :n], rates)
        return _Fit(rates, whitener, weights, scale)

    def _update_rates(self, columns: Singles, weights: Singles, rates: Floats) -> None:
        slopes = [np.vdot(distances, weights) for distances in _distances(columns, columns)]
        gradient = -0.5 * rates * slopes - (self._log_rates - self._prior) / RATE_PRIOR_STD**2
        self._mean_square += 0.1 * (gradient**2 - self._mean_square)
        self._log_rates += LEARNING_RATE * gradient / (np.sqrt(self._mean_square) + 0.3)


def _covariance(these: Points, those: Points, rates: Floats) -> Singles:
    covariance = _local_kernel(these, those, rates)
    covariance += these.trend_covariance(those)
    return covariance


def _local_kernel(these: Points, those: Points, rates: Floats) -> Singles:
    exponent, scaling = np.zeros((len(these), len(those)), np.float32), rates.astype(np.float32)
    for distances in _distances(these.columns * scaling, those.columns * scaling):
        exponent -= distances
    return np.exp(exponent, out=exponent)


def _distances(these: Singles, those: Singles) -> Iterator[Singles]:
    """Yields the pairwise distances in each column, reusing one buffer."""
    distances = np.empty((len(these), len(those)), np.float32)
    for one, other in zip(these.T.copy(), those.T.copy(), strict=True):
        distances[:] = other
        distances -= one[:, None]
        yield np.abs(distances, out=distances)


def _inverted(lower: Floats) -> Floats:
    """Inverts a lower triangle in place, by halves. numpy's inverse does not use the zeros."""
    if len(lower) <= SMALL_BLOCK:
        lower[:] = np.tril(np.linalg.inv(lower))
    else:
        cut = len(lower) // 2
        top, bottom = _inverted(lower[:cut, :cut]), _inverted(lower[cut:, cut:])
        lower[cut:, :cut] = -bottom @ lower[cut:, :cut] @ top
    return lower
