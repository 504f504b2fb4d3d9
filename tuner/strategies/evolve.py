"""An elitist evolutionary search: tournaments, uniform crossover and one-knob mutation."""

import heapq
from random import Random

from tuner.config import Config, key_of
from tuner.space.region import Region

POPULATION = 8
OFFSPRING = 16
TOURNAMENT = 3
MATINGS = 100


class Evolve:
    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._viable: dict[str, tuple[float, Config]] = {}
        self._parents: list[tuple[float, Config]] = []
        self._unborn = 0

    def ask(self, region: Region) -> Config | None:
        if len(self._viable) < POPULATION:
            return region.sample(self._rng)
        if self._unborn == 0:
            self._parents = heapq.nsmallest(POPULATION, self._viable.values(), key=lambda p: p[0])
            self._unborn = OFFSPRING
        self._unborn -= 1
        for _ in range(MATINGS):
            child = self._mutated(self._crossed(self._select(), self._select()), region)
            if child in region:
                return child
        return region.sample(self._rng)

    def tell(self, config: Config, cost: float | None) -> None:
        if cost is not None:
            self._viable[key_of(config)] = (cost, config)
        elif self._viable.pop(key_of(config), None):
            self._unborn = 0  # It may be a parent, and a wrong kernel never reproduces.

    def _select(self) -> Config:
        return min(self._rng.sample(self._parents, TOURNAMENT), key=lambda p: p[0])[1]

    def _crossed(self, mother: Config, father: Config) -> Config:
        return {name: self._rng.choice((mother, father))[name] for name in mother}

    def _mutated(self, config: Config, region: Region) -> Config:
        knobs = region.space.knobs
        child = {
            name: config[name] if region.space.offers(name, config[name]) else values[0]
            for name, values in knobs.items()
        }
        if free := [name for name, values in knobs.items() if len(values) > 1]:
            name = self._rng.choice(free)
            child[name] = self._rng.choice(knobs[name])
        return child
