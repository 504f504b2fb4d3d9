"""The roster: every strategy, by name."""

from collections.abc import Callable
from random import Random

from tuner.errors import InputError, suggestion
from tuner.strategies.base import Strategy
from tuner.strategies.evolve import Evolve
from tuner.strategies.exhaustive import Exhaustive
from tuner.strategies.random import RandomSampling

ROSTER: dict[str, Callable[[Random], Strategy]] = {
    "evolve": Evolve,
    "exhaustive": Exhaustive,
    "random": RandomSampling,
}


def strategy_named(name: str) -> Callable[[Random], Strategy]:
    if name not in ROSTER:
        raise InputError(f"--strategy: unknown strategy {name!r}. {suggestion(name, ROSTER)}")
    return ROSTER[name]
