"""Tries early the families of configs that some knobs unlock, until each is measured to lose.

A family is where one `when` holds. A strategy that stumbles on it once, with its own knobs at
arbitrary values, would write it off.
"""

from dataclasses import dataclass
from itertools import islice
from random import Random

from tuner.core.config import Config
from tuner.core.trial import Trial
from tuner.search.memo import Memo
from tuner.space.space import Region

ORIGIN = "unlock"
FAIR_TRIALS = 3
ONE_TURN_IN = 6
DRAWS = 20


@dataclass(frozen=True)
class _Family:
    keys: list[str]
    """The knobs that unlock it."""
    knobs: list[str]

    def has(self, config: Config) -> bool:
        return self.knobs[0] in config


class Unlocks:
    """A family has lost once it has had a fair trial, and the best config is `margin` times better.

    Before its fair trial it has every turn. After that it has one in a few, unless it leads.
    """

    def __init__(self, memo: Memo, margin: float, rng: Random) -> None:
        self._memo = memo
        self._margin = margin
        self._rng = rng
        self._turns = 0
        space, by_condition = memo.allowed, dict[str, _Family]()
        for name, condition in space.when.items():
            if keys := sorted(condition.names & space.knobs.keys()):
                by_condition.setdefault(condition.text, _Family(keys, [])).knobs.append(name)
        self._families = list(by_condition.values())

    def take(self, region: Region) -> Config | None:
        if not self._families:
            return None
        self._turns += 1
        for family in self._rng.sample(self._families, len(self._families)):
            if self._is_due(family, region) and (config := self._near_the_best(family, region)):
                return config
        return None

    def _is_due(self, family: _Family, region: Region) -> bool:
        memo = self._memo
        tried = (trial for trial in memo.settled.values() if family.has(trial.config))
        if (
            len(list(islice(tried, FAIR_TRIALS))) + sum(map(family.has, region.pending))
            < FAIR_TRIALS
        ):
            return True
        if self._turns % ONE_TURN_IN or not (best := memo.best()) or family.has(best[0].config):
            return False
        own = self._best_of(family)
        lost = own is None or (own.cost or 0) > self._margin * (best[0].cost or 0)
        return not lost or any(family.has(trial.config) for trial in memo.contended())

    def _best_of(self, family: _Family) -> Trial | None:
        ranked = self._memo.best(len(self._memo.settled))
        return next((trial for trial in ranked if family.has(trial.config)), None)

    def _near_the_best(self, family: _Family, region: Region) -> Config | None:
        """The best config with the family switched on; or, where rules forbid that, any member."""
        space = region.space
        best = next((trial.config for trial in self._memo.best()), {})
        members = []
        for _ in range(DRAWS):
            drawn = {name: self._rng.choice(values) for name, values in space.knobs.items()}
            changes = {name: drawn[name] for name in [*family.keys, *family.knobs]}
            if family.has(config := space.fitted(drawn | best | changes)) and config in region:
                return config
            members += [space.fitted(drawn)]
        return next((each for each in members if family.has(each) and each in region), None)
