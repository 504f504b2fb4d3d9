"""The results of this search and of its peers (other devices, shapes or versions), for fitting."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tuner.core.config import Config
from tuner.strategies.model.grid import Floats, Grid, Rows
from tuner.strategies.model.process import Features, Points, Process

# The slowest configs say little about the fast ones, so this share of them all count as equal.
SLOW_SHARE = 0.3

MAX_FITTED = 200
MAX_KEPT = 1000
REFIT_GROWTH = 1.1
LEADERS = 12
# The correlation at which peers count as agreeing. It is also the prior, worth 5 results.
GOOD_LIKENESS = 0.5
PRIOR_WEIGHT = 5
# So many of the peers' results count as one of this search's own.
PEER_RESULTS_PER_TRIAL = 10


class Evidence:
    """The speed, 1 / cost, of each tried config. A failure has a speed of 0."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._speeds: dict[bytes, float] = {}

    def __len__(self) -> int:
        return len(self._speeds)

    def add(self, config: Config, cost: float | None) -> None:
        self._speeds[self._grid.rows([config]).tobytes()] = 1 / cost if cost else 0.0

    def untried(self, rows: Rows) -> Rows:
        return rows[[row.tobytes() not in self._speeds for row in rows]]

    def sample(self, most: int) -> tuple[Rows, Floats]:
        """The results, fastest first. Beyond `most`: the best, the latest and a sample."""
        speeds = np.fromiter(self._speeds.values(), float)
        rows = np.frombuffer(b"".join(self._speeds), np.int64).reshape(-1, len(self._grid.axes))
        order = np.argsort(-speeds, kind="stable")
        if len(order) > most:
            ranks, quarter = np.arange(len(order)), most // 4
            spread = ranks % (len(order) // quarter) == 0
            order = order[(ranks < 2 * quarter) | (order >= len(order) - quarter) | spread]
        return rows[order], speeds[order]

    def trim(self, most: int) -> None:
        rows, speeds = self.sample(most)
        self._speeds = dict(zip((row.tobytes() for row in rows), speeds.tolist(), strict=True))


def merit_of(speeds: Floats) -> Floats:
    """The fitted target: half the squared speed, which separates the fastest, and half the rank.

    Ranks keep their spread whether the speeds differ by 1% or by 100 x.
    """
    floored = np.maximum(speeds, np.quantile(speeds, SLOW_SHARE)) / (speeds.max() or 1)
    rising = np.sort(floored)
    ranks = np.searchsorted(rising, floored, "left") + np.searchsorted(rising, floored, "right")
    return (_standard(floored**2) + _standard(ranks / 2)) / 2


def _standard(values: Floats) -> Floats:
    return (values - float(values.mean())) / (float(values.std()) + 1e-12)


class Peer:
    """The results of one other search, and a model fitted to them."""

    def __init__(self, grid: Grid) -> None:
        self._evidence = Evidence(grid)
        self._process: Process | None = None
        self._surface: Callable[[Points], Floats] | None = None
        self._fitted_at = 0
        self.count = 0

    def add(self, config: Config, cost: float | None) -> None:
        self._evidence.add(config, cost)
        self.count += 1
        if len(self._evidence) > MAX_KEPT:
            self._evidence.trim(MAX_KEPT // 2)

    def leaders(self) -> Rows:
        return self._evidence.sample(MAX_FITTED)[0][:LEADERS]

    def merit(self, features: Features, points: Points) -> Floats:
        if self._surface is None or self.count >= REFIT_GROWTH * self._fitted_at:
            rows, speeds = self._evidence.sample(MAX_FITTED)
            self._process = self._process or Process(features.rates)
            self._surface = self._process.fit_mean(features(rows), merit_of(speeds))
            self._fitted_at = self.count
        return np.asarray(self._surface(points))


@dataclass(frozen=True)
class PeerPrior:
    """What the peers predict. `mean` is their mean merit, and `trends` has each one's own.

    `coverage`, from 0 to 1, is how much of this search's exploring they have already done.
    `likeness` is how much of this search's results each peer explains.
    """

    mean: Floats
    trends: Floats
    coverage: float
    likeness: list[float]


def prior_of(peers: list[Peer], features: Features, points: Points, merit: Floats) -> PeerPrior:
    """Combines the peers. The first of `points` are this search's results, with `merit`."""
    if not peers:
        return PeerPrior(np.zeros(len(points)), np.zeros((len(points), 0)), 0.0, [])
    surfaces, n = np.stack([peer.merit(features, points) for peer in peers], axis=1), len(merit)
    surfaces -= surfaces[:n].mean(axis=0)
    mean = surfaces.mean(axis=1)
    likeness = mean[:n] @ merit / (np.linalg.norm(mean[:n]) * np.linalg.norm(merit) + 1e-9)
    agreement = (n * likeness / GOOD_LIKENESS + PRIOR_WEIGHT) / (n + PRIOR_WEIGHT)
    results = sum(peer.count for peer in peers)
    coverage = np.clip(agreement, 0, 1) * results / (results + PEER_RESULTS_PER_TRIAL * n)
    norms = np.linalg.norm(surfaces[:n], axis=0) * np.linalg.norm(merit)
    each = merit @ surfaces[:n] / (norms + 1e-9)
    explained = np.maximum(each, 0) ** 2 * n / (n + PRIOR_WEIGHT)
    return PeerPrior(mean, surfaces / len(peers) ** 0.25, float(coverage), explained.tolist())
