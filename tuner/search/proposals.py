"""The order in which configs are tried, and the claims that keep twins from repeating them."""

import math
from collections import Counter, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from random import Random

from tuner.core.config import Config, key_of
from tuner.core.trial import Status
from tuner.search.basins import Basins, ChooseBasin
from tuner.search.guidance import Guidance, Predicted
from tuner.search.journal import Claim, Journal
from tuner.search.memo import Memo
from tuner.space.expression import Exclusion, Rule
from tuner.space.space import Region, Space
from tuner.space.structure import Structure
from tuner.strategies.base import BasinOffer, BasinOption, Strategy, result_of
from tuner.strategies.registry import Changes, Portfolio
from tuner.task.spec import UNLOCK_MARGIN

PREDICTED = "predicted"
PEER_WINNER = "migrant"  # Stored as the strategy of these trials.
TRIALS_APART = 5
MAX_AT_ONCE = 5
MISS_RATIO = 1.5
MAX_MISSES = 2

UNLOCK = "unlock"
FIRST_TRIALS = 3
ONE_TURN_IN = 6
DRAWS = 20


@dataclass(frozen=True)
class Plan:
    """The settings of one search.

    `seeds` are configs to try before the strategy's, if they are in the space. Only configs that
    meet `shortlist` are proposed, but unlike a ban it removes no earlier winner. `host` is as in
    `StrategyFactory`. Earlier runs' trials with a status in `retry` are measured again.
    `predicted` is the best config by the task's other shapes. A search `in_workload` gets a
    `Guidance` with each step.
    """

    budget: int
    strategy: str
    seed: str
    time_s: float = math.inf
    baseline: Config | None = None
    seeds: Sequence[Config] = ()
    bans: Sequence[Exclusion] = ()
    settings: Changes = field(default_factory=dict)
    shortlist: Sequence[Rule] = ()
    unlock_margin: float = UNLOCK_MARGIN
    basin_knobs: Sequence[str] = ()
    host: object = None
    retry: Collection[str] = ()
    predicted: Config | None = None
    in_workload: bool = False
    structure: Structure = field(default_factory=Structure)


@dataclass(frozen=True)
class Proposal:
    """A config to try. It needs no budget if an earlier run has tried it."""

    config: Config
    origin: str
    needs_budget: bool = True


class Proposals:
    """The queue of claimed configs, and the sources that fill it.

    The sources are, in order: the plan's retries, earlier runs' unsettled trials, this device's
    earlier winners, predictions, peers' winners, unlocks, and the strategy. A contended config is
    retried once before the budget ends. A config that was `deferred` for taking too long comes when
    nothing else is left.
    """

    def __init__(
        self, plan: Plan, memo: Memo, journal: Journal, strategy: Strategy, candidates: Space
    ) -> None:
        self._plan = plan
        self._unlocks = Unlocks(memo, plan.unlock_margin, Random(plan.seed))
        self._basins = Basins(plan.basin_knobs, memo, Random(plan.seed))
        self._memo = memo
        self._journal = journal
        self._strategy = strategy
        self._region = Region(candidates, self._is_open)
        untimed = {key_of(trial.config) for trial in memo.contended()}
        self._first = [
            *(
                # A workload's total has counted each config that was ever timed.
                Proposal(t.config, t.strategy, (key in untimed) == plan.in_workload)
                for key, t in memo.unsettled.items()
            ),
            *(Proposal(config, "earlier winner") for config in plan.seeds),
            *([] if plan.predicted is None else [Proposal(plan.predicted, PREDICTED)]),
        ]
        # These stay settled until their new trials replace them, so they never free any budget.
        self._retries = {
            key: Proposal(trial.config, trial.strategy, needs_budget=False)
            for key, trial in memo.settled.items()
            if trial.status in plan.retry and trial.config in candidates
        }
        self._peer_winners = PeerWinners(memo)
        self.contended: Counter[str] = Counter()
        self._claimed: set[str] = set()
        self._taken: set[str] = set()
        self.queue: deque[Proposal] = deque()
        self.deferred: dict[str, Proposal] = {}

    def claim(self, proposal: Proposal, room: int | None) -> Claim:
        key = key_of(proposal.config)
        claim = self._journal.claim(key, room)
        if claim is Claim.GRANTED:
            self.queue.append(proposal)
            self._claimed.add(key)
        elif claim is Claim.TAKEN:
            self._taken.add(key)
        return claim

    def fill(
        self, most: int, choose: ChooseBasin, has_twins: bool, guidance: Guidance | None
    ) -> bool:
        """Claims up to `most` configs. Returns false if twins blocked it, so more may come."""
        self._claimed.clear()
        self._taken.clear()
        if guidance is None or (guidance.trials and not guidance.predicted):
            self._read_peers()
        while len(self.queue) < most:
            room = own_room = self._plan.budget - len(self._memo.settled) - len(self.queue)
            if guidance:
                own_room = min(room, guidance.trials - len(self.queue))
                # Other shapes need their first trials too, so no twin may share this one's.
                room = room if self._memo.best() else min(room, 1)
            predicted = guidance.predicted if guidance else ()
            if (proposal := self._next(own_room, choose, has_twins, predicted)) is None:
                break
            if self.claim(proposal, room if proposal.needs_budget else None) is Claim.FULL:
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

    def _next_retry(self) -> Proposal | None:
        tried = self._journal.tried_in_this_run
        self._retries = {key: each for key, each in self._retries.items() if not tried(key)}
        held = self._claimed | self._taken | self.deferred.keys()
        return next((each for key, each in self._retries.items() if key not in held), None)

    def _predicted(self, predicted: Predicted, choose: ChooseBasin) -> Config | None:
        """Offers the best open prediction of each basin."""
        options: dict[str, BasinOption] = {}
        for config, promise in predicted:
            basin = {name: config[name] for name in self._plan.basin_knobs}
            if key_of(basin) not in options and config in self._region:
                options[key_of(basin)] = BasinOption(basin, promise, config=config)
        return choose(BasinOffer(list(options.values()))).config if options else None

    def _next(
        self, room: int, choose: ChooseBasin, has_twins: bool, predicted: Predicted
    ) -> Proposal | None:
        if retry := self._next_retry():
            return retry
        for proposal in self._first:
            if (room > 0 or not proposal.needs_budget) and proposal.config in self._region:
                return proposal
        if room <= 0:
            return None
        again = [
            Proposal(trial.config, trial.strategy)
            for trial in self._memo.contended()
            if self._is_free(key_of(trial.config), contended=1)
        ]
        if (config := self._predicted(predicted, choose)) is not None:
            return Proposal(config, PREDICTED)
        if len(again) < room:
            strategy, pending = self._strategy, [dict(proposal.config) for proposal in self.queue]
            region = replace(self._region, pending=pending)
            if (config := self._peer_winners.take(region)) is not None:
                return Proposal(config, PEER_WINNER)
            if (config := self._unlocks.take(region)) is not None:
                return Proposal(config, UNLOCK)
            if (config := self._basins.ask(strategy, region, choose, has_twins)) is not None:
                inner = strategy.proposer if isinstance(strategy, Portfolio) else None
                return Proposal(config, inner or self._plan.strategy)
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
        return not held and self.contended[key] == contended


class PeerWinners:
    """A queue of peers' winners. Up to 5 are proposed at the start, then 1 in every 5 trials.

    A miss is a winner that fails here or costs over 1.5 x the best. After 2 misses in a row, its
    source is ignored.
    """

    def __init__(self, memo: Memo) -> None:
        self._memo = memo
        self._waiting: dict[str, Config] = {}
        self._proposed: dict[str, Config] = {}
        self._misses: Counter[str] = Counter()
        self._due_at = 0
        self._at_once: int | None = None

    def offer(self, source: str, winner: Config) -> None:
        self._waiting[source] = winner

    def take(self, region: Region) -> Config | None:
        tried = len(self._memo.settled) + len(region.pending)
        if self._at_once is None:
            self._at_once = min(len(self._waiting), MAX_AT_ONCE)
        if tried < self._due_at and not self._at_once:
            return None
        self._count_misses()
        for source in sorted(self._waiting, key=self._misses.__getitem__):
            self._at_once = max(0, self._at_once - 1)
            config = self._waiting.pop(source)
            if config in region and self._misses[source] < MAX_MISSES:
                self._proposed[source], self._due_at = config, tried + TRIALS_APART
                return config
        return None

    def _count_misses(self) -> None:
        for source, config in list(self._proposed.items()):
            if self._memo.status(config) and (best := self._memo.best()):
                cost = self._memo.cost(self._proposed.pop(source))
                good = cost is not None and cost <= MISS_RATIO * (best[0].cost or 0)
                self._misses[source] = 0 if good else self._misses[source] + 1


@dataclass(frozen=True)
class _ConditionalBranch:
    """The configs in which one `when` holds. It reads the knobs `keys`, and activates `knobs`."""

    keys: list[str]
    knobs: list[str]

    def has(self, config: Config) -> bool:
        return self.knobs[0] in config


class Unlocks:
    """Proposes configs in which conditional knobs are active, until they are measured to be slower.

    A strategy may sample a branch once, with poor values for its knobs, and never return to it. So
    each branch gets its first 3 trials at once, and then 1 proposal in 6. That stops for a branch
    that has the best config, or whose best is `margin` times worse than that.
    """

    def __init__(self, memo: Memo, margin: float, rng: Random) -> None:
        self._memo = memo
        self._margin = margin
        self._rng = rng
        self._turns = 0
        space, by_condition = memo.allowed, dict[str, _ConditionalBranch]()
        for name, condition in space.when.items():
            if keys := sorted(condition.names & space.knobs.keys()):
                branch = by_condition.setdefault(condition.text, _ConditionalBranch(keys, []))
                branch.knobs.append(name)
        self._branches = list(by_condition.values())

    def take(self, region: Region) -> Config | None:
        if not self._branches:
            return None
        self._turns += 1
        for branch in self._rng.sample(self._branches, len(self._branches)):
            if self._is_due(branch, region) and (config := self._near_the_best(branch, region)):
                return config
        return None

    def _is_due(self, branch: _ConditionalBranch, region: Region) -> bool:
        memo = self._memo
        tried = (trial for trial in memo.settled.values() if branch.has(trial.config))
        pending = sum(map(branch.has, region.pending))
        if len(list(islice(tried, FIRST_TRIALS))) + pending < FIRST_TRIALS:
            return True
        if self._turns % ONE_TURN_IN or not (best := memo.best()) or branch.has(best[0].config):
            return False
        own = next((t for t in memo.best(len(memo.settled)) if branch.has(t.config)), None)
        lost = own is None or (own.cost or 0) > self._margin * (best[0].cost or 0)
        return not lost or any(branch.has(trial.config) for trial in memo.contended())

    def _near_the_best(self, branch: _ConditionalBranch, region: Region) -> Config | None:
        """The best config moved into the branch or, if rules forbid that, any config of it."""
        space = region.space
        best = next((trial.config for trial in self._memo.best()), {})
        members = []
        for _ in range(DRAWS):
            drawn = {name: self._rng.choice(values) for name, values in space.knobs.items()}
            changes = {name: drawn[name] for name in [*branch.keys, *branch.knobs]}
            if branch.has(config := space.fitted(drawn | best | changes)) and config in region:
                return config
            members += [space.fitted(drawn)]
        return next((each for each in members if branch.has(each) and each in region), None)
