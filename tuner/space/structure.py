"""What a task declares about its costs, which lets a search leave configs out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tuner.space.bounds import Spans
from tuner.space.expression import Expression, Scope


@dataclass(frozen=True)
class Bound:
    """A lower bound on a config's cost: the greatest of some amounts, each over its rate."""

    terms: Sequence[tuple[Expression, float]] = ()

    @property
    def names(self) -> set[str]:
        return {name for amount, _ in self.terms for name in amount.names}

    def over(self, spans: Spans) -> float:
        """The least that any config within the spans can cost."""
        return max([0, *((amount.lowest(spans) or 0) / rate for amount, rate in self.terms)])

    def at(self, scope: Scope) -> float:
        """An amount that has no value there bounds nothing."""
        return max(
            [0, *(amount(scope) / rate for amount, rate in self.terms if amount.holds(scope))]
        )


@dataclass(frozen=True)
class Structure:
    """Given the knobs that are in no group, the cost is a sum with a term for each group."""

    groups: Sequence[Sequence[str]] = ()
    bound: Bound = field(default_factory=Bound)
