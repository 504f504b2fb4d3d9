"""Drives a strategy with `ask` and `tell`, as a search does."""

from random import Random

from tuner.core.config import key_of
from tuner.space.expression import Expression
from tuner.space.space import Region, Space
from tuner.space.structure import Structure
from tuner.strategies.base import Result
from tuner.strategies.registry import StrategyFactory


def space_of(knobs, *rules, shape=None, **when):
    names = [*knobs, *(shape or {})]
    conditions = {name: Expression(text, names, f"{name}.when") for name, text in when.items()}
    return Space(
        knobs, [Expression(rule, names, "rule") for rule in rules], shape or {}, conditions
    )


class Driver:
    def __init__(
        self, name, space, cost, seed=0, banned=lambda config: False, structure=None, **settings
    ):
        factory = StrategyFactory(space, {name: settings}, structure=structure or Structure())
        self.strategy = factory.make(name, Random(seed))
        self.space, self.cost, self.banned = space, cost, banned
        self.tried, self.pending, self.batches = {}, [], []

    def is_open(self, config):
        return key_of(config) not in self.tried and not self.banned(config)

    def ask(self, space=None):
        region = Region(space or self.space, self.is_open, list(self.pending))
        if (config := self.strategy.ask(region)) is not None:
            assert config in region
            self.tried[key_of(config)] = config
            self.pending.append(config)
        return config

    def tell(self, config, origin=""):
        self.tried[key_of(config)] = config
        self.strategy.tell(Result(config, self.cost(config), origin=origin))

    def run(self, budget=1000, ahead=1):
        """Tells each batch's results in reverse order. Returns the configs as proposed."""
        while len(self.tried) < budget:
            while len(self.pending) < ahead and len(self.tried) < budget and self.ask():
                pass
            if not self.pending:
                break
            self.batches.append(list(self.pending))
            while self.pending:
                self.tell(self.pending.pop())
        return list(self.tried.values())
