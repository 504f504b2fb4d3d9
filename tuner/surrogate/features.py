"""What the process sees of a config. No knob's name plays a part."""

from dataclasses import dataclass

import numpy as np

from tuner.surrogate.grid import INACTIVE, Floats, Grid, Rows

# How fast likeness is expected to fade over the whole of a column, before anything is measured.
RATES = {"size": 1.0, "switch": 0.5, "word": 0.3, "odd": 0.5}
# The expected scale of each kind of trend, beside a local variation of 1.
SLOPE = 1.5
BUMP = 0.4
PAIR = 0.35
WORK = 0.7
MAX_WORDS = 32

_POSITION_KNOTS = np.linspace(0, 1, 4)
_WORK_KNOTS = np.arange(-3.0, 4.0)


@dataclass(frozen=True)
class Points:
    """Configs are alike by the distance between their `columns`. `trends` act everywhere."""

    columns: Floats
    trends: Floats
    centred: Floats

    def __len__(self) -> int:
        return len(self.columns)

    def trend_covariance(self, other: "Points") -> Floats:
        return 1 + self.trends @ other.trends.T + (self.centred @ other.centred.T) ** 2

    def trend_variance(self) -> Floats:
        return np.asarray(1 + (self.trends**2).sum(1) + (self.centred**2).sum(1) ** 2)


class Features:
    """`sample` is of legal configs, to learn the usual product of the sizes.

    That product stands for the work of one block or thread, which limits act on as a whole.
    """

    def __init__(self, grid: Grid, sample: Rows) -> None:
        self._grid = grid
        work = self._work(sample)
        self._usual_work, self._spread = work.mean(), work.std() or 1.0
        kinds = [kind for _, kind in self._columns(sample[:1])]
        self.rates = np.array([RATES[kind] for kind in kinds])
        self._main = [at for at, kind in enumerate(kinds) if kind != "odd"]
        self._sizes = [at for at, kind in enumerate(kinds) if kind == "size"]

    def __call__(self, rows: Rows) -> Points:
        described = self._columns(rows)
        columns = np.stack([column for column, _ in described], axis=1)
        work = (self._work(rows) - self._usual_work) / self._spread
        main = columns[:, self._main] - 0.5
        sizes = columns[:, self._sizes]
        trends = [
            SLOPE * main,
            BUMP * _bumps(sizes, _POSITION_KNOTS),
            WORK * _bumps(work[:, None], _WORK_KNOTS),
        ]
        return Points(columns, np.concatenate(trends, axis=1), np.sqrt(PAIR) * main)

    def _columns(self, rows: Rows) -> list[tuple[Floats, str]]:
        columns = []
        for axis, ranks in zip(self._grid.axes, rows.T, strict=True):
            if axis.ordered or axis.length == 2:
                columns.append((axis.positions(ranks), "size" if axis.is_size else "switch"))
            else:
                words = np.where(ranks == INACTIVE, INACTIVE, ranks % MAX_WORDS)
                columns += [
                    ((words == w) * 1.0, "word") for w in range(min(axis.length, MAX_WORDS))
                ]
            if len(axis.round_ranks):
                columns.append((axis.is_odd(ranks).astype(float), "odd"))
        return columns

    def _work(self, rows: Rows) -> Floats:
        work = np.zeros(len(rows))
        for axis, ranks in zip(self._grid.axes, rows.T, strict=True):
            if axis.is_size:
                work += axis.logs(np.maximum(ranks, 0))
        return work


def _bumps(values: Floats, knots: Floats) -> Floats:
    apart = (values[:, :, None] - knots) / (knots[1] - knots[0])
    return np.asarray(np.exp(-0.5 * apart**2)).reshape(len(values), -1)
