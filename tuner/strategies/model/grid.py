"""A space as rows of integers, so that hundreds of configs can be handled in one numpy call."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tuner.core.config import Config
from tuner.space.space import Space
from tuner.space.values import Steps, Values

Rows = NDArray[np.int64]
"""One row for each config, with the rank of each varying knob's value."""

Floats = NDArray[np.float64]

INACTIVE = -1
MAX_MOVES = 40
HUGE = 1e300


class Axis:
    """One knob. It is a size if it has 3 or more numbers. `round_ranks` are its powers of two."""

    def __init__(self, name: str, values: Values) -> None:
        self.name = name
        self.values = values.rising or values
        self.length = len(values)
        self.ordered = values.rising is not None
        self.is_size = self.ordered and self.length > 2
        if isinstance(values, Steps):
            self._table = None
            self._low, self._step = float(values[0]), float(values.step)
        else:
            self._table = np.array(self.values if self.ordered else range(self.length), float)
        self._first, second, last = self._numbers(np.array([0, 1, self.length - 1]))
        # Sizes matter by their ratios, so a knob that starts at 0 or below is shifted up.
        counts = isinstance(self.values[0], int) and self._first == 0
        shift = second if counts else last - self._first
        self._unit = self._first if self._first > 0 else shift or 1
        self.reach = self.logs(np.array([self.length - 1]))[0] or 1
        powers = (self.values.place(n) for n in (0, *(2**bits for bits in range(63))))
        round_ranks = [rank for rank in powers if rank is not None] if self.is_size else []
        self.round_ranks = np.array(round_ranks if 1 < len(round_ranks) < self.length else [], int)

    def logs(self, ranks: Rows) -> Floats:
        """Log-scaled values, from 0 (the least value, or an inactive knob) up to `reach`."""
        above = self._numbers(np.maximum(ranks, 0)) - self._first
        return np.asarray(np.log(above + self._unit) - np.log(self._unit))

    def is_odd(self, ranks: Rows) -> NDArray[np.bool_]:
        """Which values are not a power of two, if the knob has any that are."""
        if not len(self.round_ranks):
            return np.zeros(len(ranks), bool)
        nearest = self.round_ranks.take(self.round_ranks.searchsorted(ranks), mode="clip")
        return np.asarray((nearest != ranks) & (ranks != INACTIVE))

    def others(self, rank: int, rng: np.random.Generator) -> Rows:
        """The ranks to move to: all, or in a long range some at each scale and the powers of 2."""
        if self.length <= MAX_MOVES:
            return np.arange(self.length)
        reach = np.floor(float(self.length // 2) ** rng.random(MAX_MOVES // 2)).astype(np.int64)
        down, up = rank - np.minimum(reach, rank), rank + np.minimum(reach, self.length - 1 - rank)
        return np.concatenate([down, up, self.round_ranks])

    def _numbers(self, ranks: Rows) -> Floats:
        numbers = self._low + self._step * ranks if self._table is None else self._table[ranks]
        return np.minimum(np.maximum(numbers, -HUGE), HUGE)


class Grid:
    """Converts between configs and rows, and generates rows near others."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.axes = [Axis(name, values) for name, values in space.knobs.items() if len(values) > 1]
        self._first = {name: values[0] for name, values in space.knobs.items()}
        self._lengths = np.array([axis.length for axis in self.axes], np.int64)
        named = {name for condition in space.when.values() for name in condition.names}
        self._governing = [at for at, axis in enumerate(self.axes) if axis.name in named]

    def rows(self, configs: Sequence[Config]) -> Rows:
        ranks = [
            axis.values.place(config[axis.name]) if axis.name in config else INACTIVE
            for config in configs
            for axis in self.axes
        ]
        return np.array(ranks, np.int64).reshape(len(configs), len(self.axes))

    def config(self, row: Rows) -> Config:
        ranks = zip(self.axes, row.tolist(), strict=True)
        config = self._first | {axis.name: axis.values[rank] for axis, rank in ranks}
        return self.space.fitted(config) if self.space.when else config

    def oddness(self, rows: Rows) -> Floats:
        """How many knobs are not a power of two."""
        odd = [axis.is_odd(rows[:, at]) for at, axis in enumerate(self.axes)]
        return np.asarray(np.sum(odd, axis=0), float)

    def one_away(self, row: Rows, rng: np.random.Generator) -> Rows:
        moves = [axis.others(max(0, row[at]), rng) for at, axis in enumerate(self.axes)]
        knobs = np.repeat(np.arange(len(moves)), [len(ranks) for ranks in moves])
        rows = np.tile(row, (len(knobs), 1))
        rows[np.arange(len(knobs)), knobs] = np.concatenate(moves)
        return np.asarray(rows[(rows != row).any(axis=1)])

    def several_away(self, row: Rows, knobs: int, count: int, rng: np.random.Generator) -> Rows:
        singles, rows = self.one_away(row, rng), np.tile(row, (count, 1))
        # Each knob is as likely to move, however many values it has.
        moved = (singles != row).argmax(axis=1)
        chances = 1 / np.bincount(moved)[moved]
        for picks in rng.choice(len(singles), (knobs, count), p=chances / chances.sum()):
            rows[np.arange(count), moved[picks]] = singles[picks, moved[picks]]
        return rows

    def round_draws(self, count: int, rng: np.random.Generator) -> Rows:
        """Random rows, with a power of two for each knob that has some."""
        rows = rng.integers(self._lengths, size=(count, len(self.axes)))
        for at, axis in enumerate(self.axes):
            if len(axis.round_ranks):
                rows[:, at] = rng.choice(axis.round_ranks, count)
        return rows

    def fitted(self, rows: Rows, part: Space, rng: np.random.Generator) -> Rows:
        """Moves the rows into the subspace `part`, and gives values to exactly the active knobs."""
        rows = np.where(rows == INACTIVE, rng.integers(self._lengths, size=rows.shape), rows)
        for at, axis in enumerate(self.axes):
            if len(values := part.knobs[axis.name]) == 1:
                rows[:, at] = axis.values.place(values[0]) or 0
        if self.space.when:
            governing = rows[:, self._governing or [0]]
            _, firsts, kinds = np.unique(governing, axis=0, return_index=True, return_inverse=True)
            active = self.rows([self.config(rows[first]) for first in firsts]) != INACTIVE
            rows = np.where(active[kinds.ravel()], rows, INACTIVE)
        return rows
