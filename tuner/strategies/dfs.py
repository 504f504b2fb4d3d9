"""Branch and bound.

Once a config beats its own bound, the bounds are wrong, and no further branch is skipped.
"""

import math
from collections.abc import Iterator

from tuner.core.config import Config, key_of
from tuner.space.bounds import Spans
from tuner.space.expression import Scope
from tuner.space.space import Region, Space
from tuner.space.structure import Bound
from tuner.strategies.base import Solver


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

    _rest: Iterator[Config] = iter(())
    _below = _Below(Bound(), math.inf)

    def ask(self, region: Region) -> Config | None:
        self._below.cost = self._cost_to_beat()
        if (config := next(filter(region.__contains__, self._rest), None)) is None:
            # Start over before giving up: a skipped config may be open again.
            self._below = _Below(self.structure.bound, self._cost_to_beat())
            self._rest = self._walk(region.space, self._below)
            config = next(filter(region.__contains__, self._rest), None)
        return config

    def is_proven(self) -> bool:
        left = self._walk(self.space, _Below(self.structure.bound, self._cost_to_beat()))
        return all(key_of(config) in self.results for config in left)

    def _walk(self, space: Space, below: _Below) -> Iterator[Config]:
        return space.restricted([below]).walk()

    def _cost_to_beat(self) -> float:
        """The best cost. A result below its bound refutes the bound, and nothing is then pruned."""
        best = math.inf
        for each in self.results.values():
            if each.cost is not None:
                if each.cost < self.structure.bound.at(self.space.shape | each.config):
                    return math.inf
                best = min(best, each.cost)
        return best
