"""What the local searches share: a base class to write them as loops, and moves between configs.

A move does not check the space's rules.
"""

import heapq
import math
from collections.abc import Iterable, Iterator
from random import Random

from tuner.core.config import Config, Value, key_of
from tuner.space.space import Region, Space
from tuner.space.values import Values
from tuner.strategies.base import Result, Settings, Strategy

# After this many rounds with no new config, a random one is proposed.
MAX_IDLE_ROUNDS = 40

MAX_BRANCHES = 64


class InRounds(Strategy):
    """Base class for a strategy written as a generator, `rounds`, that yields batches of configs.

    The generator resumes when none of its batch is pending. It restarts when it returns, or when
    the region moves to another basin. Configs that are not open are skipped, so a known one costs
    nothing. A batch may be lazy: its configs are taken one at a time.
    """

    region: Region

    def __init__(self, space: Space, rng: Random, settings: Settings) -> None:
        super().__init__(space, rng, settings)
        self._viable: dict[str, tuple[float, Config]] = {}
        self._loop: Iterator[Iterable[Config]] = iter(())
        self._loop_space: Space | None = None
        self._unasked: Iterator[Config] = iter(())
        self._asked: list[Config] = []
        self._fresh = True

    def rounds(self) -> Iterator[Iterable[Config]]:
        raise NotImplementedError

    def cost(self, config: Config) -> float:
        """The config's cost, or infinity if it failed or has no result."""
        return self._viable.get(key_of(config), (math.inf,))[0]

    def best(self, count: int) -> list[Config]:
        found = heapq.nsmallest(count, self._viable.values(), key=lambda pair: pair[0])
        return [config for _, config in found]

    def start(self) -> Config | None:
        """Where to start: first the best known config, and after a restart a random one."""
        fresh, self._fresh = self._fresh, False
        for config in self.best(1) if fresh else ():
            if (config := self.region.space.fitted(config)) in self.region.space:
                return config
        return self.region.sample(self.rng)

    def ask(self, region: Region) -> Config | None:
        self.region = region
        if self._loop_space is None or self._loop_space.knobs != region.space.knobs:
            self._loop, self._loop_space, self._fresh = iter(()), region.space, True
        for _ in range(MAX_IDLE_ROUNDS):
            for config in self._unasked:
                if config in region:
                    self._asked.append(config)
                    return config
            if any(config in region.pending for config in self._asked):
                return None
            self._asked.clear()
            if (configs := next(self._loop, None)) is None:
                self._loop = self.rounds()
            self._unasked = iter(configs or ())
        return region.sample(self.rng)

    def tell(self, result: Result) -> None:
        if result.cost is None:
            self._viable.pop(key_of(result.config), None)
        else:
            self._viable[key_of(result.config)] = result.cost, result.config


def free_knobs(space: Space, config: Config) -> list[str]:
    """The active knobs that have another value."""
    return [name for name in config if len(space.knobs[name]) > 1]


def changed(space: Space, config: Config, changes: Config) -> Config:
    """Applies the changes. A knob that they activate takes its first value."""
    return space.fitted(config | changes) if space.when else config | changes


def steps(values: Values, value: Value, direction: int) -> list[Value]:
    """The next number up or down. Strings have no order, so all others are one step up."""
    if values.rising is None:
        return [other for other in values if other != value] if direction > 0 else []
    place = (values.rising.place(value) or 0) + direction
    return [values.rising[place]] if 0 <= place < len(values) else []


def branches(values: Values, rng: Random) -> list[Value]:
    """All the values in random order, or a sample of a long range."""
    return [values[i] for i in rng.sample(range(len(values)), min(len(values), MAX_BRANCHES))]


def adjacent(space: Space, config: Config) -> Iterator[Config]:
    """The configs at distance 1: one knob moves by one step."""
    for name in free_knobs(space, config):
        for direction in -1, 1:
            for value in steps(space.knobs[name], config[name], direction):
                yield changed(space, config, {name: value})


def mutated(space: Space, config: Config, rng: Random) -> Config:
    """The config with one random knob set to another random value."""
    if not (free := free_knobs(space, config)):
        return config
    values = space.knobs[name := rng.choice(free)]
    place = (values.place(config[name]) or 0) + rng.randrange(1, len(values))
    return changed(space, config, {name: values[place % len(values)]})
