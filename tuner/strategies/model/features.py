"""The features that the Gaussian process sees of a config. Knob names are not used."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.strategies.model.grid import INACTIVE, Floats, Grid, Rows

Singles = NDArray[np.float32]

# The prior rate at which correlation decays across the whole range of each kind of column.
RATES = {"size": 1.0, "switch": 0.5, "word": 0.3, "odd": 0.5}
# The expected scale of each kind of trend, beside a local variation of 1.
SLOPE = 1.5
BUMP = 0.4
PAIR = 0.35
WORK = 0.7
MAX_WORDS = 32

_POSITION_KNOTS = np.linspace(0, 1, 4, dtype=np.float32)
_WORK_KNOTS = np.arange(-3, 4, dtype=np.float32)


@dataclass(frozen=True)
class Points:
    """Configs as features: `columns` for the local kernel, and the rest for global trends."""

    columns: Singles
    trends: Singles
    centred: Singles

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, part: slice) -> "Points":
        return Points(self.columns[part], self.trends[part], self.centred[part])

    def with_trends(self, more: Floats) -> "Points":
        trends = np.concatenate([self.trends, more], axis=1, dtype=np.float32)
        return Points(self.columns, trends, self.centred)

    def trend_covariance(self, other: "Points") -> Singles:
        pairs = self.centred @ other.centred.T
        pairs *= pairs
        pairs += self.trends @ other.trends.T
        return pairs

    def trend_variance(self) -> Singles:
        return np.asarray((self.trends**2).sum(1) + (self.centred**2).sum(1) ** 2)


class Features:
    """Turns rows into `Points`. `sample` has legal configs, for the typical product of the sizes.

    That product stands for the work of one block or thread, which hardware limits apply to.
    """

    def __init__(self, grid: Grid, sample: Rows) -> None:
        self._grid = grid
        kinds, _, work = self._describe(sample)
        self._usual_work, self._spread = work.mean(), work.std() or 1.0
        self.rates = np.array([RATES[kind] for kind in kinds])
        self._main = [at for at, kind in enumerate(kinds) if kind != "odd"]
        self._sizes = [at for at, kind in enumerate(kinds) if kind == "size"]

    def __call__(self, rows: Rows) -> Points:
        _, columns, work = self._describe(rows)
        usual = ((work - self._usual_work) / self._spread).astype(np.float32)
        main = columns[:, self._main] - 0.5
        trends = [
            np.ones((len(rows), 1)),
            SLOPE * main,
            BUMP * _bumps(columns[:, self._sizes], _POSITION_KNOTS),
            WORK * _bumps(usual[:, None], _WORK_KNOTS),
        ]
        return Points(columns, np.concatenate(trends, axis=1, dtype=np.float32), PAIR**0.5 * main)

    def _describe(self, rows: Rows) -> tuple[list[str], Singles, Floats]:
        """The columns' kinds, the columns, and the logarithm of the sizes' product."""
        found: list[tuple[str, NDArray[Any]]] = []
        work = np.zeros(len(rows))
        for axis, ranks in zip(self._grid.axes, rows.T, strict=True):
            if axis.ordered or axis.length == 2:
                logs = axis.logs(ranks)
                positions = np.where(ranks == INACTIVE, 0.5, logs / axis.reach)
                found.append(("size" if axis.is_size else "switch", positions))
                work += axis.is_size * logs
            else:
                words = np.where(ranks == INACTIVE, INACTIVE, ranks % MAX_WORDS)
                found += [("word", words == word) for word in range(min(axis.length, MAX_WORDS))]
            if len(axis.round_ranks):
                found.append(("odd", axis.is_odd(ranks)))
        columns = np.array([column for _, column in found], np.float32).T
        return [kind for kind, _ in found], columns, work


def _bumps(values: Singles, knots: Singles) -> Singles:
    scaled = values / (step := knots[1] - knots[0])
    return np.concatenate([np.exp(-0.5 * (scaled - knot / step) ** 2) for knot in knots], axis=1)
