"""Counts the configs that bans close. A space is listed once, for any number of bans and shapes."""

import copy
import math
import time
from collections import ChainMap
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from random import Random

import numpy as np
from numpy.typing import NDArray

from tuner.core.config import Config, Shape, Value
from tuner.core.errors import InputError
from tuner.space.expression import Exclusion, Expression, Rule
from tuner.space.one_of import OneOf
from tuner.space.space import QUICK, Space, TooSparse

COUNTING_S = 1.0
DRAWING_S = 0.5
MAX_DRAWS = 5000
MIN_SAMPLE = 100
# From this many shapes on, a rule that names a shape variable is applied to one shared list.
MANY_SHAPES = 4
MAX_OUTCOMES = 64
MAX_REMEMBERED_BYTES = 50 * 2**20

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Coverage:
    """A ban closes `closed` of `total` configs: of the whole space if `exact`, else of a sample."""

    closed: int
    total: int
    exact: bool
    leaves_none: bool


class _Sample:
    """A space's configs, or if they take over `share` of `COUNTING_S` to list, random ones."""

    def __init__(self, space: Space, share: float) -> None:
        self._knobs, rng = space.knobs, Random(0)
        self._rows: list[list[int | None]] = []
        self.exact = False
        with suppress(TooSparse):
            self.exact = self._take(space.walk(patience=QUICK), share * COUNTING_S)
        if not self.exact:
            draws = (space.draw(rng) for _ in range(MAX_DRAWS))
            self._take(filter(space.__contains__, draws), share * DRAWING_S)
            if len(self._rows) < MIN_SAMPLE:
                self._take(iter(lambda: space.find(rng, bool, draws=0), None), share * DRAWING_S)
        self._places = np.array(self._rows, np.int64).reshape(-1, len(self._knobs))
        self.every: Flags = np.ones(len(self._rows), bool)
        self._rows, self._columns = [], {name: at for at, name in enumerate(self._knobs)}
        self._groups: dict[tuple[str, ...], tuple[list[Config], NDArray[np.intp]]] = {}
        self._flags: dict[object, Flags] = {}

    def meeting(self, rule: Rule, shape: Shape) -> Flags:
        """Evaluates the rule once for each combination of the knobs that it names."""
        sizes = _named(shape, [rule])
        if (key := (repr(sizes), _identity(rule))) not in self._flags:
            if (8 * len(self._groups) + len(self._flags)) * len(self.every) > MAX_REMEMBERED_BYTES:
                self._groups, self._flags = {}, {}
            parts, which = self._grouped_by(tuple(sorted(rule.names & self._knobs.keys())))
            holds = [rule.holds(sizes | part, inactive=True) for part in parts]
            self._flags[key] = np.array(holds, bool)[which]
        return self._flags[key]

    def _grouped_by(self, names: tuple[str, ...]) -> tuple[list[Config], NDArray[np.intp]]:
        if names not in self._groups:
            places = self._places[:, [self._columns[name] for name in names]]
            rows, which = np.unique(places, axis=0, return_inverse=True)
            pairs = (zip(names, row, strict=True) for row in rows.tolist())
            parts = [{k: self._knobs[k][at] for k, at in each if at >= 0} for each in pairs]
            self._groups[names] = parts, which.ravel()
        return self._groups[names]

    def _take(self, configs: Iterable[Config], seconds: float) -> bool:
        """Keeps each value's place, or -1 for an inactive knob. Returns whether it took all."""
        self._rows, until, knobs = [], time.monotonic() + seconds, self._knobs.items()
        for config in configs:
            self._rows.append([own.place(config[k]) if k in config else -1 for k, own in knobs])
            if time.monotonic() > until:
                return False
        return True


class BanCounter:
    """Counts for one backend of a task, which has this many `shapes`."""

    def __init__(self, shapes: int) -> None:
        self._shapes = shapes
        self._samples: dict[object, _Sample] = {}

    def coverage(self, space: Space, where: Expression) -> Coverage:
        sample, legal = self._legal(space)
        closed = legal
        for part in where.parts:
            closed = closed & ~sample.meeting(Exclusion(part), space.shape)
        count, total = int(np.count_nonzero(closed)), int(np.count_nonzero(legal))
        leaves_none = count == total
        if leaves_none and not sample.exact:
            try:
                rest = space.restricted([Exclusion(where)])
                leaves_none = next(rest.walk(patience=QUICK), None) is None
            except TooSparse:
                leaves_none = False
        return Coverage(count, total, sample.exact, leaves_none)

    def _legal(self, space: Space) -> tuple[_Sample, Flags]:
        """A sample, and which of its configs are in the space."""
        if self._shapes >= MANY_SHAPES:
            common = copy.copy(space)
            common.rules = [rule for rule in space.rules if _is_common(rule, space)]
            # Conditions may give each shape another space, so later ones get ever less time.
            sample = self._sample(common, min(1, MANY_SHAPES / (1 + len(self._samples)) ** 2))
            legal = sample.every
            for rule in (rule for rule in space.rules if not _is_common(rule, space)):
                legal = legal & sample.meeting(rule, space.shape)
            if sample.exact or np.count_nonzero(legal) >= MIN_SAMPLE:
                return sample, legal
        sample = self._sample(space, min(1, MANY_SHAPES / self._shapes))
        return sample, sample.every

    def _sample(self, space: Space, share: float) -> _Sample:
        sizes = _named(space.shape, space.rules)
        conditions = (_outcomes(when, space) for when in space.when.values())
        if (key := (repr(sizes), *conditions, *map(_identity, space.rules))) not in self._samples:
            self._samples[key] = _Sample(space, share)
        return self._samples[key]


def _identity(rule: Rule) -> object:
    """Lists of configs differ though their text is the same."""
    return rule if isinstance(rule, OneOf) else (type(rule), rule.text)


def _outcomes(when: Expression, space: Space) -> object:
    """Equal for shapes at which a knob is active in the same configs, as by `M > 12`."""
    if not (sizes := _named(space.shape, [when])):
        return None
    names = sorted(when.names & space.knobs.keys())
    if math.prod(len(space.knobs[name]) + 1 for name in names) > MAX_OUTCOMES:
        return repr(sizes)
    choices = ([{}, *({name: value} for value in space.knobs[name])] for name in names)
    try:
        return tuple(
            when.holds(ChainMap[str, Value](dict(sizes), *parts)) for parts in product(*choices)
        )
    except InputError:  # No config may have such values together.
        return repr(sizes)


def _is_common(rule: Rule, space: Space) -> bool:
    return not (isinstance(rule, OneOf) or rule.names & space.shape.keys())


def _named(shape: Shape, rules: Iterable[Rule]) -> Shape:
    return {name: shape[name] for rule in rules for name in rule.names & shape.keys()}
