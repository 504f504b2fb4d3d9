"""The heat map's data: a space projected on two knobs, with its trials, speeds and bans."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from random import Random

from fleet.control.bans.scope import allowed
from tui.data.trials import LogRow
from tuner.core.config import Config, Value
from tuner.space.space import QUICK, Space, TooSparse

MAX_SAMPLE = 12_000
MAX_VALUES = 64

Axes = tuple[str, str]
"""The horizontal and the vertical knob. With only one knob, the second is empty."""

CellKey = tuple[str, str]
"""The `repr` of a cell's two values, so that 1 and True differ."""


@dataclass(frozen=True)
class Cell:
    """The configs with two given values. `size` counts them, and `banned` is the share banned."""

    size: float = 0.0
    banned: float = 0.0
    tried: int = 0
    failed: int = 0
    bests: dict[str, LogRow] = field(default_factory=dict)

    @property
    def speed(self) -> float | None:
        """The mean of each device's best speed, over the devices that timed a config here."""
        speeds = [row.speed or 0 for row in self.bests.values()]
        return sum(speeds) / len(speeds) if speeds else None


@dataclass(frozen=True)
class HeatMap:
    """The cells of a map. Sizes count once per device, and are estimates unless `exact`.

    `when` has the condition of each knob that can be inactive. An inactive knob's value is the
    empty string.
    """

    knobs: list[str]
    axes: Axes
    across: list[Value]
    down: list[Value]
    cells: dict[CellKey, Cell]
    exact: bool
    when: dict[str, str]


def cell_key_of(config: Config, axes: Axes) -> CellKey:
    return repr(config.get(axes[0], "")), repr(config.get(axes[1], ""))


class HeatMapBuilder:
    """Builds the heat maps of one space, from a sample of its configs."""

    def __init__(self, space: Space, basin_knobs: Sequence[str]) -> None:
        self._space = space
        varied = [name for name, values in space.knobs.items() if len(values) > 1]
        self.knobs = list(dict.fromkeys([*basin_knobs, *varied])) or list(space.knobs)[:1]
        self._sample, self._configs_per_sample = _sample_of(space)
        self._inputs: object = None
        self._rows: list[LogRow] = []
        self._counted = 0
        self._cells: dict[CellKey, Cell] = {}
        self._seen: tuple[dict[str, Value], dict[str, Value]] = {}, {}

    def build(
        self, axes: Axes | None, rows: list[LogRow], rules: list[str], devices: int
    ) -> HeatMap:
        """Updates the map with new rows. `rules` are the bans that apply to all shown devices."""
        if axes is None or not set(axes) <= {*self.knobs, ""}:
            axes = self.knobs[0], [*self.knobs, ""][1]
        if self._inputs != (axes, rules, devices):
            self._inputs, self._rows = (axes, rules, devices), []
            self._cells = self._empty_cells(axes, rules, max(1, devices))
        if rows is not self._rows:
            self._cells = {cell_key: Cell(c.size, c.banned) for cell_key, c in self._cells.items()}
            self._rows, self._counted, self._seen = rows, 0, ({}, {})
        for row in rows[self._counted :]:
            self._add(row, axes)
        self._counted = len(rows)
        across, down = (self._values(axes[side], self._seen[side].values()) for side in (0, 1))
        when = {name: each.text for name, each in self._space.when.items()}
        exact = self._configs_per_sample == 1
        return HeatMap(self.knobs, axes, across, down, dict(self._cells), exact, when)

    def _add(self, row: LogRow, axes: Axes) -> None:
        """Cells are replaced and never changed, since another thread draws them."""
        config, device = row.trial.config, row.subject.device
        cell = self._cells.get(cell_key := cell_key_of(config, axes)) or Cell()
        bests, best = cell.bests, cell.bests.get(device)
        if row.cost and (best is None or row.cost < (best.cost or 0)):
            bests = bests | {device: row}
        failed = cell.failed + (row.cost is None)
        self._cells[cell_key] = Cell(cell.size, cell.banned, cell.tried + 1, failed, bests)
        for side in 0, 1:
            self._seen[side][cell_key[side]] = config.get(axes[side], "")

    def _empty_cells(self, axes: Axes, rules: list[str], devices: int) -> dict[CellKey, Cell]:
        sizes = Counter(cell_key_of(config, axes) for config in self._sample)
        bans = allowed(Space(self._space.knobs, [], self._space.shape), rules)
        banned = filter(bans.broken_rule, self._sample) if rules else ()
        closed = Counter(cell_key_of(config, axes) for config in banned)
        scale = self._configs_per_sample * devices
        return {at: Cell(n * scale, closed[at] / n) for at, n in sizes.items()}

    def _values(self, knob: str, tried: Iterable[Value]) -> list[Value]:
        """An axis's values. For a long range, only those that were tried."""
        if not knob:
            return [""]
        values = self._space.knobs[knob]
        if len(values) > MAX_VALUES:
            known = [value for value in tried if value in values] or [values[0]]
            return sorted(known, key=lambda value: values.place(value) or 0)
        return [*values, ""] if knob in self._space.when else list(values)


def _sample_of(space: Space) -> tuple[list[Config], float]:
    """A sample of the space, and how many configs each sampled one represents."""
    with suppress(TooSparse):
        if len(whole := list(islice(space.walk(patience=QUICK), MAX_SAMPLE + 1))) <= MAX_SAMPLE:
            return whole, 1
    rng = Random(0)
    drawn = [config for _ in range(MAX_SAMPLE) if (config := space.draw(rng)) in space]
    size = math.prod(map(len, space.knobs.values()))
    return drawn, min(size, 10**300) / MAX_SAMPLE
