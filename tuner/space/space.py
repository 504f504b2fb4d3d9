"""The configs that a task's rules allow for one shape. They are enumerated only on demand."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from random import Random
from typing import Self

from tuner.core.config import Config, Shape, Value
from tuner.core.errors import InputError
from tuner.space import walk
from tuner.space.expression import Expression, Rule
from tuner.space.values import Listed, Values
from tuner.space.walk import TooSparse, Walk

QUICK = 5000
FIRST_PATIENCE = 250
GROWTH = 2


class Space:
    """Knobs and rules at one shape.

    A knob with a condition in `when` is active only where that holds, and otherwise has no value.
    `order` lists the knobs as declared, but each after those that its condition names.
    """

    def __init__(
        self,
        knobs: Mapping[str, Iterable[Value]],
        rules: Sequence[Rule],
        shape: Shape,
        when: Mapping[str, Expression] | None = None,
    ) -> None:
        self.knobs = {
            name: values if isinstance(values, Values) else Listed(values)
            for name, values in knobs.items()
        }
        self.rules = rules
        self.shape = shape
        self.when = when or {}
        self.order = _in_order(list(knobs), self.when)

    def __contains__(self, config: Config) -> bool:
        scope, active = {**self.shape, **config}, 0
        for name, values in self.knobs.items():
            if name in self.when and not self.when[name].holds(scope):
                continue
            if name not in config or values.place(config[name]) is None:
                return False
            active += 1
        return active == len(config) and self.broken_rule(config) is None

    def broken_rule(self, config: Config) -> Rule | None:
        scope = {**self.shape, **config}
        return next((rule for rule in self.rules if not rule.holds(scope, inactive=True)), None)

    def fitted(self, wanted: Mapping[str, Value]) -> Config:
        """A config with each active knob at its wanted value, or its first. Checks no rule."""
        scope: Config = dict(self.shape)
        for name in self.order:
            if name not in self.when or self.when[name].holds(scope):
                values, value = self.knobs[name], wanted.get(name)
                value = value if value is None or value in values else values.own(value)
                scope[name] = values[0] if value is None else value
        return {name: scope[name] for name in self.knobs if name in scope}

    def narrowed(self, fixed: Mapping[str, Value]) -> Self:
        """The part of the space in which the given knobs, where active, have the given values."""
        part = copy.copy(self)
        part.knobs = self.knobs | {name: Listed([value]) for name, value in fixed.items()}
        return part

    def restricted(self, rules: Sequence[Rule]) -> Self:
        """The part of the space that meets these rules too."""
        part = copy.copy(self)
        part.rules = [*self.rules, *rules]
        return part

    def count_up_to(self, most: int) -> int:
        """Counts up to `most` configs. A non-empty space too sparse to count also gives `most`."""
        try:
            return sum(1 for _ in islice(self.walk(patience=QUICK), most))
        except TooSparse:
            return most if self.find(Random(0), lambda config: True, draws=0) is not None else 0

    def draw(self, rng: Random) -> Config:
        """A random value for each knob. The config may break a rule."""
        config = {name: rng.choice(values) for name, values in self.knobs.items()}
        return self.fitted(config) if self.when else config

    def walk(self, rng: Random | None = None, patience: int | None = None) -> Iterator[Config]:
        """Every config once: in the order of the knob lists, or shuffled branch by branch.

        Raises `TooSparse` after `patience` dead ends in a row.
        """
        return Walk(self, rng, patience).descend(0)

    def first(self, most: int) -> Iterator[Config]:
        """Up to `most` configs in order. Stops early if the next is slow to find."""
        with suppress(TooSparse):
            yield from islice(self.walk(patience=QUICK), most)

    def find(self, rng: Random, wanted: Callable[[Config], bool], draws: int) -> Config | None:
        """A random config that is `wanted`, or None if there is none.

        It alternates random draws with shuffled walks, and doubles their limits each round, so one
        empty branch cannot delay it for long.
        """
        patience = FIRST_PATIENCE
        while True:
            for _ in range(draws):
                if (config := self.draw(rng)) in self and wanted(config):
                    return config
            try:
                return next(filter(wanted, self.walk(rng, patience)), None)
            except TooSparse:
                if patience >= walk.MAX_DEAD_ENDS:
                    raise
            draws, patience = patience, GROWTH * patience


def _in_order(names: list[str], when: Mapping[str, Expression]) -> list[str]:
    order: dict[str, None] = {}

    def place(name: str, path: list[str]) -> None:
        if name in path:
            circle = ", which depends on ".join([*path[path.index(name) :], name][1:])
            raise InputError(f"{when[name].place}: {name} depends on {circle}. Break the circle.")
        if name not in order:
            for other in names if name in when else ():
                if other in when[name].names:
                    place(other, [*path, name])
            order[name] = None

    for name in names:
        place(name, [])
    return list(order)


UNIFORM_DRAWS = 200


@dataclass(frozen=True)
class Region:
    """What a strategy may propose from: a space or a basin, without the closed configs.

    `pending` are this box's proposals that have not been tried yet. They are closed too.
    """

    space: Space
    is_open: Callable[[Config], bool]
    pending: Sequence[Config] = ()

    def __contains__(self, config: Config) -> bool:
        return config in self.space and self.is_open(config)

    def narrowed(self, fixed: Mapping[str, Value]) -> "Region":
        return replace(self, space=self.space.narrowed(fixed))

    def walk(self, rng: Random | None = None) -> Iterator[Config]:
        return filter(self.is_open, self.space.walk(rng))

    def sample(self, rng: Random, draws: int = UNIFORM_DRAWS) -> Config | None:
        """A random open config, or None if there is none.

        Uniform while draws hit often enough; a sparse region falls back on a shuffled walk.
        """
        return self.space.find(rng, self.is_open, draws)
