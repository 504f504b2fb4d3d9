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

    _rest: Iterator[Config] = iter(())

    def ask(self, region: Region) -> Config | None:
        if (config := next(filter(region.__contains__, self._rest), None)) is None:
            self._rest = self._needed(region.space, region)
            config = next(filter(region.__contains__, self._rest), None)
        return config

    def is_proven(self) -> bool:
        """Also false if a ban links the groups, or the results show that something else does."""
        groups = self.structure.groups
        if any(sum(not r.names.isdisjoint(g) for g in groups) > 1 for r in self.space.rules):
            return False
        if next(self._needed(self.space, None), None) is not None:
            return False
        parts = ((part, self._base(part)) for part in self._parts(self.space))
        combined = (self._cost(self._combined(part, base)) for part, base in parts if base)
        costs = [self._cost(each.config) for each in self.results.values()]
        return math.inf in costs or min(combined, default=0) <= NOISE_RATIO * min(costs, default=0)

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
            alone = (part.fitted(base | {k: config[k] for k in g if k in config}) for g in groups)
            changes = [self._cost(each) - self._cost(base) for each in alone]
            best = min(self._cost(each.config) for each in self.results.values())
            if math.inf in changes or self._cost(base) + sum(changes) < best:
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
