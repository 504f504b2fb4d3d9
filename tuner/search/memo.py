"""The memo: the latest trial of each config of a search."""

from bisect import insort
from collections.abc import Callable
from itertools import islice

from tuner.core.config import Config, key_of
from tuner.core.trial import Status, Trial
from tuner.space.space import Space


class Memo:
    """A search's trials by config. `settled` ones use the budget, and `unsettled` ones are retried.

    `allowed` is the space without its bans. A banned trial has used the budget, but is never best.
    `settled` only grows at its end, except when `retractions` rises.
    """

    def __init__(self, space: Space, allowed: Space, still_valid: Callable[[Trial], bool]) -> None:
        self.allowed = allowed
        self.space = space
        self._still_valid = still_valid
        self.settled: dict[str, Trial] = {}
        self.unsettled: dict[str, Trial] = {}
        self.retractions = 0
        self._ranked: list[Trial] = []

    def add(self, trial: Trial) -> bool:
        """Returns false, and ignores the trial, if it is outside the space or adds nothing."""
        key = key_of(trial.config)
        redundant = trial.status is Status.CONTENDED and key in self.settled
        if redundant or trial.config not in self.space:
            return False
        if key in self.settled:
            self.reopen(trial.config)
        self.unsettled[key] = brief = trial.in_brief()
        if self._still_valid(trial):
            self.settled[key] = self.unsettled.pop(key)
            if brief.cost and brief.config in self.allowed:
                insort(self._ranked, brief, key=lambda each: each.cost or 0)
        return True

    def reopen(self, config: Config) -> None:
        trial = self.unsettled[key_of(config)] = self.settled.pop(key_of(config))
        self._ranked = [each for each in self._ranked if each is not trial]
        self.retractions += 1

    def settled_after(self, count: int) -> list[Trial]:
        """The settled trials that follow the first `count`, without walking those."""
        return list(islice(reversed(self.settled.values()), len(self.settled) - count))[::-1]

    def bans(self, config: Config) -> bool:
        return config in self.space and config not in self.allowed

    def status(self, config: Config) -> Status | None:
        """The status of the config's trial, or None if it still has to be tried."""
        if trial := self.settled.get(key := key_of(config)):
            return trial.status
        contended = key in self.unsettled and self.unsettled[key].status is Status.CONTENDED
        return Status.CONTENDED if contended else None

    def cost(self, config: Config) -> float | None:
        trial = self.settled.get(key_of(config))
        return trial.cost if trial else None

    def best(self, count: int = 1) -> list[Trial]:
        return self._ranked[:count]

    def fastest(self) -> Trial | None:
        """The best trial by the clock alone, without the correction for drift."""
        return min(self._ranked, key=lambda trial: (trial.cost or 0) * trial.drift, default=None)

    def contended(self) -> list[Trial]:
        contended = (trial for trial in self.unsettled.values() if trial.status is Status.CONTENDED)
        return [trial for trial in contended if trial.config in self.allowed]
