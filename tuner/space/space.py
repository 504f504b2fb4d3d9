"""The configs that a task's rules allow for one shape. Nothing here enumerates ahead of need."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from random import Random

from tuner.config import Config, Shape, Value, label_of
from tuner.errors import InputError
from tuner.space.expression import Expression, Scope, Undefined

MAX_DEAD_ENDS = 1_000_000


def _holds(rule: Expression, scope: Scope) -> bool:
    try:
        return bool(rule(scope))
    except Undefined:
        return False


class Space:
    def __init__(
        self, knobs: Mapping[str, Sequence[Value]], rules: Sequence[Expression], shape: Shape
    ) -> None:
        self.knobs = knobs
        self.rules = rules
        self.shape = shape
        self._values = {name: {(type(v), v) for v in values} for name, values in knobs.items()}

    def __contains__(self, config: Config) -> bool:
        return (
            config.keys() == self.knobs.keys()
            and all(self.offers(name, value) for name, value in config.items())
            and self.broken_rule(config) is None
        )

    def offers(self, knob: str, value: Value) -> bool:
        return (type(value), value) in self._values[knob]

    def broken_rule(self, config: Config) -> Expression | None:
        scope = {**self.shape, **config}
        return next((rule for rule in self.rules if not _holds(rule, scope)), None)

    def narrowed(self, fixed: Config) -> "Space":
        """The part of the space in which the given knobs have the given values."""
        knobs = {name: [fixed[name]] if name in fixed else vs for name, vs in self.knobs.items()}
        return Space(knobs, self.rules, self.shape)

    def count_up_to(self, most: int) -> int:
        return sum(1 for _ in islice(self.walk(), most))

    def walk(self, rng: Random | None = None) -> Iterator[Config]:
        """Every config once: in the order of the knob lists, or shuffled branch by branch.

        A rule is tested as soon as its knobs are set, and a failure jumps back to the last knob
        that had a part in it, so free knobs are never enumerated under a doomed prefix.
        """
        names = list(self.knobs)
        depth_of = {name: depth for depth, name in enumerate(names)}
        due: list[list[tuple[Expression, set[int]]]] = [[] for _ in names]
        for rule in self.rules:
            depths = {depth_of[name] for name in rule.names if name in depth_of}
            due[max(depths, default=0)].append((rule, depths))
        scope: Config = dict(self.shape)
        dead_ends = 0

        def descend(depth: int) -> Iterator[Config]:
            nonlocal dead_ends
            if depth == len(names):
                dead_ends = 0
                blamed[depth] = set(range(depth))
                yield {name: scope[name] for name in names}
                return
            values = self.knobs[names[depth]]
            blame: set[int] = set()
            for value in rng.sample(values, len(values)) if rng else values:
                scope[names[depth]] = value
                failed = next((at for rule, at in due[depth] if not _holds(rule, scope)), None)
                if failed is None:
                    yield from descend(depth + 1)
                    failed = blamed[depth + 1]
                elif (dead_ends := dead_ends + 1) > MAX_DEAD_ENDS:
                    raise self._too_sparse()
                if depth not in failed:
                    blame = failed
                    break
                blame |= failed
            blamed[depth] = blame - {depth}

        blamed: dict[int, set[int]] = {}
        return descend(0)

    def _too_sparse(self) -> InputError:
        widest = max(self.rules, key=lambda rule: len(rule.names))
        return InputError(
            f"{widest.place}: the rules refuse {MAX_DEAD_ENDS:,} choices in a row at "
            f"{label_of(self.shape)}. Shorten the knob lists, or derive a knob that an equation "
            "fixes in the source instead."
        )
