"""A space seen along two knobs: what is there, what was tried, how fast, and what is banned."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from random import Random

from fleet.control.bans.scope import allowed
from tui.data.logs import LogRow
from tuner.core.config import Config, Value
from tuner.space.space import QUICK, Space
from tuner.space.walk import TooSparse

MAX_SAMPLE = 12_000
MAX_VALUES = 64

Axes = tuple[str, str]
"""The knob across, and the one down. With only one knob the second is empty."""

Spot = tuple[str, str]
"""A cell, by the `repr` of its values, which tells 1 from true."""


@dataclass(frozen=True)
class Cell:
    """`size` is its number of configs, and `banned` the share of them that is closed."""

    size: float = 0.0
    banned: float = 0.0
    tried: int = 0
    failed: int = 0
    bests: dict[str, LogRow] = field(default_factory=dict)

    @property
    def speed(self) -> float | None:
        """The mean, over the devices that have timed something here, of their best."""
        speeds = [row.speed or 0 for row in self.bests.values()]
        return sum(speeds) / len(speeds) if speeds else None


@dataclass(frozen=True)
class Heat:
    """Sizes are `exact`, or else from a sample. They count once for each device.

    `when` has the condition of each knob that can be off, which is an empty value.
    """

    knobs: list[str]
    axes: Axes
    across: list[Value]
    down: list[Value]
    cells: dict[Spot, Cell]
    exact: bool
    when: dict[str, str]


def spot_of(config: Config, axes: Axes) -> Spot:
    return repr(config.get(axes[0], "")), repr(config.get(axes[1], ""))


class Atlas:
    """Of one space, which it knows by a sample of its configs."""

    def __init__(self, space: Space, basin_knobs: Sequence[str]) -> None:
        self._space = space
        varied = [name for name, values in space.knobs.items() if len(values) > 1]
        self.knobs = list(dict.fromkeys([*basin_knobs, *varied])) or list(space.knobs)[:1]
        self._sample, self._weight = _sample_of(space)
        self._grounds: object = None
        self._rows: list[LogRow] = []
        self._counted = 0
        self._cells: dict[Spot, Cell] = {}
        self._seen: tuple[dict[str, Value], dict[str, Value]] = {}, {}

    def heat(self, axes: Axes | None, rows: list[LogRow], rules: list[str], devices: int) -> Heat:
        """`rules` are the bans that bind every device in view. Only new rows cost anything."""
        if axes is None or not set(axes) <= {*self.knobs, ""}:
            axes = self.knobs[0], [*self.knobs, ""][1]
        if self._grounds != (axes, rules, devices):
            self._grounds, self._rows = (axes, rules, devices), []
            self._cells = self._empty_cells(axes, rules, max(1, devices))
        if rows is not self._rows:
            self._cells = {spot: Cell(c.size, c.banned) for spot, c in self._cells.items()}
            self._rows, self._counted, self._seen = rows, 0, ({}, {})
        for row in rows[self._counted :]:
            self._add(row, axes)
        self._counted = len(rows)
        across, down = (self._values(axes[side], self._seen[side].values()) for side in (0, 1))
        when = {name: each.text for name, each in self._space.when.items()}
        return Heat(self.knobs, axes, across, down, dict(self._cells), self._weight == 1, when)

    def _add(self, row: LogRow, axes: Axes) -> None:
        """Cells are replaced and never changed, since another thread draws them."""
        config, device = row.record.trial.config, row.subject.device
        cell = self._cells.get(spot := spot_of(config, axes)) or Cell()
        bests, best = cell.bests, cell.bests.get(device)
        if row.cost and (best is None or row.cost < (best.cost or 0)):
            bests = bests | {device: row}
        failed = cell.failed + (row.cost is None)
        self._cells[spot] = Cell(cell.size, cell.banned, cell.tried + 1, failed, bests)
        for side in 0, 1:
            self._seen[side][spot[side]] = config.get(axes[side], "")

    def _empty_cells(self, axes: Axes, rules: list[str], devices: int) -> dict[Spot, Cell]:
        sizes = Counter(spot_of(config, axes) for config in self._sample)
        bans = allowed(Space(self._space.knobs, [], self._space.shape), rules)
        closed = Counter(spot_of(c, axes) for c in self._sample if rules and bans.broken_rule(c))
        return {at: Cell(n * self._weight * devices, closed[at] / n) for at, n in sizes.items()}

    def _values(self, knob: str, tried: Iterable[Value]) -> list[Value]:
        """Of a long range, only those that were tried. An inactive knob's is empty."""
        if not knob:
            return [""]
        values = self._space.knobs[knob]
        if len(values) > MAX_VALUES:
            known = [value for value in tried if value in values] or [values[0]]
            return sorted(known, key=lambda value: values.place(value) or 0)
        return [*values, *[""] * (knob in self._space.when)]


def _sample_of(space: Space) -> tuple[list[Config], float]:
    """Also gives how many configs each stands for."""
    with suppress(TooSparse):
        if len(whole := list(islice(space.walk(patience=QUICK), MAX_SAMPLE + 1))) <= MAX_SAMPLE:
            return whole, 1
    rng = Random(0)
    drawn = [config for _ in range(MAX_SAMPLE) if (config := space.draw(rng)) in space]
    size = math.prod(map(len, space.knobs.values()))
    return drawn, min(size, 10**300) / MAX_SAMPLE
