"""A space as rows of integers, and the few hundred rows among which one proposal is chosen.

Rows let one numpy call handle hundreds of configs, from a space of any size.
"""

from collections.abc import Sequence
from random import Random

import numpy as np
from numpy.typing import NDArray

from tuner.core.config import Config
from tuner.space.space import Region, Space
from tuner.space.values import Steps, Values

Rows = NDArray[np.int64]
"""One row for each config, with the rank of each varying knob's value."""

Floats = NDArray[np.float64]

INACTIVE = -1
MAX_MOVES = 40
HUGE = 1e300

FIRST_DRAWS = 100
DRAWS = 20
POOL = 3000
FROM_POOL = 200
POWER_DRAWS = 100
TWO_AWAY = 200
THREE_AWAY = 50
MAX_ONE_AWAY = 250
NEAR_OTHERS = 100
MAX_CHECKS = 80
MAX_BASINS = 12
MAX_REMEMBERED = 50_000


class Axis:
    """One knob. It is a size if it has 3 or more numbers. `power_ranks` are its powers of two."""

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
        power_ranks = [rank for rank in powers if rank is not None] if self.is_size else []
        self.power_ranks = np.array(power_ranks if 1 < len(power_ranks) < self.length else [], int)

    def logs(self, ranks: Rows) -> Floats:
        """Log-scaled values, from 0 (the least value, or an inactive knob) up to `reach`."""
        above = self._numbers(np.maximum(ranks, 0)) - self._first
        return np.asarray(np.log(above + self._unit) - np.log(self._unit))

    def is_non_power(self, ranks: Rows) -> NDArray[np.bool_]:
        """Which values are not a power of two, if the knob has any that are."""
        if not len(self.power_ranks):
            return np.zeros(len(ranks), bool)
        nearest = self.power_ranks.take(self.power_ranks.searchsorted(ranks), mode="clip")
        return np.asarray((nearest != ranks) & (ranks != INACTIVE))

    def others(self, rank: int, rng: np.random.Generator) -> Rows:
        """The ranks to move to: all, or in a long range some at each scale and the powers of 2."""
        if self.length <= MAX_MOVES:
            return np.arange(self.length)
        reach = np.floor(float(self.length // 2) ** rng.random(MAX_MOVES // 2)).astype(np.int64)
        down, up = rank - np.minimum(reach, rank), rank + np.minimum(reach, self.length - 1 - rank)
        return np.concatenate([down, up, self.power_ranks])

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

    def non_powers(self, rows: Rows) -> Floats:
        """How many knobs are not a power of two."""
        flags = [axis.is_non_power(rows[:, at]) for at, axis in enumerate(self.axes)]
        return np.asarray(np.sum(flags, axis=0), float)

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

    def power_draws(self, count: int, rng: np.random.Generator) -> Rows:
        """Random rows, with a power of two for each knob that has some."""
        rows = rng.integers(self._lengths, size=(count, len(self.axes)))
        for at, axis in enumerate(self.axes):
            if len(axis.power_ranks):
                rows[:, at] = rng.choice(axis.power_ranks, count)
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


class Candidates:
    """Generates candidates. Rules are slow to check, so only those that score well are checked.

    A pool of configs that are known to be legal grows a little with each proposal.
    """

    def __init__(self, grid: Grid, rng: Random) -> None:
        self._grid = grid
        self._rng = rng
        self._draws = np.random.default_rng(rng.getrandbits(64))
        self._illegal: set[bytes] = set()
        self.pool = grid.rows([])

    def grow(self, region: Region) -> None:
        space, count = region.space, DRAWS if len(self.pool) else FIRST_DRAWS
        drawn = [config for _ in range(count) if (config := space.draw(self._rng)) in space]
        if not drawn and (walked := region.sample(self._rng, draws=0)):
            drawn = [walked]
        self.pool = np.concatenate([self._grid.rows(drawn), self.pool[:POOL]])

    def around(self, leaders: Rows, others: Sequence[Rows], region: Region) -> Rows:
        """Candidates near the best configs (`leaders`) and anywhere else, in random order.

        `others` are the leaders of other searches.
        """
        grid, rng = self._grid, self._draws
        parts = [self._some(self.pool, FROM_POOL), grid.power_draws(POWER_DRAWS, rng)]
        if len(leaders):
            near = np.concatenate([grid.one_away(row, rng) for row in leaders])
            parts.append(self._some(near, MAX_ONE_AWAY))
            parts.append(grid.several_away(leaders[0], 2, TWO_AWAY, rng))
            parts.append(grid.several_away(leaders[0], 3, THREE_AWAY, rng))
        if others:
            near = np.concatenate([grid.one_away(each[0], rng) for each in others])
            parts += [*others, self._some(near, NEAR_OTHERS)]
        rows = grid.fitted(rng.permutation(np.concatenate(parts)), region.space, rng)
        places = {row.tobytes(): at for at, row in enumerate(rows)}
        return rows[[at for key, at in places.items() if key not in self._illegal]]

    def first_open(self, rows: Rows, region: Region) -> int | None:
        if len(self._illegal) > MAX_REMEMBERED:
            self._illegal.clear()
        for at, row in enumerate(rows[:MAX_CHECKS]):
            if (config := self._grid.config(row)) not in region.space:
                self._illegal.add(row.tobytes())
            elif region.is_open(config):
                return at
        legal = {row.tobytes() for row in self.pool}
        rest = (at for at in range(MAX_CHECKS, len(rows)) if rows[at].tobytes() in legal)
        return next((at for at in rest if self._grid.config(rows[at]) in region), None)

    def first_of_each_basin(
        self, rows: Rows, first: int, knobs: Sequence[str], region: Region
    ) -> list[int]:
        """The index of the first open row in each of a few basins. `first` is the very first."""
        basins = rows[:, [at for at, axis in enumerate(self._grid.axes) if axis.name in knobs]]
        firsts, left = [first], np.flatnonzero((basins != basins[first]).any(axis=1))
        left = left[left > first]
        for _ in range(MAX_CHECKS // 2):
            if len(firsts) == MAX_BASINS or not len(left):
                break
            at, left = int(left[0]), left[1:]
            if self._grid.config(rows[at]) in region:
                firsts.append(at)
                left = left[(basins[left] != basins[at]).any(axis=1)]
        return firsts

    def _some(self, rows: Rows, most: int) -> Rows:
        return rows[self._draws.permutation(len(rows))[:most]]
