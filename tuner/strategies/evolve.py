"""An elitist evolutionary search."""

import math
from collections.abc import Iterator
from itertools import islice

from pydantic import Field

from tuner.core.config import Config
from tuner.strategies import base
from tuner.strategies.rounds import InRounds, mutated

MATINGS = 60


class Evolve(InRounds):
    """Breeds the best so far by tournament, uniform crossover and one-knob mutation."""

    class Settings(base.Settings):
        population: int = Field(
            default=8, ge=1, description="the best configs so far, which may breed"
        )
        offspring: int = Field(default=16, ge=1, description="bred in each generation")
        tournament: int = Field(default=3, ge=1, description="configs drawn to choose one parent")

    settings: Settings

    def rounds(self) -> Iterator[Iterator[Config]]:
        """Seeds the population, then breeds it. Both draw from the region, which excludes bans."""
        parents = self.best(self.settings.population)
        if missing := self.settings.population - len(parents):
            yield islice(iter(lambda: self.region.sample(self.rng), None), missing)
        else:
            yield islice(iter(lambda: self._breed(parents), None), self.settings.offspring)

    def _breed(self, parents: list[Config]) -> Config | None:
        # A parent may have been found wrong since the generation began. Then it is dropped.
        parents = [parent for parent in parents if self.cost(parent) < math.inf]
        for _ in range(MATINGS if parents else 0):
            crossed = self._crossed(self._select(parents), self._select(parents))
            if (child := mutated(self.region.space, crossed, self.rng)) in self.region:
                return child
        return self.region.sample(self.rng)

    def _select(self, parents: list[Config]) -> Config:
        """Tournament selection. `parents` is sorted by cost."""
        drawn = self.rng.sample(range(len(parents)), min(self.settings.tournament, len(parents)))
        return parents[min(drawn)]

    def _crossed(self, mother: Config, father: Config) -> Config:
        genes = father | mother
        genes |= {name: value for name, value in father.items() if self.rng.random() < 0.5}
        return self.region.space.fitted(genes)
