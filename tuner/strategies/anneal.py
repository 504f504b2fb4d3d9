"""Simulated annealing."""

import math
from collections.abc import Iterator

from pydantic import Field

from tuner.core.config import Config
from tuner.strategies import base
from tuner.strategies.rounds import InRounds, adjacent, mutated

DRAWS = 60
FURTHER_MOVE_CHANCE = 0.4
FROZEN_SHARE = 0.02


class Anneal(InRounds):
    """Walks from neighbour to neighbour, and accepts a slower one less often as it cools."""

    class Settings(base.Settings):
        temperature: float = Field(
            default=0.1, gt=0, description="the loss first accepted with probability 1/e"
        )
        cooling: float = Field(
            default=0.97, gt=0, lt=1, description="the temperature's factor per trial"
        )

    settings: Settings

    def rounds(self) -> Iterator[list[Config]]:
        if (current := self.start()) is None:
            return
        yield [current]
        temperature = self.settings.temperature
        while temperature > FROZEN_SHARE * self.settings.temperature:
            if (candidate := self._neighbour(current)) is None:
                return
            yield [candidate]
            # Metropolis's rule on the logarithm of the cost. After a failure, any move passes.
            allowed = temperature * self.rng.expovariate(1)
            if math.log(self.cost(candidate)) <= math.log(self.cost(current)) + allowed:
                current = candidate
            temperature *= self.settings.cooling

    def _neighbour(self, config: Config) -> Config | None:
        """One move away, or sometimes more: a rule may allow two moves only together."""
        for _ in range(DRAWS):
            candidate = self._moved(config)
            while self.rng.random() < FURTHER_MOVE_CHANCE:
                candidate = self._moved(candidate)
            if candidate in self.region:
                return candidate
        return None

    def _moved(self, config: Config) -> Config:
        if self.rng.random() < 0.5:
            return mutated(self.region.space, config, self.rng)
        return self.rng.choice(list(adjacent(self.region.space, config)) or [config])
