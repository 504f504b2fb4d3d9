"""Moves from a config to its neighbours. None of them checks the space's rules."""

from collections.abc import Iterator
from random import Random

from tuner.core.config import Config, Value
from tuner.space.space import Space
from tuner.space.values import Values

MAX_BRANCHES = 64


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
