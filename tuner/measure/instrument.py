"""The seam between a search and whatever measures for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tuner.core.config import Config, key_of
from tuner.core.trial import Trial, Verdict, Winner
from tuner.isolate.child import Halt
from tuner.measure.gate import BASELINE, Judgement


@dataclass(frozen=True)
class SearchState:
    """The search so far: a config that is known to work, with its cost, and the best cost."""

    sentinel: Config
    sentinel_cost: float
    best_cost: float


@dataclass(frozen=True)
class Lineup:
    """Who goes to the gate. The incumbent, if there is one, is among the finalists."""

    baseline: Config
    finalists: list[Config]
    incumbent: Config | None = None

    def place_of_incumbent(self, configs: Sequence[Config]) -> int | None:
        keys = list(map(key_of, configs))
        return keys.index(key_of(self.incumbent)) if key_of(self.incumbent) in keys else None


def winner_of(
    lineup: Lineup,
    configs: Sequence[Config],
    found: Judgement,
    chosen: int,
    times_ms: Sequence[float],
) -> Winner:
    """`configs` are those of the lineup that were judged, and `chosen` is a place among them."""
    speedup, faster = found.speedups[chosen], chosen != BASELINE
    return Winner(
        config=configs[chosen],
        verdict=Verdict.FASTER if faster else Verdict.TIED,
        time_ms=times_ms[chosen],
        speedup=speedup.value,
        interval=(speedup.low, speedup.high) if faster else None,
        baseline=lineup.baseline,
        baseline_ms=times_ms[BASELINE],
        considered=[lineup.baseline, *lineup.finalists],
        rounds=found.rounds,
        figures=found.figures[chosen],
        baseline_figures=found.figures[BASELINE],
    )


class Instrument(Protocol):
    @property
    def ahead(self) -> int:
        """How many configs `prepare` should be given at once."""

    @property
    def terms(self) -> str:
        """What `Winner.terms` must be for a winner to stand."""

    def upholds(self, trial: Trial) -> bool:
        """Whether an earlier trial would end the same way today."""

    def prepare(self, configs: Sequence[Config], halt: Halt) -> None: ...

    def is_prepared(self, config: Config) -> bool: ...

    def climb(self, config: Config, standing: SearchState | None, halt: Halt) -> Trial: ...

    def gate(self, lineup: Lineup, time_left_s: float, halt: Halt) -> Winner | Trial:
        """The winner, or else the failure of a contender that had passed before."""
