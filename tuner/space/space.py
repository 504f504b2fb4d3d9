"""The configs that a task's rules allow for one shape. They are enumerated only on demand."""

import copy
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from random import Random
from typing import Any, Self

from tuner.core.activity import checkpoint, doing
from tuner.core.config import Config, Shape, Value, at_text
from tuner.core.errors import InputError
from tuner.space.bounds import Span, point
from tuner.space.expression import Expression, Rule
from tuner.space.values import Listed, Values

# Values of `patience`: the number of dead ends in a row after which a walk gives up.
FIRST_PATIENCE = 250
QUICK = 5000
MAX_DEAD_ENDS = 1_000_000

# Counting gives up after so many dead ends in all, or so many values of knobs.
MAX_DEAD_ENDS_IN_COUNT = 100_000
MAX_VALUES_IN_COUNT = 1_000_000
CHECKPOINT_EVERY = 256

SHORT_RUN = 8
UNIFORM_DRAWS = 200

ConflictSet = set[int]
"""The depths of the knobs that were involved in a failure."""


class TooSparse(InputError):
    """A walk has met more dead ends in a row than its `patience` allows."""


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
        """Counts up to `most` configs. A non-empty space too slow to count also gives `most`."""
        walk, count = _Walk(self, None, QUICK), 0
        try:
            for _ in islice(walk, most):
                is_large = count * len(self.knobs) > MAX_VALUES_IN_COUNT
                if is_large or walk.all_dead_ends > MAX_DEAD_ENDS_IN_COUNT:
                    return most
                count += 1
            return count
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
        return iter(_Walk(self, rng, patience))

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
            try:
                with doing("Looking for a config that meets the rules"):
                    for drawn in range(1, draws + 1):
                        if (config := self.draw(rng)) in self and wanted(config):
                            return config
                        if drawn % CHECKPOINT_EVERY == 0:
                            checkpoint()
                    return next(filter(wanted, self.walk(rng, patience)), None)
            except TooSparse:
                if patience >= MAX_DEAD_ENDS:
                    raise
            draws, patience = patience, 2 * patience


def _in_order(names: list[str], when: Mapping[str, Expression]) -> list[str]:
    if not when:
        return names
    order: dict[str, None] = {}
    places = {name: at for at, name in enumerate(names)}
    for first in names:
        if first not in when:
            order[first] = None
        path = [] if first in order else [first]
        while path:
            needed = when[path[-1]].names & places.keys() if path[-1] in when else ()
            name = min((n for n in needed if n not in order), key=places.__getitem__, default=None)
            if name is None:
                order[path.pop()] = None
            elif name in path:
                circle = ", which depends on ".join([*path[path.index(name) + 1 :], name])
                place = when[name].place
                raise InputError(f"{place}: {name} depends on {circle}. Break the circle.")
            else:
                path.append(name)
    return list(order)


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


class _Walk:
    """A depth-first walk over a space, with pruning and conflict-directed backjumping.

    A rule's bounds are checked as each of its knobs is set, and it is evaluated once all are set. A
    failure jumps back to the last knob that was involved. A long range is halved until its parts
    are short.
    """

    def __init__(self, space: Space, rng: Random | None, patience: int | None) -> None:
        self._patience = min(patience or MAX_DEAD_ENDS, MAX_DEAD_ENDS)
        self._space = space
        self._rng = rng
        self._dead_ends = self.all_dead_ends = 0
        self._scope: Config = dict(space.shape)
        # A knob that may turn out inactive has no span: its rules might then hold regardless.
        self._unset_spans: dict[str, Span | None] = {
            name: values.rising.span(0, -1) if values.rising and name not in space.when else None
            for name, values in space.knobs.items()
        }
        self._spans = {name: point(size) for name, size in space.shape.items()} | self._unset_spans
        self._causes: dict[str, ConflictSet] = {}
        for depth, name in enumerate(space.order):
            self._causes[name] = {depth} | self._conflicts(space.when.get(name))
        self._rules_at: list[list[tuple[Rule, ConflictSet, int]]] = [[] for _ in space.order]
        for rule in space.rules:
            conflicts = self._conflicts(rule)
            for depth in conflicts or {0}:
                set_by_then = {each for each in conflicts if each <= depth}
                self._rules_at[depth].append((rule, set_by_then, max(conflicts, default=0)))

    def __iter__(self) -> Iterator[Config]:
        """It keeps a stack of its own, since there may be more knobs than Python's has room for."""
        knobs, scope = self._space.knobs, self._scope
        levels: list[Generator[None, Any, ConflictSet]] = []
        every = set(range(len(knobs)))
        while True:
            failed = None
            if len(levels) < len(knobs):
                levels.append(self._level(len(levels)))
            else:
                self._dead_ends, failed = 0, every
                yield {name: scope[name] for name in knobs if name in scope}
            while levels:
                try:
                    levels[-1].send(failed)
                    break
                except StopIteration as end:
                    levels.pop()
                    failed = end.value
            else:
                return

    def _level(self, depth: int) -> Generator[None, ConflictSet, ConflictSet]:
        """Yields after setting each value that may do, and is sent the conflicts found below it."""
        space = self._space
        name = space.order[depth]
        conflicts = set(self._causes[name])
        active = name not in space.when or space.when[name].holds(self._scope)
        for value in self._choices(depth, conflicts) if active else [None]:
            self._spans[name] = None if value is None else point(value)
            if value is not None:
                self._scope[name] = value
            failed = self._failure(depth, exact=True)
            if failed is None:
                failed = yield
            if depth not in failed:
                conflicts = failed
                break
            conflicts |= failed
        self._scope.pop(name, None)
        self._spans[name] = self._unset_spans[name]
        return conflicts - {depth}

    def _choices(self, depth: int, conflicts: ConflictSet) -> Iterator[Value]:
        name, rng = self._space.order[depth], self._rng
        values: Values = self._space.knobs[name]
        runs = [range(len(values))]
        while runs:
            run = runs.pop()
            if len(run) <= SHORT_RUN:
                yield from (values[i] for i in (rng.sample(run, len(run)) if rng else run))
                continue
            if values.rising is values:
                self._spans[name] = values.span(run[0], run[-1])
                if (failed := self._failure(depth, exact=False)) is not None:
                    conflicts |= failed
                    continue
            halves = [run[len(run) // 2 :], run[: len(run) // 2]]
            runs += rng.sample(halves, 2) if rng else halves

    def _failure(self, depth: int, exact: bool) -> ConflictSet | None:
        for rule, conflicts, last in self._rules_at[depth]:
            if exact and depth == last:
                broken = not rule.holds(self._scope, inactive=True)
            else:
                broken = rule.truth(self._spans) is False
            if broken:
                self._dead_ends += 1
                self.all_dead_ends += 1
                if self.all_dead_ends % CHECKPOINT_EVERY == 0:
                    checkpoint()
                if self._dead_ends > self._patience:
                    raise TooSparse(
                        f"{rule.place}: the rules refuse {self._patience:,} choices in a row"
                        f"{at_text(self._space.shape)}. Shorten the knob lists, or derive a knob "
                        "that an equation fixes in the source instead."
                    )
                return conflicts
        return None

    def _conflicts(self, expression: Rule | None) -> ConflictSet:
        names = expression.names & self._space.knobs.keys() if expression else ()
        return {depth for name in names for depth in self._causes[name]}
