"""Asks a strategy for a config, and lets the search's caller choose the basin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random

from tuner.core.config import Config, key_of
from tuner.search.memo import Memo
from tuner.space.space import Region
from tuner.strategies.base import BasinOffer, BasinOption, GlobalStrategy, Strategy
from tuner.strategies.registry import Portfolio

# The prior promise of an untried basin, and its weight in trials.
UNTRIED_PROMISE = 0.8
UNTRIED_WEIGHT = 2
# This many trials without an improvement halve a basin's promise.
STALE_HALF = 16
DRAWS = 8
MAX_OFFERED = 64

ChooseBasin = Callable[[BasinOffer], BasinOption]


@dataclass
class _BasinStats:
    """The trials of one basin. `stale` counts those since `best` last improved."""

    basin: Config
    tried: int = 0
    stale: int = 0
    best: float | None = None
    banned: bool = False


class Basins:
    """The basins of one search, with what their trials promise."""

    def __init__(self, knobs: Sequence[str], memo: Memo, rng: Random) -> None:
        self._knobs = knobs
        self._memo = memo
        self._rng = rng
        self._stats: dict[str, _BasinStats] = {}
        self._counted = 0
        self._retractions = memo.retractions
        self._exhausted: set[str] = set()

    def ask(
        self, strategy: Strategy, region: Region, choose: ChooseBasin, has_twins: bool
    ) -> Config | None:
        """The strategy's next config, as from `Strategy.ask`.

        An ordinary strategy gets the whole space when alone, and one basin when twins share the
        search. A global strategy always gets the whole space, and may make an offer itself.
        """
        if isinstance(strategy, Portfolio):
            for member in strategy.members_to_ask(region):
                if not isinstance(member, Strategy):
                    return member
                config = self.ask(member, region, choose, has_twins)
                if config is not None or region.pending:
                    return config
            return None
        if isinstance(strategy, GlobalStrategy):
            offer = strategy.offer(region, self._knobs)
            if not isinstance(offer, BasinOffer):
                return offer
            # Banned basins are listed so that a person can see why they were passed over.
            banned = [option for option in self._ranked() if option.banned]
            return choose(replace(offer, options=[*offer.options, *banned])).config
        if not has_twins:
            return strategy.ask(region)
        for _ in range(DRAWS):  # Finds basins that have no trial yet.
            if (drawn := region.space.draw(self._rng)) in region:
                self._stats_of(drawn)
        ranked = self._ranked()
        while True:
            options = [option for option in ranked if key_of(option.basin) not in self._exhausted]
            if all(option.banned for option in options):
                return strategy.ask(region)
            basin = choose(BasinOffer(options, restarts=True)).basin
            if (config := strategy.ask(region.narrowed(basin))) is not None or region.pending:
                return config
            self._exhausted.add(key_of(basin))

    def _ranked(self) -> list[BasinOption]:
        """The known basins, best first. A basin is promising if it is fast and still improves."""
        self._update()
        known = list(self._stats.values())
        best = min(filter(None, (stats.best for stats in known)), default=1.0)

        def promise(stats: _BasinStats) -> float:
            seen = stats.tried * (best / stats.best) ** 2 if stats.best else 0
            share = (seen + UNTRIED_WEIGHT * UNTRIED_PROMISE) / (stats.tried + UNTRIED_WEIGHT)
            return share / (1 + stats.stale / STALE_HALF)

        known.sort(key=promise, reverse=True)
        return [
            BasinOption(stats.basin, promise(stats) / promise(known[0]), stats.banned)
            for stats in known[:MAX_OFFERED]
        ]

    def _update(self) -> None:
        memo = self._memo
        if memo.retractions != self._retractions:
            self._stats, self._counted, self._retractions = {}, 0, memo.retractions
        for trial in memo.settled_after(self._counted):
            self._counted += 1
            stats = self._stats_of(trial.config)
            stats.tried, stats.stale = stats.tried + 1, stats.stale + 1
            counts = stats.banned or not memo.bans(trial.config)
            if counts and trial.cost and (stats.best is None or trial.cost < stats.best):
                stats.best, stats.stale = trial.cost, 0

    def _stats_of(self, config: Config) -> _BasinStats:
        basin = {name: config[name] for name in self._knobs}
        if (key := key_of(basin)) not in self._stats:
            allowed = self._memo.allowed
            banned = config not in allowed and not allowed.narrowed(basin).count_up_to(1)
            self._stats[key] = _BasinStats(basin, banned=banned)
        return self._stats[key]
