"""When the gate runs, on whom, and what is kept of its answer."""

from collections.abc import Callable
from dataclasses import replace

from tuner.core.config import Config, key_of
from tuner.core.trial import Status, Trial, Verdict, Winner
from tuner.isolate.child import Halt
from tuner.measure.gate import GATE_BATCH_S, LOOKS
from tuner.measure.instrument import Instrument, Lineup
from tuner.measure.timing import LOSING_RATIO
from tuner.search.journal import Journal
from tuner.search.memo import Memo

MIN_FINALISTS = 3
MAX_FINALISTS = 8
# One window on a shared machine can be off by several percent, sentinel or not.
WITHIN_NOISE_RATIO = 1.1
MIN_GAIN = 0.03
FIRST_GATE_S = 10.0
MIN_SPACING_S = 20.0
MAX_SHARE_OF_TIME = 0.1
START_UP_S = 0.7


class GateScheduler:
    def __init__(
        self, memo: Memo, instrument: Instrument, journal: Journal, clock: Callable[[], float]
    ) -> None:
        self._memo = memo
        self._instrument = instrument
        self._journal = journal
        self._clock = clock
        self._ended_at = clock()
        self._took_s = 0.0
        self._last_considered: set[str] = set()
        self.gates = 0
        stored = journal.winner()
        banned = stored is not None and memo.bans(stored.config)
        self._first_gate_s = 0.0 if banned else FIRST_GATE_S

    def winner(self, baseline: Config) -> Winner | None:
        """The stored winner, if nothing has changed that it depends on."""
        winner = self._journal.winner()
        stands = (
            winner is not None
            and not winner.withdrawn
            and key_of(winner.baseline) == key_of(baseline)
            and winner.config in self._memo.allowed
            and winner.terms == self._instrument.terms
            and self._memo.status(winner.config) in (Status.OK, Status.CONTENDED)
        )
        return winner if stands else None

    def is_settled(self, baseline: Config) -> bool:
        """Whether the gate has seen every finalist, undisturbed or at least in this run."""
        if (winner := self.winner(baseline)) is None:
            return not self._memo.best()
        seen = self._last_considered | set(
            () if winner.contended else map(key_of, winner.considered)
        )
        return all(key_of(trial.config) in seen for trial in self._finalists(baseline))

    def is_due(self, baseline: Config) -> bool:
        """Whether to break off the search, so that there is a good winner to ship meanwhile."""
        since_s, best = self._clock() - self._ended_at, self._memo.best()
        if not best or since_s < (MIN_SPACING_S if self.gates else self._first_gate_s):
            return False
        if (winner := self.winner(baseline)) is None:
            return True
        if key_of(best[0].config) in self._last_considered | set(map(key_of, winner.considered)):
            return False
        gain = 1 - (best[0].cost or 0) / (self._memo.cost(winner.config) or float("inf"))
        # A gate may take as large a share of the search's time as it stands to gain.
        return gain > MIN_GAIN and self._took_s < min(gain, MAX_SHARE_OF_TIME) * since_s

    def reserve_s(self, baseline: Config) -> float:
        """The time that the gate needs to warm up, check and take its first two looks."""
        trials = [self._memo.settled.get(key_of(baseline)), *self._finalists(baseline)]
        round_s = sum(max(trial.sample_s if trial else 0, GATE_BATCH_S) for trial in trials)
        return START_UP_S + 1.3 * LOOKS[1] * round_s

    def run(self, baseline: Config, deadline: float, halt: Halt) -> None:
        started, before = self._clock(), self.winner(baseline)
        incumbent = before.config if before and before.verdict is Verdict.FASTER else None
        configs = [trial.config for trial in self._finalists(baseline)]
        finalists = {key_of(c): c for c in [*configs, *([incumbent] if incumbent else [])]}
        finalists.pop(key_of(baseline), None)
        lineup = Lineup(baseline, list(finalists.values()), incumbent)
        result = self._instrument.gate(lineup, deadline - self._clock(), halt)
        if isinstance(result, Trial):
            self._journal.record(replace(result, strategy="gate"))
            if before and key_of(before.config) == key_of(result.config):
                self._journal.store_winner(replace(before, withdrawn=True))
            return
        self.gates += 1
        self._last_considered = set(map(key_of, result.considered))
        self._ended_at = self._clock()
        self._took_s = self._ended_at - started
        # Noise can hide a gain but not make one, so a disturbed tie unseats nobody.
        if not (result.contended and result.verdict is Verdict.TIED and before):
            self._journal.store_winner(result)

    def _finalists(self, baseline: Config) -> list[Trial]:
        """The best few, and those that only noise may have put behind them.

        One that has clearly lost to the baseline is left out: it may take seconds a launch.
        """
        best = self._memo.best(MAX_FINALISTS)
        costs = [trial.cost or 0 for trial in best]
        to_beat = self._memo.cost(baseline) or min(costs, default=0)
        near = sum(cost <= WITHIN_NOISE_RATIO * costs[0] for cost in costs)
        hopeful = sum(cost <= LOSING_RATIO * to_beat for cost in costs)
        return best[: min(hopeful, max(MIN_FINALISTS, near))]
