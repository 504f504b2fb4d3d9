"""The `llm` strategy. It never waits for a reply: until one comes, another strategy proposes."""

import logging
import math
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

from pydantic import Field, field_validator

from fleet.advisors.cases import NEXT
from fleet.advisors.client import Client, Unavailable
from fleet.advisors.flock import Panel, agree, shares_of
from fleet.advisors.history import LETTERS, SearchHistory, sample_trials
from fleet.advisors.items import store_item
from fleet.advisors.proposals import prompt_for, read_proposals, schema_for
from fleet.advisors.records import ADVISED, Account, Cycle, Flock, Item, in_order, newest
from fleet.advisors.settings import as_trained, read_advisors, usable_advisors
from fleet.agent.plugins import Plugin, SearchContext
from fleet.core.errors import FieldError
from fleet.core.text import counted
from fleet.field.base import Readable
from fleet.field.codec import RecordCache, fetch_all, warn_once
from fleet.field.records import Progress
from tuner.core.config import Config
from tuner.core.errors import InputError
from tuner.space.space import Region, Space
from tuner.strategies import base
from tuner.strategies.base import Result, Strategy
from tuner.strategies.registry import Changes, StrategyFactory, member_named

# After empty rounds, an advisor is asked again after 1, 2, 4, ... proposals, up to this many.
MAX_PAUSE = 16

log = logging.getLogger(__name__)


class AdvisorPool:
    """Runs rounds of advice: one advisor proposes configs, and the flock ranks them.

    Rounds of different proposers may run concurrently.
    """

    def __init__(self, context: SearchContext, settings: "Llm.Settings", rng: Random) -> None:
        self._context, self._settings, self._rng = context, settings, rng
        self._advisors = read_advisors()
        self._cache = RecordCache(context.field)
        self._clients: dict[str, Client] = {}
        self._refusals: dict[str, list[str]] = {}

    def propose(
        self, name: str, history: SearchHistory, region: Region, parent: Config
    ) -> list[Config]:
        """Asks one advisor for configs, and returns those that are valid and untried."""
        self._refresh_clients()
        client, space, settings = self._clients[name], region.space, self._settings
        refused = self._refusals.get(name, [])
        messages = prompt_for(self._context, history, space, parent, refused, settings.source_chars)
        parameters = {"temperature": settings.temperature, "seed": self._rng.getrandbits(31)}
        try:
            reply = client.ask(messages, schema_for(space), **parameters)
        except Unavailable as error:
            warn_once(f"The search goes on without advice from {error}.")
            return []
        configs, refused = read_proposals(reply.text, parent, region)
        self._refusals[name] = refused
        if not configs and not refused:
            warn_once(f"A reply of {name} had no config. It may need more max_tokens.")
        bad, total = len(refused), len(configs) + len(refused)
        client.update_account(
            lambda old: replace(old, proposed=old.proposed + total, refused=old.refused + bad)
        )
        return configs

    def rank(self, history: SearchHistory, configs: list[Config]) -> list[Config]:
        """Returns the `keep` best configs by weighted vote; in a dispute, all that got a vote.

        If no judge votes, all configs are returned in their original order.
        """
        flock = newest(self._cache.all(Flock))
        if flock is None or len(configs) < 2:
            return configs
        panel, shuffled = Panel.of(flock, list(self._clients.values())), list(configs)
        self._rng.shuffle(shuffled)
        question = history.question(sample_trials(history.trials), history.which_is_best, shuffled)
        if not (votes := panel.poll(question, NEXT)):
            return configs
        debate = None if agree(votes) else panel.debate(question, NEXT, votes)
        lettered = dict(zip(LETTERS, shuffled, strict=False))
        head = uuid.uuid4().hex[:8], self._context.date(), self._context.subject, flock.version
        store_item(self._context.field, Item(*head, question, lettered, votes, debate))
        backed = [lettered[letter] for letter in shares_of(debate or votes) | shares_of(votes)]
        ranked = backed + [config for config in configs if config not in backed]
        return ranked[: max(self._settings.keep, len(backed) if debate else 0)]

    def _refresh_clients(self) -> None:
        context = self._context
        for advisor in as_trained(self._advisors, in_order(self._cache.all(Cycle))):
            known = self._clients.get(advisor.name)
            if known is None or known.advisor != advisor:
                self._clients[advisor.name] = Client(advisor, context.field, date=context.date)


@dataclass
class _Proposer:
    """When to ask an advisor next. `not_before` counts proposals, and is infinite in a round."""

    name: str
    empty_rounds: int = 0
    not_before: float = 0


class Llm(Plugin):
    """Language models mutate the best config, and a flock of judges ranks their proposals."""

    class Settings(base.Settings):
        advisors: str = Field(default="", description="the proposers; by default all")
        fallback: str = Field(default="model", description="proposes while no advice is ready")
        share: float = Field(default=0.5, gt=0, le=1, description="advisors' share of trials")
        keep: int = Field(default=2, ge=1, le=4, description="tried, of 4 ranked proposals")
        temperature: float = Field(default=0.7, ge=0, le=2, description="for sampling proposals")
        source_chars: int = Field(default=12000, ge=0, description="most source text to send")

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
        self._proposers: list[_Proposer] = []
        self._pool: AdvisorPool | None = None
        try:
            own = Random(str(rng.getstate()))  # Leaves the fallback's random draws unchanged.
            self._proposers = list(map(_Proposer, self.proposers(settings)))
            self._pool = AdvisorPool(self._context, settings, own)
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
                "No advisor proposed a trial: no usable reply came in time. See: fleet advisors"
            )

    @classmethod
    def after_simulation(cls, field: Readable) -> None:
        """Logs the tokens spent. They are real, but their count is discarded with the field."""
        for each in fetch_all(field, Account):
            spent = f"{counted(each.requests, 'request')}, {counted(each.tokens, 'token')}"
            refused = f"{each.refused} of its {each.proposed} proposals were refused"
            log.info("%s: %s; %s.", each.name, spent, refused)

    def members_to_ask(self, region: Region) -> Iterator[Strategy | Config]:
        self._asked += 1
        if self._pool and not self._ready:
            self._begin_round(self._pool, region)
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

    def _begin_round(self, pool: AdvisorPool, region: Region) -> None:
        """Starts a round for the longest-waiting proposer that is neither busy nor paused."""
        memo = self._context.memo()
        due = [each for each in self._proposers if each.not_before <= self._asked]
        if not (due and (best := memo.best())):
            return
        self._proposers.remove(proposer := due[0])
        self._proposers.append(proposer)
        fixed = frozenset(name for name, each in self.space.knobs.items() if len(each) == 1)
        trials = [trial for trial in memo.settled.values() if trial.config in memo.allowed]
        history, parent = SearchHistory(self._context.subject, trials, fixed), best[0].config

        def run_round() -> None:
            configs: list[Config] = []
            try:
                configs = pool.propose(proposer.name, history, region, parent)
                ranked = pool.rank(history, configs)
                self._ready.extend([(proposer.name, config) for config in ranked])
            except FieldError as error:
                log.debug("No advice while the field is unreachable: %s", error)
            finally:
                proposer.empty_rounds = 0 if configs else proposer.empty_rounds + 1
                proposer.not_before = self._asked + min(2**proposer.empty_rounds // 2, MAX_PAUSE)

        proposer.not_before = math.inf
        self._context.in_background(run_round)
