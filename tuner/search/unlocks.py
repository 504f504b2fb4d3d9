"""Proposes configs in which conditional knobs are active, until they are measured to be slower.

A branch is the set of configs in which one `when` condition holds. A strategy may sample a branch
once, with poor values for its knobs, and never return to it.
"""

from dataclasses import dataclass
from itertools import islice
from random import Random

from tuner.core.config import Config
from tuner.core.trial import Trial
from tuner.search.memo import Memo
from tuner.space.space import Region

ORIGIN = "unlock"
FIRST_TRIALS = 3
ONE_TURN_IN = 6
DRAWS = 20


@dataclass(frozen=True)
class _ConditionalBranch:
    keys: list[str]
    """The knobs that its condition reads."""
    knobs: list[str]
    """The knobs that are active only in it."""

    def has(self, config: Config) -> bool:
        return self.knobs[0] in config


class Unlocks:
    """Gives each branch its first 3 trials at once, and then 1 proposal in 6.

    It stops for a branch that has the best config, or whose best is `margin` times worse than that.
    """

    def __init__(self, memo: Memo, margin: float, rng: Random) -> None:
        self._memo = memo
        self._margin = margin
        self._rng = rng
        self._turns = 0
        space, by_condition = memo.allowed, dict[str, _ConditionalBranch]()
        for name, condition in space.when.items():
            if keys := sorted(condition.names & space.knobs.keys()):
                by_condition.setdefault(condition.text, _ConditionalBranch(keys, [])).knobs.append(
                    name
                )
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
        own = self._best_of(branch)
        lost = own is None or (own.cost or 0) > self._margin * (best[0].cost or 0)
        return not lost or any(branch.has(trial.config) for trial in memo.contended())

    def _best_of(self, branch: _ConditionalBranch) -> Trial | None:
        ranked = self._memo.best(len(self._memo.settled))
        return next((trial for trial in ranked if branch.has(trial.config)), None)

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
