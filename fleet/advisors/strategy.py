"""The `llm` strategy. It never waits for a reply: until one comes, another strategy proposes."""

import logging
import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random

from pydantic import Field, field_validator

from fleet.advisors.counsel import Counsel
from fleet.advisors.evidence import Ground
from fleet.advisors.records import ADVISED, Account
from fleet.advisors.settings import read_advisors, usable_advisors
from fleet.agent.plugins import Plugin, SearchContext
from fleet.core.errors import FieldError
from fleet.core.text import counted
from fleet.field.base import Readable
from fleet.field.codec import fetch_all, warn_once
from fleet.field.records import Progress
from tuner.core.config import Config
from tuner.core.errors import InputError
from tuner.space.space import Region, Space
from tuner.strategies import base
from tuner.strategies.base import Result, Strategy
from tuner.strategies.registry import Changes, StrategyFactory, member_named

# After rounds that gave nothing, it asks again after 1, 2, 4 and at last so many proposals.
MAX_PAUSE = 16

log = logging.getLogger(__name__)


@dataclass
class _Turn:
    """`not_before` counts the search's proposals, and is infinite during its round."""

    name: str
    barren: int = 0
    not_before: float = 0


class Llm(Plugin):
    """Language models mutate the best config, and a flock of judges ranks their proposals."""

    class Settings(base.Settings):
        advisors: str = Field(default="", description="those that propose; by default all that may")
        fallback: str = Field(default="model", description="proposes while no advice is ready")
        share: float = Field(default=0.5, gt=0, le=1, description="the most that advisors get")
        keep: int = Field(default=2, ge=1, le=4, description="of four that a flock has ranked")
        temperature: float = Field(default=0.7, ge=0, le=2, description="of the proposer")
        source_chars: int = Field(default=12000, ge=0, description="of the source are sent")

        @field_validator("fallback")
        @classmethod
        def _known(cls, name: str) -> str:
            return member_named(name)

    settings: Settings

    def __init__(
        self, space: Space, rng: Random, settings: Settings, factory: StrategyFactory
    ) -> None:
        super().__init__(space, rng, settings, factory)
        if not isinstance(factory.host, SearchContext):
            raise InputError("the strategy 'llm' needs a task. Use it in tuner.tune or fleet tune.")
        self._context = factory.host
        self._fallback = factory.make(settings.fallback, rng)
        self._ready: deque[tuple[str, Config]] = deque()
        self._asked = self._advised = 0
        self._turns: list[_Turn] = []
        self._counsel: Counsel | None = None
        try:
            own = Random(str(rng.getstate()))  # The fallback draws just as it would alone.
            self._turns = list(map(_Turn, self.proposers(settings)))
            self._counsel = Counsel(self._context, read_advisors(), own)
        except InputError as error:
            warn_once(f"This box searches by {settings.fallback} alone: {error}")

    @staticmethod
    def members(settings: Settings) -> list[str]:
        return [settings.fallback]

    @staticmethod
    def proposers(settings: Settings) -> list[str]:
        named = [name.strip() for name in settings.advisors.split(",") if name.strip()]
        return [advisor.name for advisor in usable_advisors(named, "propose")]

    @classmethod
    def check_ready(cls, settings: Changes) -> None:
        cls.proposers(cls.Settings.model_validate(settings.get("llm", {})))

    @classmethod
    def after_tune(cls, searches: Sequence[Progress]) -> None:
        if not any(search.advised for search in searches):
            log.warning(
                "No trial was an advisor's: no usable reply came in time. See: fleet advisors"
            )

    @classmethod
    def after_simulation(cls, field: Readable) -> None:
        """Logs the tokens spent. They are real, but their count is discarded with the field."""
        for each in fetch_all(field, Account):
            log.info(
                "%s: %s, %s; %d of its %d proposals were not open.",
                *(each.name, counted(each.requests, "request"), counted(each.tokens, "token")),
                *(each.refused, each.proposed),
            )

    def members_to_ask(self, region: Region) -> Iterator[Strategy | Config]:
        self._asked += 1
        if self._counsel and not self._ready:
            self._begin_round(self._counsel, region)
        while self._ready and self._advised < self.settings.share * self._asked:
            name, config = self._ready.popleft()
            if config in region:
                self.proposer, self._advised = ADVISED + name, self._advised + 1
                yield config
                return
        self.proposer = self.settings.fallback
        yield self._fallback

    def tell(self, result: Result) -> None:
        self._fallback.tell(result)

    def hear(self, source: str, result: Result) -> None:
        self._fallback.hear(source, result)

    def _begin_round(self, counsel: Counsel, region: Region) -> None:
        """For the proposer that has waited longest, of those that are neither busy nor paused."""
        memo, due = self._context.memo(), [t for t in self._turns if t.not_before <= self._asked]
        if due and (best := memo.best()):
            self._turns.remove(turn := due[0])
            self._turns.append(turn)
            fixed = frozenset(name for name, each in self.space.knobs.items() if len(each) == 1)
            trials = [trial for trial in memo.settled.values() if trial.config in memo.allowed]
            ground = Ground(self._context.subject, trials, fixed)
            turn.not_before = math.inf
            self._context.in_background(
                partial(self._round, counsel, turn, ground, region, best[0].config)
            )

    def _round(
        self, counsel: Counsel, turn: _Turn, ground: Ground, region: Region, parent: Config
    ) -> None:
        settings, configs = self.settings, list[Config]()
        try:
            configs = counsel.propose(
                turn.name, ground, region, parent, settings.temperature, settings.source_chars
            )
            ranked = counsel.rank(ground, configs, settings.keep)
            self._ready.extend([(turn.name, config) for config in ranked])
        except FieldError as error:
            log.debug("No advice while the field is away: %s", error)
        finally:
            turn.barren = 0 if configs else turn.barren + 1
            turn.not_before = self._asked + min(2**turn.barren // 2, MAX_PAUSE)
