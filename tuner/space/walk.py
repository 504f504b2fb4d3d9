"""A depth-first walk over a space, with pruning and conflict-directed backjumping.

A rule's bounds are checked as each of its knobs is set, and it is evaluated once all are set. A
failure jumps back to the last knob that was involved. A long range is halved until its parts are
short.
"""

from collections.abc import Generator, Iterator
from random import Random
from typing import TYPE_CHECKING

from tuner.core.config import Config, Value, label_of
from tuner.core.errors import InputError
from tuner.space.bounds import Span, point
from tuner.space.expression import Rule
from tuner.space.values import Values

if TYPE_CHECKING:
    from tuner.space.space import Space

MAX_DEAD_ENDS = 1_000_000
SHORT_RUN = 8

ConflictSet = set[int]
"""The depths of the knobs that were involved in a failure."""


class TooSparse(InputError):
    """A walk has met more dead ends in a row than its `patience` allows."""


class Walk:
    """The state of one walk. `descend(0)` yields the configs."""

    def __init__(self, space: "Space", rng: Random | None, patience: int | None) -> None:
        self._patience = min(patience or MAX_DEAD_ENDS, MAX_DEAD_ENDS)
        self._space = space
        self._rng = rng
        self._dead_ends = 0
        self._scope: Config = dict(space.shape)
        # A knob that may turn out inactive has no span: its rules might then hold regardless.
        self._open: dict[str, Span | None] = {
            name: values.rising.span(0, -1) if values.rising and name not in space.when else None
            for name, values in space.knobs.items()
        }
        self._spans = {name: point(size) for name, size in space.shape.items()} | self._open
        self._causes: dict[str, ConflictSet] = {}
        for depth, name in enumerate(space.order):
            self._causes[name] = {depth} | self._conflicts(space.when.get(name))
        self._due: list[list[tuple[Rule, ConflictSet, int]]] = [[] for _ in space.order]
        for rule in space.rules:
            conflicts = self._conflicts(rule)
            for depth in conflicts or {0}:
                set_by_then = {each for each in conflicts if each <= depth}
                self._due[depth].append((rule, set_by_then, max(conflicts, default=0)))

    def descend(self, depth: int) -> Generator[Config, None, ConflictSet]:
        space = self._space
        if depth == len(space.order):
            self._dead_ends = 0
            yield {name: self._scope[name] for name in space.knobs if name in self._scope}
            return set(range(depth))
        name = space.order[depth]
        conflicts = set(self._causes[name])
        active = name not in space.when or space.when[name].holds(self._scope)
        for value in self._choices(depth, conflicts) if active else [None]:
            self._spans[name] = None if value is None else point(value)
            if value is not None:
                self._scope[name] = value
            failed = self._failure(depth, exact=True)
            if failed is None:
                failed = yield from self.descend(depth + 1)
            if depth not in failed:
                conflicts = failed
                break
            conflicts |= failed
        self._scope.pop(name, None)
        self._spans[name] = self._open[name]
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
        for rule, conflicts, last in self._due[depth]:
            if exact and depth == last:
                broken = not rule.holds(self._scope, inactive=True)
            else:
                broken = rule.truth(self._spans) is False
            if broken:
                self._dead_ends += 1
                if self._dead_ends > self._patience:
                    raise TooSparse(
                        f"{rule.place}: the rules refuse {self._patience:,} choices in a row at "
                        f"{label_of(self._space.shape)}. Shorten the knob lists, or derive a knob "
                        "that an equation fixes in the source instead."
                    )
                return conflicts
        return None

    def _conflicts(self, expression: Rule | None) -> ConflictSet:
        names = expression.names & self._space.knobs.keys() if expression else ()
        return {depth for name in names for depth in self._causes[name]}
