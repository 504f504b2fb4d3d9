"""Keeps a search's strategy to the basin that its agent chooses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import Protocol

from tuner.core.config import Config, key_of
from tuner.search.memo import Memo
from tuner.space.space import Region
from tuner.strategies.base import Strategy
from tuner.strategies.steered import Forecaster, Prospect, Roamer

# What a basin is taken to promise before it has been tried, and for how many trials that counts.
UNTRIED_PROMISE = 0.8
UNTRIED_WEIGHT = 2
STALE_HALF = 16
DRAWS = 8
MAX_WEIGHED = 64


class Compass(Protocol):
    """The agent's side. `restart` says that the strategy begins anew in another basin."""

    @property
    def knobs(self) -> Sequence[str]: ...

    def has_twins(self) -> bool: ...

    def choose(
        self, prospects: Sequence[Prospect], likeness: Mapping[str, float], restart: bool
    ) -> int: ...


@dataclass
class _Record:
    """`stale` counts the trials since `best` last fell."""

    basin: Config
    tried: int = 0
    stale: int = 0
    best: float | None = None
    banned: bool = False


class Steering:
    """A `Helm`. A strategy with no forecast has the whole space, unless twins need it shared out.

    Its basins are then judged by their trials: the fast ones, while they still improve.
    """

    def __init__(self, compass: Compass, memo: Memo, rng: Random) -> None:
        self.knobs = compass.knobs
        self._compass = compass
        self._memo = memo
        self._rng = rng
        self._records: dict[str, _Record] = {}
        self._counted = 0
        self._retractions = memo.retractions
        self._spent: set[str] = set()

    def choose(self, prospects: Sequence[Prospect], likeness: Mapping[str, float]) -> int:
        banned = [each for each in self._by_trials() if each.banned]
        return self._compass.choose([*prospects, *banned], likeness, restart=False)

    def ask(self, strategy: Strategy, region: Region) -> Config | None:
        if isinstance(strategy, Forecaster):
            return strategy.ask_at(self, region)
        if isinstance(strategy, Roamer) or not self._compass.has_twins():
            return strategy.ask(region)
        for _ in range(DRAWS):
            if (drawn := region.space.draw(self._rng)) in region:
                self._record_of(drawn)
        prospects = [each for each in self._by_trials() if key_of(each.basin) not in self._spent]
        while not all(each.banned for each in prospects):
            basin = prospects.pop(self._compass.choose(prospects, {}, restart=True)).basin
            if (config := strategy.ask(region.narrowed(basin))) is not None or region.pending:
                return config
            self._spent.add(key_of(basin))
        return strategy.ask(region)

    def _by_trials(self) -> list[Prospect]:
        self._catch_up()
        records = list(self._records.values())
        best = min(filter(None, (record.best for record in records)), default=1.0)

        def promise(record: _Record) -> float:
            seen = record.tried * (best / record.best) ** 2 if record.best else 0
            share = (seen + UNTRIED_WEIGHT * UNTRIED_PROMISE) / (record.tried + UNTRIED_WEIGHT)
            return share / (1 + record.stale / STALE_HALF)

        records.sort(key=promise, reverse=True)
        return [
            Prospect(record.basin, promise(record) / promise(records[0]), record.banned)
            for record in records[:MAX_WEIGHED]
        ]

    def _catch_up(self) -> None:
        memo = self._memo
        if memo.retractions != self._retractions:
            self._records, self._counted, self._retractions = {}, 0, memo.retractions
        new = list(islice(reversed(memo.settled.values()), len(memo.settled) - self._counted))
        self._counted += len(new)
        for trial in reversed(new):
            record = self._record_of(trial.config)
            record.tried, record.stale = record.tried + 1, record.stale + 1
            counts = record.banned or not memo.bans(trial.config)
            if counts and trial.cost and (record.best is None or trial.cost < record.best):
                record.best, record.stale = trial.cost, 0

    def _record_of(self, config: Config) -> _Record:
        basin = {name: config[name] for name in self.knobs}
        if (key := key_of(basin)) not in self._records:
            allowed = self._memo.allowed
            banned = config not in allowed and not allowed.narrowed(basin).count_up_to(1)
            self._records[key] = _Record(basin, banned=banned)
        return self._records[key]
