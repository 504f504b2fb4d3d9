"""Dynamic programming over independent groups of knobs."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from tuner.core.config import Config, key_of
from tuner.space.space import Region, Space
from tuner.strategies.base import Solver

# The groups' best values together may be this much slower than another config, by noise alone.
NOISE_RATIO = 1.05


class ByGroups(Solver):
    """Each of the task's independent groups of knobs alone, and then their best values together.

    It does so for each setting of the knobs that are in no group.
    """

    def configs(self, region: Region) -> Iterator[Config]:
        return self._needed(region.space, region)

    def is_proven(self) -> bool:
        """Also false if a ban links the groups, or the results show that something else does."""
        groups = self.structure.groups
        if any(sum(not r.names.isdisjoint(g) for g in groups) > 1 for r in self.space.rules):
            return False
        if next(self._needed(self.space, None), None) is not None:
            return False
        parts = list(filter(None, map(self._costs_by_sum, self._parts(self.space))))
        favoured = min((costs[0] for costs in parts), default=0)
        return favoured <= NOISE_RATIO * min(map(min, parts), default=0)

    def _costs_by_sum(self, part: Space) -> list[float]:
        """The measured costs of the configs that the sum predicts, its favourite first.

        That is the groups' best values together, unless they failed.
        """
        if (base := self._base(part)) is None:
            return []
        results = (each for each in self.results.values() if each.config in part)
        pairs = sorted((self._sum(part, base, r.config), r.cost) for r in results if r.cost)
        return [cost for predicted, cost in pairs if predicted < math.inf]

    def _sum(self, part: Space, base: Config, config: Config) -> float:
        """The predicted cost. Infinite if one group's values, put into the base, have no cost."""
        own = ({name: config[name] for name in g if name in config} for g in self.structure.groups)
        changes = (self._cost(part.fitted(base | values)) - self._cost(base) for values in own)
        return self._cost(base) + sum(changes)

    def _needed(self, space: Space, region: Region | None) -> Iterator[Config]:
        """The configs that still need a result, as far as the results so far tell."""

        def is_awaited(config: Config) -> bool:
            can_come = region is None or config in region or config in region.pending
            return can_come and key_of(config) not in self.results

        for part in self._parts(space):
            if (base := self._base(part)) is None:
                yield from islice(filter(is_awaited, part.walk()), 1)
                continue
            is_complete = True
            for group in self.structure.groups:
                for config in filter(is_awaited, _varied(part, base, group)):
                    is_complete = False
                    yield config
            if is_complete:
                yield from filter(is_awaited, self._contenders(part, base))

    def _parts(self, space: Space) -> Iterator[Space]:
        """The space for each setting of the knobs that are in no group."""
        grouped = {name for group in self.structure.groups for name in group}
        shared = {name: values for name, values in space.knobs.items() if name not in grouped}
        rules = [rule for rule in space.rules if rule.names.isdisjoint(grouped)]
        when = {name: each for name, each in space.when.items() if name in shared}
        return map(space.narrowed, Space(shared, rules, space.shape, when).walk())

    def _base(self, part: Space) -> Config | None:
        """The first config that worked. It is the same for twins, and after a restart."""
        working = (each.config for each in self.results.values() if each.cost is not None)
        return next(filter(part.__contains__, working), None)

    def _contenders(self, part: Space, base: Config) -> Iterator[Config]:
        """The groups' best values together. After a failure, all that may still be better.

        Groups that are independent in time may fail together, as by using too many registers.
        """
        yield (combined := self._combined(part, base))
        groups = self.structure.groups
        varied = [combined, *(config for group in groups for config in _varied(part, base, group))]
        if key_of(combined) not in self.results or max(map(self._cost, varied)) < math.inf:
            return
        for config in part.walk():
            predicted = self._sum(part, base, config)
            best = min(self._cost(each.config) for each in self.results.values())
            if predicted == math.inf or predicted < best:
                yield config

    def _combined(self, part: Space, base: Config) -> Config:
        wanted = dict(base)
        for group in self.structure.groups:
            best = min([base, *_varied(part, base, group)], key=self._cost)
            wanted |= {name: best[name] for name in group if name in best}
        return part.fitted(wanted)

    def _cost(self, config: Config) -> float:
        result = self.results.get(key_of(config))
        return math.inf if result is None or result.cost is None else result.cost


def _varied(part: Space, base: Config, group: Sequence[str]) -> Iterator[Config]:
    """The base with every setting of one group."""
    return part.narrowed({name: value for name, value in base.items() if name not in group}).walk()
