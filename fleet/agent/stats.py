"""Running totals of a search's trials. An update costs only as much as the new trials."""

from dataclasses import dataclass, field

from fleet.field.records import BasinSummary, Yield
from tuner.core.config import key_of
from tuner.core.trial import Trial
from tuner.search.hints import Hint, hints_from
from tuner.search.memo import Memo
from tuner.search.proposals import PEER_WINNER

HINT_GROWTH = 1.25


@dataclass
class TrialStats:
    """The figures of `Progress` that come from trials. `curve` has a point for each new best."""

    basin_knobs: list[str]
    retractions: int = 0
    counted: int = 0
    failed: int = 0
    banned: int = 0
    migrants: int = 0
    last_migrant: Trial | None = None
    fastest_ms: float | None = None
    basins: dict[str, BasinSummary] = field(default_factory=dict)
    advised: dict[str, Yield] = field(default_factory=dict)
    curve: list[tuple[int, float]] = field(default_factory=list)
    _hints: list[Hint] = field(default_factory=list)
    _hinted_at: int = 0

    @property
    def late_gain(self) -> float:
        """The share that the later half of the trials took off the best cost."""
        if not self.curve:
            return 0.0
        early = [cost for count, cost in self.curve if count <= self.counted / 2]
        return 1 - self.curve[-1][1] / min(early, default=self.curve[0][1])

    def updated(self, memo: Memo) -> "TrialStats":
        """Adds the new trials. If one was retracted, it returns new totals, counted from 0."""
        if memo.retractions != self.retractions:
            return TrialStats(self.basin_knobs, memo.retractions).updated(memo)
        for trial in memo.settled_after(self.counted):
            self._add(trial, allowed=trial.config in memo.allowed)
        return self

    def hints(self, memo: Memo, final: bool) -> list[Hint]:
        """Suggested bans. They need every trial, so they are redone only after 25% more."""
        if self.counted > self._hinted_at * (1 if final else HINT_GROWTH):
            allowed = (trial for trial in memo.settled.values() if trial.config in memo.allowed)
            self._hints = hints_from(list(allowed)) if self.failed else []
            self._hinted_at = self.counted
        return self._hints

    def _add(self, trial: Trial, allowed: bool) -> None:
        cost = trial.cost if allowed else None
        self.counted += 1
        self.failed += trial.cost is None
        self.banned += not allowed
        self.fastest_ms = _least(self.fastest_ms, trial.time_ms if allowed else None)
        basin = {name: trial.config[name] for name in self.basin_knobs}
        before = self.basins.get(key := key_of(basin)) or BasinSummary(basin, 0, None)
        self.basins[key] = BasinSummary(basin, before.tried + 1, _least(before.best_cost, cost))
        if trial.strategy == PEER_WINNER:
            self.migrants, self.last_migrant = self.migrants + 1, trial
        if proposer := trial.strategy.partition(":")[2]:
            self._credit(proposer, trial, self.curve[-1][1] / cost if cost and self.curve else 1)
        if cost and (not self.curve or cost < self.curve[-1][1]):
            self.curve.append((self.counted, cost))

    def _credit(self, proposer: str, trial: Trial, gain: float) -> None:
        before = self.advised.get(proposer, Yield())
        self.advised[proposer] = Yield(
            before.tried + 1,
            before.failed + (trial.cost is None),
            before.bests + (gain > 1),
            before.gain * max(1, gain),
        )


def _least(*values: float | None) -> float | None:
    return min(filter(None, values), default=None)
