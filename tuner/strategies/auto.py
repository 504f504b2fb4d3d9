"""A bandit over other strategies."""

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from random import Random

from pydantic import Field, field_validator

from tuner.space.space import Region, Space
from tuner.strategies import base
from tuner.strategies.base import Result, Strategy
from tuner.strategies.registry import Portfolio, StrategyFactory, member_named

# The prior gain per trial of the first member. It keeps every member's share above 0.
PRIOR_GAIN = 0.002
MIN_SECONDS = 1e-3


@dataclass
class _Member:
    """A member strategy. `gain` is the share that it took off the best cost, in `seconds`.

    Both decay with each result.
    """

    name: str
    strategy: Strategy
    prior: float
    gain: float = 0.0
    seconds: float = 0.0


class Auto(Portfolio):
    """Shares the budget among its members by what each has lately gained per second."""

    class Settings(base.Settings):
        members: str = Field(
            default="model", description="comma-separated; the first starts the search"
        )
        others: float = Field(
            default=0.2, ge=0.001, lt=1, description="the other members' share while none gains"
        )
        half_life: float = Field(
            default=8, ge=0.1, description="trials after which a gain counts half"
        )

        @field_validator("members")
        @classmethod
        def _known(cls, text: str) -> str:
            return ",".join(dict.fromkeys(member_named(name.strip()) for name in text.split(",")))

    settings: Settings

    def __init__(
        self, space: Space, rng: Random, settings: Settings, factory: StrategyFactory
    ) -> None:
        super().__init__(space, rng, settings, factory)
        first, *rest = self.members(settings)
        prior = PRIOR_GAIN * settings.others / (1 - settings.others) / max(1, len(rest))
        # The first member draws as it would alone, so that the others' effect can be measured.
        self._members = [_Member(first, factory.make(first, copy(rng)), PRIOR_GAIN, gain=1.0)]
        self.rng = Random(rng.getrandbits(64))
        for name in rest:
            self._members.append(_Member(name, factory.make(name, Random(rng.random())), prior))
        self._best = math.inf
        self._mean_s = 0.0
        self._told = 0

    @staticmethod
    def members(settings: Settings) -> list[str]:
        return settings.members.split(",")

    def members_to_ask(self, region: Region) -> Iterator[Strategy]:
        """Draws the members at random, in proportion to their shares."""
        for member in sorted(self._members, key=lambda m: self.rng.expovariate(self._share(m))):
            self.proposer = member.name
            yield member.strategy

    def tell(self, result: Result) -> None:
        seconds, self._told = max(result.seconds, MIN_SECONDS), self._told + 1
        self._mean_s += (seconds - self._mean_s) / self._told
        cost = min(self._best, result.cost or math.inf)
        gain, self._best = 1 - cost / self._best if self._best < math.inf else 0, cost
        decay = 0.5 ** (1 / self.settings.half_life)
        for member in self._members:
            member.gain, member.seconds = decay * member.gain, decay * member.seconds
            if member.name == result.origin:
                member.gain, member.seconds = member.gain + gain, member.seconds + seconds
            member.strategy.tell(result)

    def hear(self, source: str, result: Result) -> None:
        for member in self._members:
            member.strategy.hear(source, result)

    def _share(self, member: _Member) -> float:
        """The member's gain per average trial time, with one trial of no gain as a prior."""
        return member.prior + member.gain / (1 + member.seconds / (self._mean_s or 1))
