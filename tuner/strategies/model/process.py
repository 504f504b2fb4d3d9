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
RATE_DOUBT = 0.7
LEARNING_RATE = 0.25
SMALL_BLOCK = 32


@dataclass(frozen=True)
class Forecast:
    """`means` has a column for each of the targets'. `deviation` is the first target's."""

    means: Floats
    deviation: Floats


@dataclass(frozen=True)
class _Fit:
    rates: Floats
    whitener: Singles
    weights: Singles
    scale: float


class Process:
    """Each fit also moves the rates one step up their likelihood, so that none takes long."""

    def __init__(self, rates: Floats) -> None:
        self._prior = np.log(rates)
        self._log_rates = self._prior.copy()
        self._steepness = np.ones_like(rates)

    def forecast(self, seen: Points, targets: Floats, wanted: Points) -> Forecast:
        """Points past the last target are about to be measured: they only narrow the deviation."""
        fit = self._fit(seen, targets)
        across = _covariance(wanted, seen, fit.rates)
        explained = across @ fit.whitener.T
        variance = 1 + wanted.trend_variance() - np.einsum("ij,ij->i", explained, explained)
        deviation = np.sqrt(fit.scale * np.maximum(variance, 1e-6, dtype=float))
        return Forecast((across[:, : len(targets)] @ fit.weights).astype(float), deviation)

    def surface(self, seen: Points, targets: Floats) -> Callable[[Points], Floats]:
        """The mean alone, which is cheap to ask again and again."""
        fit = self._fit(seen, targets[:, None])
        rates, weights = fit.rates, fit.weights[:, 0]
        return lambda wanted: (_covariance(wanted, seen, rates) @ weights).astype(float)

    def _fit(self, seen: Points, targets: Floats) -> _Fit:
        rates, n = np.exp(self._log_rates), len(targets)
        local = _likeness(seen, seen, rates)
        covariance = (local + seen.trend_covariance(seen)).astype(float)
        covariance[np.diag_indices(len(seen))] += NOISE
        whitener = _inverted(np.linalg.cholesky(covariance)).astype(np.float32)
        inverse = whitener[:n, :n].T @ whitener[:n, :n]
        weights = inverse @ targets.astype(np.float32)
        scale = float(targets[:, 0] @ weights[:, 0]) / n or 1.0
        surprise = np.outer(weights[:, 0], weights[:, 0] / scale) - inverse
        self._learn(seen.columns[:n], surprise * local[:n, :n], rates)
        return _Fit(rates, whitener, weights, scale)

    def _learn(self, columns: Singles, pull: Singles, rates: Floats) -> None:
        slopes = [np.vdot(gaps, pull) for gaps in _gaps(columns, columns)]
        gradient = -0.5 * rates * slopes - (self._log_rates - self._prior) / RATE_DOUBT**2
        self._steepness += 0.1 * (gradient**2 - self._steepness)
        self._log_rates += LEARNING_RATE * gradient / (np.sqrt(self._steepness) + 0.3)


def _covariance(these: Points, those: Points, rates: Floats) -> Singles:
    covariance = _likeness(these, those, rates)
    covariance += these.trend_covariance(those)
    return covariance


def _likeness(these: Points, those: Points, rates: Floats) -> Singles:
    exponent, scaling = np.zeros((len(these), len(those)), np.float32), rates.astype(np.float32)
    for gaps in _gaps(these.columns * scaling, those.columns * scaling):
        exponent -= gaps
    return np.exp(exponent, out=exponent)


def _gaps(these: Singles, those: Singles) -> Iterator[Singles]:
    """For each column in turn, in one buffer."""
    gaps = np.empty((len(these), len(those)), np.float32)
    for one, other in zip(these.T.copy(), those.T.copy(), strict=True):
        gaps[:] = other
        gaps -= one[:, None]
        yield np.abs(gaps, out=gaps)


def _inverted(lower: Floats) -> Floats:
    """A triangle, in place and by halves: numpy's own inverse does not use the zeros."""
    if len(lower) <= SMALL_BLOCK:
        lower[:] = np.tril(np.linalg.inv(lower))
    else:
        cut = len(lower) // 2
        top, bottom = _inverted(lower[:cut, :cut]), _inverted(lower[cut:, cut:])
        lower[cut:, :cut] = -bottom @ lower[cut:, :cut] @ top
    return lower
