"""The order in which configs are tried, and the claims that keep twins from repeating them."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from tuner.core.config import Config, key_of
from tuner.core.trial import Status
from tuner.search.basins import Basins, Offering
from tuner.search.journal import Claim, Journal
from tuner.search.memo import Memo
from tuner.search.peer_winners import ORIGIN, PeerWinners
from tuner.search.unlocks import ORIGIN as UNLOCK
from tuner.search.unlocks import Unlocks
from tuner.space.space import Region, Space
from tuner.strategies.base import Strategy, result_of
from tuner.strategies.registry import Portfolio


@dataclass(frozen=True)
class Proposal:
    """`owed` marks a config that an earlier run could not time: it is tried whatever the budget."""

    config: Config
    origin: str
    owed: bool = False


class Proposals:
    """First what earlier runs left open, earlier winners, migrants, unlocks, the strategy's.

    A config that is refused as contended gets a second chance before the budget's last places go.
    One that is `set_aside`, for taking too much of a short run, comes when nothing else is left.
    """

    def __init__(
        self,
        memo: Memo,
        journal: Journal,
        strategy: Strategy,
        name: str,
        seeds: Sequence[Config],
        basins: Basins,
        candidates: Space,
        unlocks: Unlocks,
    ) -> None:
        self._unlocks = unlocks
        self._basins = basins
        self._memo = memo
        self._journal = journal
        self._strategy = strategy
        self._name = name
        self._region = Region(candidates, self._is_open)
        owed = {key_of(trial.config) for trial in memo.contended()}
        self._first = [
            *(Proposal(t.config, t.strategy, key in owed) for key, t in memo.unsettled.items()),
            *(Proposal(config, "earlier winner") for config in seeds),
        ]
        self._peer_winners = PeerWinners(memo)
        self._refusals: Counter[str] = Counter()
        self._claimed: set[str] = set()
        self._taken: set[str] = set()
        self.queue: deque[Proposal] = deque()
        self.set_aside: dict[str, Proposal] = {}

    def note_refusal(self, config: Config) -> None:
        self._refusals[key_of(config)] += 1

    def claim(self, proposal: Proposal, room: int | None) -> Claim:
        key = key_of(proposal.config)
        claim = self._journal.claim(key, room)
        if claim is Claim.GRANTED:
            self.queue.append(proposal)
            self._claimed.add(key)
        elif claim is Claim.TAKEN:
            self._taken.add(key)
        return claim

    def fill(self, most: int, budget: int, has_twins: bool) -> Offering[bool]:
        """Claims up to `most` configs. False if twins stood in the way, so more may come later."""
        self._claimed.clear()
        self._taken.clear()
        self._listen()
        while len(self.queue) < most:
            room = budget - len(self._memo.settled) - len(self.queue)
            if (proposal := (yield from self._next(room, has_twins))) is None:
                break
            if self.claim(proposal, None if proposal.owed else room) is Claim.FULL:
                return False
        return not self._taken

    def any_open(self) -> bool:
        return self._region.sample(Random(0)) is not None

    def _listen(self) -> None:
        """Another version may have other knobs. A trial with a value that is gone says nothing."""
        space = self._region.space
        for news in self._journal.peer_updates():
            for trial in news.trials:
                config = space.fitted(trial.config)
                shared = config.keys() & trial.config.keys()
                kept = all(space.knobs[name].own(trial.config[name]) is not None for name in shared)
                if kept and trial.status is not Status.CONTENDED:
                    self._strategy.hear(news.source, replace(result_of(trial), config=config))
            if news.winner is not None:
                self._peer_winners.offer(news.source, space.fitted(news.winner))

    def _next(self, room: int, has_twins: bool) -> Offering[Proposal | None]:
        for proposal in self._first:
            if (proposal.owed or room > 0) and proposal.config in self._region:
                return proposal
        if room <= 0:
            return None
        again = [
            Proposal(trial.config, trial.strategy)
            for trial in self._memo.contended()
            if self._is_free(key_of(trial.config), refusals=1)
        ]
        if len(again) < room:
            strategy, pending = self._strategy, [dict(proposal.config) for proposal in self.queue]
            region = replace(self._region, pending=pending)
            if (config := self._peer_winners.take(region)) is not None:
                return Proposal(config, ORIGIN)
            if (config := self._unlocks.take(region)) is not None:
                return Proposal(config, UNLOCK)
            config = yield from self._basins.ask(strategy, region, has_twins)
            if config is not None:
                inner = strategy.proposer if isinstance(strategy, Portfolio) else None
                return Proposal(config, inner or self._name)
            if pending:
                return None
        slow = (p for key, p in self.set_aside.items() if self._is_free(key, refusals=0))
        return again[0] if again else None if self.queue else next(slow, None)

    def _is_open(self, config: Config) -> bool:
        key = key_of(config)
        return self._is_free(key, refusals=0) and key not in self.set_aside

    def _is_free(self, key: str, refusals: int) -> bool:
        held = key in self._memo.settled or key in self._claimed or key in self._taken
        return not held and self._refusals[key] == refusals
