"""What another search's results say of every config: another device's, shape's or version's."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tuner.core.config import Config
from tuner.strategies.model.evidence import Evidence, merit_of
from tuner.strategies.model.features import Features, Points
from tuner.strategies.model.grid import Floats, Grid, Rows
from tuner.strategies.model.process import Process

MAX_FITTED = 200
MAX_KEPT = 1000
REFIT_GROWTH = 1.1
LEADERS = 12
# The correlation at which peers count as agreeing, and for how many results that is assumed.
GOOD_LIKENESS = 0.5
BENEFIT_OF_DOUBT = 5
HEARD_PER_TRIED = 10


class Peer:
    def __init__(self, grid: Grid) -> None:
        self._evidence = Evidence(grid)
        self._process: Process | None = None
        self._surface: Callable[[Points], Floats] | None = None
        self._fitted_at = 0
        self.heard = 0

    def add(self, config: Config, cost: float | None) -> None:
        self._evidence.add(config, cost)
        self.heard += 1
        if len(self._evidence) > MAX_KEPT:
            self._evidence.trim(MAX_KEPT // 2)

    def leaders(self) -> Rows:
        return self._evidence.sample(MAX_FITTED)[0][:LEADERS]

    def merit(self, features: Features, points: Points) -> Floats:
        if self._surface is None or self.heard >= REFIT_GROWTH * self._fitted_at:
            rows, speeds = self._evidence.sample(MAX_FITTED)
            self._process = self._process or Process(features.rates)
            self._surface = self._process.surface(features(rows), merit_of(speeds))
            self._fitted_at = self.heard
        return np.asarray(self._surface(points))


@dataclass(frozen=True)
class Advice:
    """`hunch` is the merit that peers expect, and `trends` are the ways in which each may be off.

    `relief`, from 0 to 1, is how much of the exploring they have done for this search, and
    `likeness` how much of its results each of them explains.
    """

    hunch: Floats
    trends: Floats
    relief: float
    likeness: list[float]


def advice_of(peers: list[Peer], features: Features, points: Points, merit: Floats) -> Advice:
    """The first of the points are this search's own results, and have that merit."""
    if not peers:
        return Advice(np.zeros(len(points)), np.zeros((len(points), 0)), 0.0, [])
    surfaces, n = np.stack([peer.merit(features, points) for peer in peers], axis=1), len(merit)
    surfaces -= surfaces[:n].mean(axis=0)
    hunch = surfaces.mean(axis=1)
    likeness = hunch[:n] @ merit / (np.linalg.norm(hunch[:n]) * np.linalg.norm(merit) + 1e-9)
    agreement = (n * likeness / GOOD_LIKENESS + BENEFIT_OF_DOUBT) / (n + BENEFIT_OF_DOUBT)
    heard = sum(peer.heard for peer in peers)
    relief = np.clip(agreement, 0, 1) * heard / (heard + HEARD_PER_TRIED * n)
    each = (
        merit @ surfaces[:n] / (np.linalg.norm(surfaces[:n], axis=0) * np.linalg.norm(merit) + 1e-9)
    )
    explained = np.maximum(each, 0) ** 2 * n / (n + BENEFIT_OF_DOUBT)
    return Advice(hunch, surfaces / len(peers) ** 0.25, float(relief), explained.tolist())
