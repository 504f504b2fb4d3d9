"""Bayesian optimisation."""

import math
from functools import cache
from random import Random

import numpy as np
from pydantic import Field
from threadpoolctl import ThreadpoolController

from tuner.config import Config
from tuner.space.region import Region
from tuner.space.space import Space
from tuner.strategies import base
from tuner.strategies.base import Result, Strategy
from tuner.surrogate.candidates import Candidates
from tuner.surrogate.features import Features
from tuner.surrogate.grid import Floats, Grid, Rows
from tuner.surrogate.process import Process

LEADERS = 4
MAX_FITTED = 400
# Of a result and a candidate: the time of a proposal goes by their number.
MAX_PAIRS = 80_000
# How slow the slow configs are says little about the fast ones, so they all count alike.
SLOW_SHARE = 0.3
MARGIN = 0.3
MIN_CHANCE = 0.05
ROUND_HALF_LIFE = 15
# What is proposed at once, so that it can be built at once, as a share of what is known.
BATCH_SHARE = 0.125


class Model(Strategy):
    """The greatest expected gain under a Gaussian process, times the chance of working."""

    class Settings(base.Settings):
        seeds: int = Field(default=5, ge=1, description="results to gather at random first")
        exploration: float = Field(
            default=2.0, ge=0.01, le=100, description="multiplies the model's uncertainty"
        )
        powers_of_two: float = Field(
            default=4.0,
            ge=0,
            le=1000,
            description="how strongly they are favoured early on; 0 for not at all",
        )
        batch: int = Field(
            default=4, ge=1, description="proposals ahead of their results, at first"
        )

    settings: Settings

    def __init__(self, space: Space, rng: Random, settings: Settings) -> None:
        super().__init__(space, rng, settings)
        self._grid = Grid(space)
        self._candidates = Candidates(self._grid, rng)
        self._thread_pools = _thread_pools()
        self._speeds: dict[bytes, float] = {}
        self._fit: tuple[Features, Process] | None = None

    def tell(self, result: Result) -> None:
        speed = 1 / result.cost if result.cost else 0.0
        self._speeds[self._grid.rows([result.config]).tobytes()] = speed

    def ask(self, region: Region) -> Config | None:
        known = len(self._speeds)
        if len(region.pending) >= max(self.settings.batch, BATCH_SHARE * known):
            return None
        self._candidates.grow(region)
        if not (self._grid.axes and len(self._candidates.pool)):
            return region.sample(self.rng)
        rows, speeds = self._evidence()
        leaders = rows[: LEADERS if known >= self.settings.seeds else 0]
        candidates = self._candidates.around(leaders, region)
        candidates = candidates[[row.tobytes() not in self._speeds for row in candidates]]
        candidates = candidates[: MAX_PAIRS // max(1, min(known, MAX_FITTED // 2))]
        favour = self.settings.powers_of_two / (1 + known / ROUND_HALF_LIFE)
        scores = -favour * self._grid.oddness(candidates)
        if len(leaders) and len(candidates):
            # Idle threads of the linear algebra would spin on the cores that are being timed.
            with self._thread_pools.limit(limits=1):
                seen = np.concatenate([rows, self._grid.rows(region.pending)])
                scores += self._log_promise(seen, speeds, candidates)
        ranked = candidates[np.argsort(-scores, kind="stable")]
        return self._candidates.first_open(ranked, region) or region.sample(self.rng)

    def _evidence(self) -> tuple[Rows, Floats]:
        """Fastest first. Of very many results: the best, the latest, and a spread of the rest."""
        speeds = np.fromiter(self._speeds.values(), float)
        rows = np.frombuffer(b"".join(self._speeds), np.int64).reshape(-1, len(self._grid.axes))
        order = np.argsort(-speeds, kind="stable")
        if len(order) > MAX_FITTED:
            ranks, quarter = np.arange(len(order)), MAX_FITTED // 4
            spread = ranks % (len(order) // quarter) == 0
            order = order[(ranks < 2 * quarter) | (order >= len(order) - quarter) | spread]
        return rows[order], speeds[order]

    def _log_promise(self, seen: Rows, speeds: Floats, candidates: Rows) -> Floats:
        if self._fit is None:
            features = Features(self._grid, self._candidates.pool)
            self._fit = features, Process(features.rates)
        features, process = self._fit
        merit, works = _merit(speeds), speeds > 0
        targets = np.stack([merit, works - works.mean()], axis=1)
        points = features(np.concatenate([seen, candidates]))
        forecast = process.forecast(points[: len(seen)], targets, points[len(seen) :])
        deviation = self.settings.exploration * forecast.deviation
        z = (forecast.means[:, 0] - merit.max() - MARGIN) / deviation
        below = np.array([math.erfc(each) for each in (-z / math.sqrt(2)).tolist()]) / 2
        gain = deviation * (z * below + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
        chance = np.clip(works.mean() + forecast.means[:, 1], MIN_CHANCE, 1)
        return np.asarray(np.log(np.maximum(gain * chance, 1e-300)))


def _merit(speeds: Floats) -> Floats:
    """Half by the square of speed, which sets the fastest apart, and half by rank.

    Ranks keep their spread whether the speeds differ by a percent or a hundredfold.
    """
    floored = np.maximum(speeds, np.quantile(speeds, SLOW_SHARE)) / (speeds.max() or 1)
    rising = np.sort(floored)
    ranks = np.searchsorted(rising, floored, "left") + np.searchsorted(rising, floored, "right")
    return (_standard(floored**2) + _standard(ranks / 2)) / 2


def _standard(values: Floats) -> Floats:
    return (values - float(values.mean())) / (float(values.std()) + 1e-12)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
