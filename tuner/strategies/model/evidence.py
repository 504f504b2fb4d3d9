"""One search's results, in the form that the Gaussian process is fitted to."""

import numpy as np

from tuner.core.config import Config
from tuner.strategies.model.grid import Floats, Grid, Rows

# The slowest configs say little about the fast ones, so this share of them all count as equal.
SLOW_SHARE = 0.3


class Evidence:
    """The speed, 1 / cost, of each tried config. A failure has a speed of 0."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._speeds: dict[bytes, float] = {}

    def __len__(self) -> int:
        return len(self._speeds)

    def add(self, config: Config, cost: float | None) -> None:
        self._speeds[self._grid.rows([config]).tobytes()] = 1 / cost if cost else 0.0

    def unknown(self, rows: Rows) -> Rows:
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
        self._speeds = {
            row.tobytes(): speed for row, speed in zip(rows, speeds.tolist(), strict=True)
        }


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
