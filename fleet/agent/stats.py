"""A search's trials summed up by basin, at a cost that does not grow with the search."""

from itertools import islice

from fleet.field.records import BasinSummary, Yield
from tuner.core.config import key_of
from tuner.core.trial import Trial
from tuner.search.hints import Hint, hints_from
from tuner.search.memo import Memo
from tuner.search.peer_winners import ORIGIN

MAX_BASINS_LISTED = 256
HINT_GROWTH = 1.25


class TrialStats:
    def __init__(self, basin_knobs: list[str]) -> None:
        self._knobs = basin_knobs
        self.fastest_ms: float | None
        self.migrants: int
        self.last_migrant: Trial | None
        self.advised: dict[str, Yield]
        self.curve: list[tuple[int, float]]
        self._hints: list[Hint]
        self._hinted_at: int
        self._start_over(0)

    @property
    def basins(self) -> list[BasinSummary]:
        return list(islice(self._basins.values(), MAX_BASINS_LISTED))

    @property
    def late_gain(self) -> float:
        """The share that the later half of the trials took off the best cost."""
        if not self.curve:
            return 0.0
        early = [cost for count, cost in self.curve if count <= self._counted / 2]
        return 1 - self.curve[-1][1] / min(early, default=self.curve[0][1])

    def catch_up(self, memo: Memo) -> None:
        if memo.retractions != self._retractions:
            self._start_over(memo.retractions)
        new = list(islice(reversed(memo.settled.values()), len(memo.settled) - self._counted))
        for trial in reversed(new):
            self._counted += 1
            basin = {name: trial.config[name] for name in self._knobs}
            before = self._basins.get(key := key_of(basin)) or BasinSummary(basin, 0, None)
            legal = trial.config in memo.allowed
            best = _least(before.best_cost, trial.cost if legal else None)
            self._basins[key] = BasinSummary(basin, before.tried + 1, best)
            self.failed += trial.cost is None
            self.fastest_ms = _least(self.fastest_ms, trial.time_ms if legal else None)
            self.banned += not legal
            if trial.strategy == ORIGIN:
                self.migrants, self.last_migrant = self.migrants + 1, trial
            if proposer := trial.strategy.partition(":")[2]:
                self._credit(proposer, trial, legal)
            if legal and trial.cost and not (self.curve and self.curve[-1][1] <= trial.cost):
                self.curve.append((self._counted, trial.cost))

    def hints(self, memo: Memo, final: bool) -> list[Hint]:
        """Worked out again as the search grows by a share, since that takes every trial."""
        if self._counted > self._hinted_at * (1 if final else HINT_GROWTH):
            legal = (trial for trial in memo.settled.values() if trial.config in memo.allowed)
            self._hints = hints_from(list(legal)) if self.failed else []
            self._hinted_at = self._counted
        return self._hints

    def _credit(self, name: str, trial: Trial, legal: bool) -> None:
        before = self.advised.get(name, Yield())
        gain = self.curve[-1][1] / trial.cost if legal and trial.cost and self.curve else 1
        self.advised[name] = Yield(
            before.tried + 1,
            before.failed + (trial.cost is None),
            before.bests + (gain > 1),
            before.gain * max(1, gain),
        )

    def _start_over(self, retractions: int) -> None:
        self._retractions = retractions
        self._counted = 0
        self._basins: dict[str, BasinSummary] = {}
        self.curve = []
        self._hints = []
        self._hinted_at = 0
        self.advised = {}
        self.migrants = 0
        self.last_migrant = None
        self.banned = 0
        self.failed = 0
        self.fastest_ms = None


def _least(*values: float | None) -> float | None:
    return min(filter(None, values), default=None)
