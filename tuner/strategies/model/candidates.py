"""The few hundred configs among which one proposal is chosen, from a space of any size."""

from collections.abc import Sequence
from random import Random

import numpy as np

from tuner.space.space import Region
from tuner.strategies.model.grid import Grid, Rows

FIRST_DRAWS = 100
DRAWS = 20
POOL = 3000
FROM_POOL = 200
ROUND = 100
TWO_AWAY = 200
THREE_AWAY = 50
MAX_ONE_AWAY = 250
NEAR_OTHERS = 100
MAX_CHECKS = 80
MAX_BASINS = 12
MAX_REMEMBERED = 50_000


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
        parts = [self._some(self.pool, FROM_POOL), grid.round_draws(ROUND, rng)]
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

    def heads_of_basins(
        self, rows: Rows, first: int, knobs: Sequence[str], region: Region
    ) -> list[int]:
        """The index of the first open row in each of a few basins. `first` is the very first."""
        basins = rows[:, [at for at, axis in enumerate(self._grid.axes) if axis.name in knobs]]
        heads, left = [first], np.flatnonzero((basins != basins[first]).any(axis=1))
        left = left[left > first]
        for _ in range(MAX_CHECKS // 2):
            if len(heads) == MAX_BASINS or not len(left):
                break
            at, left = int(left[0]), left[1:]
            if self._grid.config(rows[at]) in region:
                heads.append(at)
                left = left[(basins[left] != basins[at]).any(axis=1)]
        return heads

    def _some(self, rows: Rows, most: int) -> Rows:
        return rows[self._draws.permutation(len(rows))[:most]]
