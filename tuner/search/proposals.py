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
from tuner.search.peer_winners import ORIGIN as PEER_WINNER
from tuner.search.peer_winners import PeerWinners
from tuner.search.unlocks import ORIGIN as UNLOCK
from tuner.search.unlocks import Unlocks
from tuner.space.space import Region, Space
from tuner.strategies.base import Strategy, result_of
from tuner.strategies.registry import Portfolio


@dataclass(frozen=True)
class Proposal:
    """A config to try. If `owed`, an earlier run could not time it, so it needs no budget."""

    config: Config
    origin: str
    owed: bool = False


class Proposals:
    """The queue of claimed configs, and the sources that fill it.

    The sources are, in order: earlier runs' unsettled trials, this device's earlier winners, peers'
    winners, unlocks, and the strategy. A contended config is retried once before the budget ends.
    A config that was `deferred` for taking too long comes when nothing else is left.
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
        self._contended: Counter[str] = Counter()
        self._claimed: set[str] = set()
        self._taken: set[str] = set()
        self.queue: deque[Proposal] = deque()
        self.deferred: dict[str, Proposal] = {}

    def note_contended(self, config: Config) -> None:
        self._contended[key_of(config)] += 1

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
        """Claims up to `most` configs. Returns false if twins blocked it, so more may come."""
        self._claimed.clear()
        self._taken.clear()
        self._read_peers()
        while len(self.queue) < most:
            room = budget - len(self._memo.settled) - len(self.queue)
            if (proposal := (yield from self._next(room, has_twins))) is None:
                break
            if self.claim(proposal, None if proposal.owed else room) is Claim.FULL:
                return False
        return not self._taken

    def any_open(self) -> bool:
        return self._region.sample(Random(0)) is not None

    def _read_peers(self) -> None:
        """Passes on peers' results, except those with a knob value that this version lacks."""
        space = self._region.space
        for update in self._journal.peer_updates():
            for trial in update.trials:
                config = space.fitted(trial.config)
                shared = config.keys() & trial.config.keys()
                kept = all(space.knobs[name].own(trial.config[name]) is not None for name in shared)
                if kept and trial.status is not Status.CONTENDED:
                    self._strategy.hear(update.source, replace(result_of(trial), config=config))
            if update.winner is not None:
                self._peer_winners.offer(update.source, space.fitted(update.winner))

    def _next(self, room: int, has_twins: bool) -> Offering[Proposal | None]:
        for proposal in self._first:
            if (proposal.owed or room > 0) and proposal.config in self._region:
                return proposal
        if room <= 0:
            return None
        again = [
            Proposal(trial.config, trial.strategy)
            for trial in self._memo.contended()
            if self._is_free(key_of(trial.config), contended=1)
        ]
        if len(again) < room:
            strategy, pending = self._strategy, [dict(proposal.config) for proposal in self.queue]
            region = replace(self._region, pending=pending)
            if (config := self._peer_winners.take(region)) is not None:
                return Proposal(config, PEER_WINNER)
            if (config := self._unlocks.take(region)) is not None:
                return Proposal(config, UNLOCK)
            config = yield from self._basins.ask(strategy, region, has_twins)
            if config is not None:
                inner = strategy.proposer if isinstance(strategy, Portfolio) else None
                return Proposal(config, inner or self._name)
            if pending:
                return None
        if again:
            return again[0]
        slow = (p for key, p in self.deferred.items() if self._is_free(key, contended=0))
        return None if self.queue else next(slow, None)

    def _is_open(self, config: Config) -> bool:
        key = key_of(config)
        return self._is_free(key, contended=0) and key not in self.deferred

    def _is_free(self, key: str, contended: int) -> bool:
        held = key in self._memo.settled or key in self._claimed or key in self._taken
        return not held and self._contended[key] == contended
