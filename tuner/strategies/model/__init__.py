"""Bayesian optimisation.

A Gaussian process is fitted to the results so far, and a second output of it gives the chance of
working. Each proposal scores a few hundred candidates near the best configs and at random, so the
space is never enumerated. Powers of two are favoured at first. Pending proposals narrow the
uncertainty around them, so that a batch spreads out.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from random import Random

import numpy as np
from pydantic import Field

from tuner.core.config import Config
from tuner.core.thread_pools import thread_pools
from tuner.space.space import Region, Space
from tuner.strategies import base
from tuner.strategies.base import BasinOffer, BasinOption, GlobalStrategy, Result
from tuner.strategies.model.evidence import Evidence, Peer, merit_of, prior_of
from tuner.strategies.model.grid import Candidates, Floats, Grid, Rows
from tuner.strategies.model.process import Features, Process

LEADERS = 4
MAX_FITTED = 400
# A proposal's time grows with results x candidates, so that product is capped.
MAX_PAIRS = 80_000
# The greatest share by which peers' results reduce the exploration.
MAX_EXPLORATION_CUT = 0.7
MARGIN = 0.3
MIN_CHANCE = 0.05
# The results after which the preference for powers of two has halved.
POWERS_HALF_LIFE = 15
# The size of a batch of parallel builds, as a share of the results so far.
BATCH_SHARE = 0.125


class Model(GlobalStrategy):
    """The greatest expected gain under a Gaussian process, times the chance of working."""

    class Settings(base.Settings):
        seeds: int = Field(default=5, ge=1, description="results to gather at random first")
        exploration: float = Field(
            default=2.0, ge=0.01, le=100, description="multiplies the model's uncertainty"
        )
        powers_of_two: float = Field(
            default=4.0,
            ge=0,
            le=1000,
            description="how strongly they are favoured early on; 0 for not at all",
        )
        batch: int = Field(
            default=4, ge=1, description="proposals ahead of their results, at first"
        )
        peers: float = Field(
            default=1.0,
            ge=0,
            le=100,
            description="the initial weight of other searches; 0 ignores them",
        )

    settings: Settings

    def __init__(self, space: Space, rng: Random, settings: Settings) -> None:
        super().__init__(space, rng, settings)
        self._grid = Grid(space)
        self._candidates = Candidates(self._grid, rng)
        self._thread_pools = thread_pools()
        self._evidence = Evidence(self._grid)
        self._peers: defaultdict[str, Peer] = defaultdict(lambda: Peer(self._grid))
        self._fit: tuple[Features, Process] | None = None
        self._likeness: dict[str, float] = {}

    def tell(self, result: Result) -> None:
        self._evidence.add(result.config, result.cost)

    def hear(self, source: str, result: Result) -> None:
        if self.settings.peers and self._grid.axes:
            self._peers[source].add(result.config, result.cost)

    def ask(self, region: Region) -> Config | None:
        offer = self.offer(region, basin_knobs=())
        return offer.options[0].config if isinstance(offer, BasinOffer) else offer

    def offer(self, region: Region, basin_knobs: Sequence[str]) -> BasinOffer | Config | None:
        known, seeds = len(self._evidence), self.settings.seeds
        if len(region.pending) >= max(self.settings.batch, BATCH_SHARE * known):
            return None
        self._candidates.grow(region)
        if not (self._grid.axes and len(self._candidates.pool)):
            return region.sample(self.rng)
        rows, speeds = self._evidence.sample(MAX_FITTED)
        peers = {key: each for key, each in self._peers.items() if each.count >= seeds}
        leaders = rows[: LEADERS if known >= seeds or peers else 0]
        others = [peer.leaders() for peer in peers.values()]
        candidates = self._evidence.untried(self._candidates.around(leaders, others, region))
        candidates = candidates[: MAX_PAIRS // max(1, min(known, MAX_FITTED // 2))]
        favour = self.settings.powers_of_two / (1 + known / POWERS_HALF_LIFE)
        scores = -favour * self._grid.non_powers(candidates)
        if len(leaders) and len(candidates):
            # Idle BLAS threads would spin on the cores that are being timed.
            with self._thread_pools.limit(limits=1):
                seen = np.concatenate([rows, self._grid.rows(region.pending)])
                promise, coverage = self._log_promise(seen, speeds, candidates, peers)
            scores = promise + (1 - coverage) * scores
        order = np.argsort(-scores, kind="stable")
        ranked, scores = candidates[order], scores[order]
        if (first := self._candidates.first_open(ranked, region)) is None:
            return region.sample(self.rng)
        options = []
        for at in self._candidates.first_of_each_basin(ranked, first, basin_knobs, region):
            config = self._grid.config(ranked[at])
            basin = {name: config[name] for name in basin_knobs}
            options.append(BasinOption(basin, math.exp(scores[at] - scores[first]), config=config))
        return BasinOffer(options, self._likeness)

    def _log_promise(
        self, seen: Rows, speeds: Floats, candidates: Rows, peers: dict[str, Peer]
    ) -> tuple[Floats, float]:
        """The log of each candidate's expected gain, and the `coverage` of the peers' prior."""
        if self._fit is None:
            features = Features(self._grid, self._candidates.pool)
            self._fit = features, Process(features.rates)
        features, process = self._fit
        merit, works, n = merit_of(speeds), speeds > 0, len(speeds)
        points = features(np.concatenate([seen, candidates]))
        prior = prior_of(list(peers.values()), features, points, merit)
        self._likeness = dict(zip(peers, prior.likeness, strict=True))
        mean, points = self.settings.peers * prior.mean, points.with_trends(prior.trends)
        targets = np.stack([merit - mean[:n], works - works.mean()], axis=1)
        means, deviation = process.forecast(points[: len(seen)], targets, points[len(seen) :])
        deviation *= self.settings.exploration * (1 - MAX_EXPLORATION_CUT * prior.coverage)
        z = (means[:, 0] + mean[len(seen) :] - merit.max() - MARGIN) / deviation
        below = np.array([math.erfc(each) for each in (-z / math.sqrt(2)).tolist()]) / 2
        gain = deviation * (z * below + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
        chance = np.clip(works.mean() + means[:, 1], MIN_CHANCE, 1)
        return np.asarray(np.log(np.maximum(gain * chance, 1e-300))), prior.coverage
