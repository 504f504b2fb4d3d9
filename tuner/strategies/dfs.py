"""Branch and bound.

Once a config beats its own bound, the bounds are wrong, and no further branch is skipped.
"""

import math
from collections.abc import Iterator
from functools import cached_property

from tuner.core.config import Config, key_of
from tuner.space.bounds import Spans
from tuner.space.expression import Scope
from tuner.space.space import Region, Space
from tuner.space.structure import Bound
from tuner.strategies.base import Result, Solver


class _Below:
    """A rule that holds where the bound is below `cost`, which may fall during a walk."""

    text = "bound < best"
    reason = "cannot beat the best"
    place = "dfs"

    def __init__(self, bound: Bound, cost: float) -> None:
        self._bound, self.cost = bound, cost
        self.names = bound.names

    def holds(self, scope: Scope, inactive: bool = True) -> bool:
        return self._bound.at(scope) < self.cost

    def truth(self, spans: Spans) -> bool | None:
        return None if self._bound.over(spans) < self.cost else False


class DepthFirst(Solver):
    """Every config but those whose roofline bound cannot beat the best. It proves the optimum."""

    def tell(self, result: Result) -> None:
        super().tell(result)
        vars(self).pop("_cost_to_beat", None)

    def configs(self, region: Region) -> Iterator[Config]:
        return self._walk(region.space)

    def is_proven(self) -> bool:
        return all(key_of(config) in self.results for config in self._walk(self.space))

    def _walk(self, space: Space) -> Iterator[Config]:
        below = _Below(self.structure.bound, self._cost_to_beat)
        for config in space.restricted([below]).walk():
            yield config
            below.cost = self._cost_to_beat

    @cached_property
    def _cost_to_beat(self) -> float:
        """The best cost. A result below its bound refutes the bound, and nothing is then pruned."""
        best = math.inf
        for each in self.results.values():
            if each.cost is not None:
                if each.cost < self.structure.bound.at(self.space.shape | each.config):
                    return math.inf
                best = min(best, each.cost)
        return best
